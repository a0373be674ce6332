"""Fault injection for every writer, by a file size limit (RLIMIT_FSIZE).

With SIGXFSZ ignored, a write past the limit fails, as on a full disk. Otherwise the process is killed.
"""

import os
import signal
import traceback
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
import torch

import surefoot as sf
from surefoot.cli import main
from surefoot.common import storage
from surefoot.common.threads import set_core_limit

resource = pytest.importorskip("resource")

FILE_SIZE_LIMIT = 600  # bytes
FAULTS = ("disk_full", "killed")
WRITE_COMMANDS = {
    "policy": "prompt walker --task walk -o out",
    "onnx": "export walk -o out.onnx",
    "agent": "export car-red-a -o out.onnx",
    "log": "record walk --steps 50 -o out.npz",
    "minari": "collect walker --steps 50 --minari -o out",
    "twin": "identify walker log.npz --knobs gravity -o out.xml",
    "report": "identify walker log.npz --knobs gravity --report out.html -o out.xml",
    "gif": "evaluate lander-white-a --episodes 2 --video out.gif",
    "mp4": "evaluate lander-white-a --episodes 2 --video out.mp4",
}


def read_output_files():
    """Return the bytes of each file, except metrics and the hidden staged files of a killed writer."""
    files = (path for path in Path().rglob("*") if not any(name.startswith(".") for name in path.parts))
    return {path: path.read_bytes() for path in files if path.is_file() and "metrics" not in path.parts}


def run_with_fault(command, fault, file_size_limit=FILE_SIZE_LIMIT):
    """Run `command` in a forked process with `fault`, check how it fails, and return its stderr."""
    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        status = 0
        stderr_buffer = StringIO()
        try:
            set_core_limit(1)  # a forked process does not inherit its parent's thread pools
            torch.set_num_threads(1)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fault == "killed" else signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
            with redirect_stdout(StringIO()), redirect_stderr(stderr_buffer):
                main(command.split())
        except SystemExit as exit_error:
            status = exit_error.code
        except BaseException:
            status = 1
            traceback.print_exc(file=stderr_buffer)
        finally:
            os.write(write_fd, stderr_buffer.getvalue()[-4000:].encode())
            os._exit(status)
    os.close(write_fd)
    status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    with os.fdopen(read_fd) as pipe:
        error_output = pipe.read()
    if fault == "disk_full" or status >= 0:  # the killed process may be a subprocess, such as ffmpeg
        assert status == 2, error_output
        assert error_output.splitlines()[-1].startswith("surefoot: ")
        assert "Traceback" not in error_output
    else:
        assert status == -signal.SIGXFSZ
    return error_output


@pytest.mark.parametrize("output_kind", WRITE_COMMANDS)
def test_failed_write_preserves_previous_output(run_cli, walker_model, output_kind, monkeypatch):
    monkeypatch.setattr("surefoot.evaluation.video.MAX_SECONDS", 0.5)
    walker_model.prompt("walk").save("walk")
    sf.record(walker_model.world, walker_model.prompt("walk"), 100).save("log.npz")
    assert run_cli(*WRITE_COMMANDS[output_kind].split())[0] == 0
    expected_files = read_output_files()
    for fault in FAULTS:
        run_with_fault(f"{WRITE_COMMANDS[output_kind]} --force", fault)
        assert read_output_files() == expected_files
    assert run_cli(*WRITE_COMMANDS[output_kind].split(), "--force")[0] == 0
    assert not [*Path().rglob(".*")]


def test_minari_on_a_full_disk_prints_one_line(run_cli):
    error_output = run_with_fault(
        "collect walker --steps 2000 --minari -o out", "disk_full", file_size_limit=50_000
    )
    assert error_output.count("\n") == 1 and "out" in error_output
    assert not [*Path().iterdir()]


@pytest.fixture
def tiny_settings(small_settings):
    return replace(
        small_settings,
        features=replace(small_settings.features, updates=4),
        updates=2,
        skills=64,
        capacity=2000,
    )


@pytest.mark.parametrize("file_size_limit", [30, 20_000], ids=["in_metrics", "in_checkpoint"])
def test_pretraining_resumes_exactly_after_failed_write(
    run_cli, arm_file, tiny_settings, file_size_limit, monkeypatch
):
    monkeypatch.setattr("surefoot.training.pretraining.feature_objective.NUM_FIT_SAMPLES", 2048)
    monkeypatch.setattr("surefoot.training.pretraining.meta_dynamic.NUM_EPISODES", 4)
    for name, steps in (("uninterrupted", 6), ("interrupted", 2)):
        sf.pretrain(arm_file, name, method="hilp", steps=steps, settings=tiny_settings, progress=False)
    command = f"pretrain {arm_file} --resume --steps 6 -o interrupted"
    expected_files = read_output_files()
    for fault in FAULTS:
        run_with_fault(command, fault, file_size_limit)
        assert read_output_files() == expected_files
    assert run_cli(*command.split())[0] == 0
    assert storage.read_manifest("interrupted")["arrays"] == storage.read_manifest("uninterrupted")["arrays"]
    assert not [*Path("interrupted").rglob(".*")]


def test_training_resumes_after_failed_write(run_cli):
    assert run_cli("train", "CartPole-v1", "--steps", 5, "-o", "agent")[0] == 0
    command = "train CartPole-v1 --resume --steps 60 -o agent"
    expected_files = read_output_files()
    for fault in FAULTS:
        run_with_fault(command, fault, 5000)
        assert read_output_files() == expected_files
    assert run_cli(*command.split())[0] == 0
    assert sf.load_policy("agent").evidence["updates"] >= 60


@pytest.mark.parametrize("options", ["--resume", "--steps 5 --seed 3"], ids=["resume", "restart"])
def test_training_continues_after_a_kill_before_the_first_checkpoint(run_cli, options):
    run_with_fault("train CartPole-v1 --steps 5 --seed 3 -o agent", "killed", 5000)
    assert not Path("agent/training/surefoot.json").exists()
    assert run_cli("train", "CartPole-v1", *options.split(), "-o", "agent")[0] == 0
    assert sf.load_policy("agent").evidence["command"].endswith("--steps 5 --seed 3 -o AGENT")
    assert not [*Path().rglob(".*")]


def test_divergence_stops_pretraining_at_last_checkpoint(arm, tiny_settings, tmp_path, monkeypatch):
    sf.pretrain(arm, tmp_path, method="hilp", steps=2, settings=tiny_settings, progress=False)
    monkeypatch.setattr(
        "surefoot.policies.exploration.NoisyPolicy.step",
        lambda _, obs, *__: (np.full((len(obs), 2), np.nan), None),
    )
    with pytest.raises(sf.SurefootError, match="physics diverged in 16 of 16"):
        sf.pretrain(arm, tmp_path, steps=8, resume=True, progress=False)
    assert sf.load(tmp_path).training["updates"] == 2
