"""Measures the time and peak memory to fit and export a stitch on 3,000 anchors, from Python and the CLI."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import get_peak_memory_mb, print_hardware, print_record, summarize_samples

import surefoot as sf

NUM_REPEATS = 3
AGENT_PAIRS = {"car": ("car-red-a", "car-green-b"), "lander": ("lander-red-b", "lander-white-a")}
CNN_CUT_TENSORS = ("/8/Relu_output_0", "/6/Flatten_output_0")  # 512 and 3,136 dimensions


def export_atari_cnn(path, seed):
    """Write an untrained Atari DQN network as an ONNX file."""
    import torch
    from torch import nn

    from surefoot.training.modules.onnx_tracing import trace_to_onnx

    torch.manual_seed(seed)
    network = nn.Sequential(
        nn.Conv2d(3, 32, 8, 4),
        nn.ReLU(),
        nn.Conv2d(32, 64, 4, 2),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(3136, 512),
        nn.ReLU(),
        nn.Linear(512, 5),
    )
    graph = trace_to_onnx(network, torch.zeros(2, 3, 84, 84), "obs", ["action"])
    path.write_bytes(graph.model.SerializeToString())


def write_inputs(directory):
    """Write the anchors of every case, and the two CNNs."""
    directory = Path(directory)
    for game, agent_names in AGENT_PAIRS.items():
        encoder, controller = map(sf.load_policy, agent_names)
        start_time = time.perf_counter()
        anchors = sf.anchors(encoder.world, controller.world, driver=controller)
        print_record(game=game, gathering_seconds=round(time.perf_counter() - start_time, 1))
        anchors.save(directory / f"{game}.npz")
    car_anchors = np.load(directory / "car.npz")
    cropped = {key: car_anchors[key][:, :84, 6:90].transpose(0, 3, 1, 2) for key in car_anchors}
    np.savez(directory / "cnn.npz", **cropped)
    for seed in range(2):
        export_atari_cnn(directory / f"{seed}.onnx", seed)


def measure_case(encoder, controller, anchor_path, output_path):
    command = [sys.executable, "-m", "surefoot", "stitch", "--encoder", encoder, "--controller", controller]
    command += ["--anchors", anchor_path, "-o", output_path, "--force"]
    cli_seconds = []
    for _ in range(NUM_REPEATS):
        start_time = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        cli_seconds.append(time.perf_counter() - start_time)
    cli_peak_mb = get_peak_memory_mb(resource.RUSAGE_CHILDREN)
    python_seconds = []
    for _ in range(1 + NUM_REPEATS):  # the first call includes the imports, and is discarded
        start_time = time.perf_counter()
        policy = sf.stitch(encoder, controller, anchor_path)
        policy.export(output_path, force=True)
        python_seconds.append(time.perf_counter() - start_time)
    print_record(
        case=Path(anchor_path).stem,
        widths=policy.evidence["widths"],
        python=summarize_samples(python_seconds[1:], 2),
        command=summarize_samples(cli_seconds, 2),
        peak_mb=cli_peak_mb,
    )


STAGES = {"write_inputs": write_inputs, "measure_case": measure_case}


def run_stage_in_subprocess(stage, *arguments):
    """Run one of STAGES in a new process, so that its peak memory is its own."""
    subprocess.run([sys.executable, __file__, json.dumps([stage, *arguments])], check=True)


def main():
    if len(sys.argv) > 1:
        stage, *arguments = json.loads(sys.argv[1])
        STAGES[stage](*arguments)
        return
    with tempfile.TemporaryDirectory() as directory:
        cases = [(*agent_names, game) for game, agent_names in AGENT_PAIRS.items()]
        for tensor in CNN_CUT_TENSORS:
            cases.append((f"{directory}/0.onnx:{tensor}", f"{directory}/1.onnx:{tensor}", "cnn"))
        run_stage_in_subprocess("write_inputs", directory)
        for encoder, controller, name in cases:
            run_stage_in_subprocess(
                "measure_case", encoder, controller, f"{directory}/{name}.npz", f"{directory}/out.onnx"
            )
    print_hardware()


if __name__ == "__main__":
    main()
