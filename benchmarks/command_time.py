"""Each command at 1x and 10x size: its seconds from Python and from the shell, and its peak memory."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from measuring import convert_maxrss_to_mb, print_hardware, print_record

import surefoot as sf

MODEL = "cheetah"
TASK = "run"
SHIFT = {"mass": "1.4x", "strength": "0.8x"}
STITCHED_AGENTS = ("car-blue-a", "car-red-b")
ARM_FILE = Path(__file__).parents[1] / "examples" / "arm.xml"

# A child's peak memory includes its parent's at the fork, so a small process launches each command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time

start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Job(NamedTuple):
    name: str
    command: str
    python_call: Callable[[], object] | None = None  # None for training, which is timed only as a command


def generate_jobs(scale):
    """Yield the jobs at `scale` times the base size. Each may read the files that earlier ones wrote."""
    model = sf.load(MODEL)
    policy = model.prompt(TASK)
    target_world = model.world.vary(SHIFT)
    steps = 5000 * scale
    episodes = 10 * scale
    vary = " ".join(map("=".join, SHIFT.items()))
    reward = "+".join(f"near(speed_x,{speed},2)" for speed in range(scale))

    yield Job("load", f"info {MODEL}", lambda: sf.load(MODEL))
    yield Job(
        "prompt", f"prompt {MODEL} --reward {reward} -o prompted", lambda: sf.load(MODEL).prompt(reward)
    )
    policy.save("policy", force=True)
    yield Job(
        "record",
        f"record policy --vary {vary} --steps {steps} -o log.npz",
        lambda: sf.record(target_world, policy, steps),
    )
    yield Job(
        "collect",
        f"collect {MODEL} --steps {4 * steps} -o data.npz",
        lambda: sf.collect(model.world, 4 * steps),
    )
    yield Job("read", f"info log.npz --world {MODEL}", lambda: sf.read_log("log.npz", model.world))
    yield Job(
        "identify", f"identify {MODEL} log.npz -o twin.xml", lambda: sf.identify(model.world, "log.npz")
    )
    for method in ("search", "belief", "found"):
        yield Job(
            f"adapt {method}",
            f"adapt {MODEL} log.npz --task {TASK} --method {method} -o adapted",
            lambda method=method: sf.adapt(model, "log.npz", TASK, method=method),
        )
    yield Job(
        "evaluate",
        f"evaluate policy --vary {vary} --episodes {episodes}",
        lambda: sf.evaluate(target_world, TASK, policy, episodes=episodes),
    )
    yield Job("export", "export policy -o policy.onnx", lambda: policy.export("policy.onnx", force=True))
    agent_worlds = [sf.load_policy(name).world for name in STITCHED_AGENTS]
    sf.anchors(*agent_worlds, count=300 * scale).save("pairs.npz", force=True)
    yield Job(
        "stitch",
        "stitch --encoder {} --controller {} --anchors pairs.npz -o stitched".format(*STITCHED_AGENTS),
        lambda: sf.stitch(*STITCHED_AGENTS, "pairs.npz").save("stitched", force=True),
    )
    yield Job("pretrain", f"pretrain {ARM_FILE} --steps {384 * scale} -o model")
    yield Job("train by PPO", f"train lunar-lander --steps {150 * scale} -o teacher")
    yield Job("train by DAgger", f"train lunar-lander --teacher teacher --steps {100 * scale} -o student")


def measure_command(command):
    """Return the command's wall time in seconds, and its peak memory in MB."""
    arguments = [sys.executable, "-m", "surefoot", *command.split()]
    if "-o" in arguments:
        arguments.append("--force")
    seconds, maxrss = subprocess.check_output([sys.executable, "-c", LAUNCHER_SCRIPT, *arguments]).split()
    return round(float(seconds), 2), convert_maxrss_to_mb(int(maxrss))


def measure_call(function):
    """Return the fastest of up to three calls in seconds, because the first includes imports."""
    durations = []
    while len(durations) < 3 and sum(durations) < 2:
        durations.append(timeit.timeit(function, setup="gc.enable()", number=1))
    return round(min(durations), 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-trainers", action="store_true", help="skip pretrain and train")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for scale in (1, 10):
            for job in generate_jobs(scale):
                if job.python_call is None and options.no_trainers:
                    continue
                command_seconds, peak_mb = measure_command(job.command)
                python_seconds = job.python_call and measure_call(job.python_call)
                print_record(
                    job=job.name, size=scale, python=python_seconds, command=command_seconds, peak_mb=peak_mb
                )
    print_hardware()


if __name__ == "__main__":
    main()
