import pickle
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.benchmark import executors

GRID_DIRECTORY_TEMPLATE = Path(__file__).with_name("study")


@pytest.fixture(scope="session")
def short_arm_file(arm_file, tmp_path_factory):
    """A robot file for the arm, with 100-step episodes."""
    path = tmp_path_factory.mktemp("robot") / "arm.toml"
    path.write_text(f"mjcf = '{arm_file}'\nepisode_steps = 100")
    return path


@pytest.fixture(scope="session")
def tiny_model(short_arm_file, tmp_path_factory):
    """A nearly untrained model. Its scores are compared with direct evaluation, so they need not be high."""
    settings = sf.PretrainSettings(
        features=sf.HilpSettings(dimensions=8, hidden=(16,), updates=1),
        agent=sf.AgentSettings(actor=(16,), critic=(16,), batch=32),
        skills=64,
        episodes=16,
        episode_steps=50,
        updates=4,
        capacity=2000,
        sample=256,
        signature_updates=1,
    )
    directory = tmp_path_factory.mktemp("tiny_model")
    return sf.pretrain(short_arm_file, directory, method="hilp", steps=4, settings=settings, progress=False)


@pytest.fixture
def grid_directory(tmp_path, monkeypatch, short_arm_file):
    """A user's directory of grid files and modules. The working directory is its parent."""
    directory = tmp_path / "study"
    shutil.copytree(GRID_DIRECTORY_TEMPLATE, directory, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(short_arm_file, directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # `bench` appends the grid's directory
    yield directory
    for module_path in directory.glob("*.py"):
        sys.modules.pop(module_path.stem, None)


@pytest.fixture
def grid_path(grid_directory, tiny_model):
    """The adaptation grid of `grid_directory`, with its model saved beside it."""
    tiny_model.save(grid_directory / "model")
    return grid_directory / "grid.toml"


@pytest.fixture
def replace_in_file():
    def replace_text(path, old, new):
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))

    return replace_text


@pytest.fixture
def in_process_workers(monkeypatch):
    """Runs jobs in the test's process, which saves a worker's startup. Jobs and results are still pickled."""

    def run_jobs(jobs):
        for key, job in jobs.items():
            outcome = executors.run_job(pickle.loads(pickle.dumps(job)))
            yield executors.JobOutcome(key, *pickle.loads(pickle.dumps(outcome)))

    monkeypatch.setattr(executors, "open_local_workers", lambda num_workers: nullcontext(run_jobs))
