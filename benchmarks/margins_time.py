"""The time of `margins` on imported policies, from Python and from the shell, beside gaitkeeper's.

DIRECTORY is described in trainer_loops.py. gaitkeeper needs MuJoCo 3, so install it apart:

    python -m venv gaitkeeper && gaitkeeper/bin/pip install "gaitkeeper[sim]==0.5.4"

It gets the same ONNX file, deploy.yaml and MJCF, and one worker for each core. It has joint tables only for
Unitree's humanoids, so it is run on the G1 alone. The two programs do different work:

- Both sweep each command for dead bands. gaitkeeper holds each value for 15 s, on a finer and wider grid.
- `margins` searches ten axes for the value at which the policy fails, and gives intervals.
- `gaitkeeper doctor` audits the configuration and runs 90 s waypoint tours, with moving arms and punches.
- `gaitkeeper envelope --physics` tests fixed pushes and fixed changes of the model, and finds no threshold.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from measuring import print_hardware, print_record, summarize_samples
from trainer_loops import FILES

import surefoot as sf
from surefoot.common.threads import get_core_count

GAITKEEPER_COMMANDS = {
    "commands": ["envelope", "--no-probes"],
    "doctor": ["doctor"],
    "physics": ["envelope", "--physics"],
}
GAITKEEPER_FINDING_STATUS = 5


def time_runs(function, run_count, **labels):
    """Print the wall seconds of `function(seed)`."""
    seconds = [timeit.timeit(functools.partial(function, seed), number=1) for seed in range(run_count)]
    print_record(**labels, seconds=summarize_samples(seconds, 1) if run_count > 1 else f"{seconds[0]:.1f}")


def run_command(arguments, accepted_statuses=(0,)):
    """Run a command, and copy its output to stderr."""
    process = subprocess.run([*map(str, arguments)], capture_output=True, text=True)
    print(process.stdout, file=sys.stderr)
    if process.returncode not in accepted_statuses:
        sys.exit(f"{arguments} exited with {process.returncode}: {process.stderr}")


def time_surefoot(files, name, run_count):
    onnx_name, config_name = FILES[name]
    policy = sf.import_policy(files / onnx_name, files / f"{name}.xml", files / config_name)
    time_runs(
        lambda seed: sf.measure_margins(policy, seed=seed, progress=False),
        run_count,
        robot=name,
        program="sf.measure_margins",
    )
    with tempfile.TemporaryDirectory() as directory:
        policy.save(Path(directory, "policy"))
        command = [sys.executable, "-m", "surefoot", "margins", Path(directory, "policy"), "--seed"]
        time_runs(
            lambda seed: run_command([*command, seed]), run_count, robot=name, program="surefoot margins"
        )


def time_gaitkeeper(executable, files, command_name):
    """Time one run. gaitkeeper's seeds are fixed."""
    arguments = GAITKEEPER_COMMANDS[command_name]
    config_flag = "--config" if command_name == "doctor" else "--deploy"
    inputs = ["--onnx", files / "policy.onnx", config_flag, files / "deploy.yaml", "--mjcf", files / "g1.xml"]
    command = [executable, *arguments, *inputs, "--workers", get_core_count()]
    time_runs(
        lambda _: run_command(command, (0, GAITKEEPER_FINDING_STATUS)),
        1,
        robot="g1",
        program=" ".join(["gaitkeeper", *arguments]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--robots", nargs="*", choices=FILES, default=list(FILES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--gaitkeeper", type=Path, help="its executable; by default it is not run")
    parser.add_argument(
        "--gaitkeeper-commands", nargs="+", choices=GAITKEEPER_COMMANDS, default=["commands", "doctor"]
    )
    arguments = parser.parse_args()
    for name in arguments.robots:
        time_surefoot(arguments.directory / name, name, arguments.runs)
    for command_name in arguments.gaitkeeper_commands if arguments.gaitkeeper else ():
        time_gaitkeeper(arguments.gaitkeeper, arguments.directory / "g1", command_name)
    print_hardware()


if __name__ == "__main__":
    main()
