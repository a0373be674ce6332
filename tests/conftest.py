import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import surefoot as sf
from surefoot.cli import main
from surefoot.policies.foundation.task_inference import RegressionInference
from surefoot.policies.foundation.transitions import Transitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.specs import ActionSpec, ObservationSpec
from surefoot.policies.stages.chain import StageChain
from surefoot.policies.stages.latent import LatentStage


def pytest_configure(config):
    """Give each pytest-xdist worker its own cores, since thread pools that share cores busy-wait."""
    if (worker := getattr(config, "workerinput", None)) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        index = int(worker["workerid"].removeprefix("gw"))
        own_cores = cores[index % len(cores) :: worker["workercount"]]
        os.sched_setaffinity(0, own_cores)
        threadpool_limits(len(own_cores))  # NumPy has already started its threads


@pytest.fixture(scope="module", autouse=True)
def restore_environment_variables():
    """Isolate test files from each other's variables, because which files share a worker varies."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session", autouse=True)
def reduce_sample_sizes():
    """Shrink the fixed samples of pretraining, which would dominate the time of a test's short run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("surefoot.training.pretraining.feature_objective.NUM_FIT_SAMPLES", 8192)
        patch.setattr("surefoot.training.pretraining.meta_dynamic.NUM_EPISODES", 8)
        patch.setattr("surefoot.training.belief.base.NUM_NORMALIZER_SAMPLES", 8192)
        patch.setattr("surefoot.training.belief.base.CALIBRATION_BATCH_SIZE", 64)
        yield


@pytest.fixture
def shorten_episodes(monkeypatch):
    """Limit the episodes of the MuJoCo worlds that a test creates, for a test that checks no return."""
    init_control = sf.Simulator._init_control

    def init_short_control(world):
        init_control(world)
        world.episode_steps = min(world.episode_steps, 100)

    monkeypatch.setattr(sf.Simulator, "_init_control", init_short_control)


@pytest.fixture
def reduce_baseline_updates(monkeypatch):
    """Train the networks of GAT, UGAT and PAD briefly, for a test that does not check their accuracy."""
    for name in ("gat.SOURCE_UPDATES", "gat.TARGET_UPDATES", "pad.NUM_UPDATES"):
        monkeypatch.setattr(f"surefoot.adaptation.baselines.{name}", 10)


@pytest.fixture(scope="session")
def arm_file():
    return Path(__file__).parents[1] / "examples" / "arm.xml"


@pytest.fixture(scope="session")
def arm(arm_file):
    """The world of the two-link example arm."""
    return sf.make_world(arm_file)


@pytest.fixture(scope="session")
def small_settings():
    """Settings that pretrain the arm in seconds."""
    return sf.PretrainSettings(
        features=sf.HilpSettings(dimensions=16, hidden=(64, 64), updates=300),
        agent=sf.AgentSettings(actor=(64, 64), critic=(64, 64), batch=128, horizon=10.0, rate=3e-3),
        skills=1024,
        episodes=16,
        episode_steps=50,
        updates=64,
        capacity=20_000,
        sample=2048,
        signature_updates=20,
    )


@pytest.fixture(scope="session")
def arm_model(arm, small_settings, tmp_path_factory):
    """A HILP model of the arm, trained on the nominal dynamics."""
    directory = tmp_path_factory.mktemp("arm")
    return sf.pretrain(arm, directory, steps=1900, method="hilp", settings=small_settings, progress=False)


@pytest.fixture(scope="session")
def stage_model(arm_file, tmp_path_factory):
    """A hand-built model of the arm with stages. Each joint's target is its setpoint, so gravity sags it."""
    joints = ("shoulder.pos", "elbow.pos")
    low, high = np.array([[-1.0, -1.5], [1.0, 0.5]], np.float32)
    robot_file = tmp_path_factory.mktemp("stages") / "robot.toml"
    robot_file.write_text(
        f"mjcf = '{arm_file}'\nepisode_steps = 80\nobservation = ['*.pos', '*.vel']\n"
        "[ranges]\n'shoulder.pos' = [-1, 1]\n'elbow.pos' = [-1.5, 0.5]\n"
    )
    world = sf.make_world(robot_file)
    center = (low + high) / 2
    obs_dim = len(world.observation)
    rng = np.random.default_rng(0)
    states = np.hstack([rng.uniform(low, high, (1024, 2)), np.zeros((1024, 2))])

    # The features are piecewise linear in each joint position, and whitened over `states`.
    selection = np.array([[name == joint for joint in joints] for name in world.critic_observation])
    knots = (center[:, None] + np.linspace(-1, 1, 8, endpoint=False)).ravel()
    hidden_layer = (selection.repeat(8, axis=1).astype(np.float32), -knots.astype(np.float32))
    encoder = NumpyMLP((hidden_layer, (np.eye(16, dtype=np.float32), np.zeros(16, np.float32))))
    hidden = encoder(states[:, :2] @ selection.T)
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(hidden.T))).T
    encoder = encoder.with_output_transform(hidden.mean(axis=0), whitening)
    grid = np.linspace(-1, 1, 41, dtype=np.float32)
    features = encoder((center + grid[:, None] * np.eye(2)[:, None]) @ selection.T)

    ones = np.ones(2, np.float32)
    stages = StageChain(
        ObservationSpec(
            world.observation, np.zeros(obs_dim), np.ones(obs_dim), np.full(obs_dim, 0.01), 10.0, 3, 7
        ),
        LatentStage(grid, features, 0 * ones),
        ActionSpec(world.actions, joints, center, 2 * ones, 0.1 * ones, False, 6 * ones, 0.4 * ones),
    )
    weight = 0.003 * rng.standard_normal((stages.actor_input_dim + 1, 2), np.float32)
    weight[-3:-1] = np.eye(2) / 2
    return sf.Model(
        world=world,
        encoder=encoder,
        actor=NumpyMLP(((weight, 0 * ones),)),
        task_inference=RegressionInference(),
        sample=Transitions(states, states[:, :2], states),
        components={},
        training={"method": "ppo", "updates": 0, "transitions": 0, "seconds": 0, "notes": []},
        stages=stages,
    )


@pytest.fixture(scope="session")
def walker_model():
    return sf.load("walker-hilp")


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command in an empty directory, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as exit_request:
            status = exit_request.code
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def make_legged_world(tmp_path_factory):
    """A function that returns the world of `four_legs.xml`, given additional lines of its robot file."""
    mjcf_path = Path(__file__).parent / "worlds" / "robots" / "four_legs.xml"

    def make_world(settings=""):
        robot_file = tmp_path_factory.mktemp("legged") / "robot.toml"
        robot_file.write_text(f"mjcf = '{mjcf_path}'\nepisode_steps = 50\n{settings}")
        return sf.make_world(robot_file)

    return make_world
