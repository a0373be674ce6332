"""The run directory, checkpoints and resuming, through `sf.pretrain`."""

import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import surefoot as sf
from surefoot.common import storage
from surefoot.training.pretraining.trainer import Pretrainer


def get_arrays_hash(directory):
    return storage.read_manifest(directory)["arrays"]


def crash_before_first_checkpoint(monkeypatch, *args, **options):
    def raise_error(*_):
        raise RuntimeError

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(Pretrainer, "run_iteration", raise_error)
        sf.pretrain(*args, progress=False, **options)


def test_resume_after_sigint_equals_uninterrupted_run(arm, tiny_settings, tmp_path, monkeypatch):
    """The interrupt comes before a refit of the features, and after the replay buffer has wrapped."""
    options = {"method": "belief-hilp", "steps": 40, "settings": tiny_settings, "seed": 3, "progress": False}
    sf.pretrain(arm, tmp_path / "uninterrupted", **options)
    run_iteration = Pretrainer.run_iteration

    def interrupt_tenth_iteration(self, progress):
        if self.num_iterations == 9:
            signal.raise_signal(signal.SIGINT)
        return run_iteration(self, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="resume=True"):
        patch.setattr(Pretrainer, "run_iteration", interrupt_tenth_iteration)
        sf.pretrain(arm, tmp_path / "resumed", **options)
    assert sf.load(tmp_path / "resumed").training["updates"] == 20
    sf.pretrain(arm, tmp_path / "resumed", resume=True, progress=False)
    assert get_arrays_hash(tmp_path / "resumed") == get_arrays_hash(tmp_path / "uninterrupted")

    metrics = EventAccumulator(str(tmp_path / "resumed" / "training" / "metrics")).Reload()
    assert [event.step for event in metrics.Scalars("agent/critic_loss")] == list(range(2, 41, 2))


def test_saved_command_reproduces_run(arm_file, tiny_settings, run_cli):
    model = sf.pretrain(
        arm_file, "first", method="belief-hilp", steps=6, settings=tiny_settings, seed=5, progress=False
    )
    assert run_cli(*shlex.split(model.training["command"])[1:])[0] == 0
    assert get_arrays_hash("MODEL") == get_arrays_hash("first")


def test_existing_run_rejects_overwrite_and_changed_arguments(arm, tiny_settings, tmp_path):
    sf.pretrain(arm, tmp_path, method="belief-hilp", steps=2, settings=tiny_settings, progress=False)
    for world, options, message in [
        (arm, {}, "already holds a run"),
        (arm, {"resume": True, "seed": 1}, "another value of `seed`"),
        (
            arm,
            {"resume": True, "settings": replace(tiny_settings, jitter=0.0)},
            "another value of `settings`",
        ),
        (arm, {"resume": True, "data": sf.collect(arm, 1000)}, "other data"),
        (arm.vary(gravity=3), {"resume": True}, "another world"),
    ]:
        with pytest.raises(sf.SurefootError, match=message):
            sf.pretrain(world, tmp_path, **options)


def test_resume_before_first_checkpoint_uses_saved_config(arm, tiny_settings, tmp_path, monkeypatch):
    options = {"method": "hilp", "steps": 2, "settings": tiny_settings, "data": sf.collect(arm, 1000)}
    sf.pretrain(arm, tmp_path, seed=3, progress=False, **options)
    expected_hash = get_arrays_hash(tmp_path)
    crash_before_first_checkpoint(monkeypatch, arm, tmp_path, seed=4, force=True, **options)
    assert get_arrays_hash(tmp_path) == expected_hash
    with pytest.raises(sf.SurefootError, match="give the same `data`"):
        sf.pretrain(arm, tmp_path, resume=True)
    model = sf.pretrain(arm, tmp_path, resume=True, data=options["data"], progress=False)
    assert (model.training["seed"], model.training["updates"], model.training["method"]) == (4, 2, "hilp")


def test_restart_deletes_only_surefoot_metrics_and_prints_progress(
    arm, tiny_settings, tmp_path, monkeypatch, capsys
):
    options = {"method": "hilp", "steps": 4, "settings": tiny_settings}
    crash_before_first_checkpoint(monkeypatch, arm, tmp_path, **options)
    metrics_directory = tmp_path / "training" / "metrics"
    (old_metrics,) = metrics_directory.iterdir()
    user_files = [
        metrics_directory / name for name in ("notes.txt", "events.out.tfevents.1700000000.host.7.0")
    ]
    for file in user_files:
        file.write_text("user data")
    sf.pretrain(arm, tmp_path, **options)
    assert not old_metrics.exists()
    assert all(file.exists() for file in user_files)
    lines = capsys.readouterr().err.splitlines()
    assert [line.split(maxsplit=1)[1] for line in lines] == ["50% 2 updates", "100% 4 updates"]


def test_concurrent_run_in_same_directory_is_rejected(arm, tiny_settings, tmp_path, monkeypatch):
    monkeypatch.setattr("surefoot.common.locks.START_TIMEOUT", 0)
    run_iteration = Pretrainer.run_iteration
    errors = []

    def start_second_run(self, progress):
        with ThreadPoolExecutor(1) as executor:
            errors.append(executor.submit(sf.pretrain, arm, tmp_path, steps=2, force=True).exception())
        return run_iteration(self, progress)

    monkeypatch.setattr(Pretrainer, "run_iteration", start_second_run)
    sf.pretrain(arm, tmp_path, method="hilp", steps=2, settings=tiny_settings, seed=5, progress=False)
    assert "being written by another process" in str(errors[0])
    assert sf.load(tmp_path).training["seed"] == 5


def test_diverged_run_keeps_last_checkpoint(arm, tiny_settings, tmp_path, monkeypatch):
    sf.pretrain(arm, tmp_path, method="belief-hilp", steps=2, settings=tiny_settings, progress=False)
    monkeypatch.setattr(Pretrainer, "_run_updates", lambda *_: {"agent/critic_loss": np.nan})
    with pytest.raises(sf.SurefootError, match="diverged"):
        sf.pretrain(arm, tmp_path, steps=8, resume=True, progress=False)
    assert sf.load(tmp_path).training["updates"] == 2
