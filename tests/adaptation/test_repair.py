"""`adapt` on an imported policy: the example arm controller, which shakes under a delay."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import surefoot as sf
from surefoot.evaluation.nominal_behavior import create_nominal_behavior_reward
from surefoot.training.control.actuator_compensation import ActuatorChanges
from surefoot.training.control.recipes import MULTIPED_RECIPE
from surefoot.training.control.residual_fine_tuning import ResidualFineTuner
from tests.trainer_policies import FRAME_DIM, POLICY_TOML, ROBOT_FILE, write_network

EXAMPLES = Path(__file__).parents[2] / "examples"
DEFAULT_POSE = np.array([-0.5, -0.8])
DELAY = 0.05


@pytest.fixture(scope="module")
def policy():
    return sf.import_policy(EXAMPLES / "arm-policy.onnx", EXAMPLES / "arm.xml", EXAMPLES / "arm-policy.toml")


@pytest.fixture(scope="module")
def log(policy):
    return sf.record(policy.world.vary(delay=DELAY), policy, 500)


@pytest.fixture(scope="module")
def twin(policy, log):
    return sf.identify(policy.world, log)


def measure_oscillation(path, world):
    """Return the joints' RMS speed in the second half of 4 s, under the trainer's own deployment code."""
    session = onnxruntime.InferenceSession(path)
    env = world.create_env(1)
    states = env.reset(np.array([[*DEFAULT_POSE + 0.05, 0, 0]])).states
    action = np.zeros((1, 2))
    speeds = []
    for _ in range(200):
        obs = np.hstack([states[:, :2] - DEFAULT_POSE, states[:, 2:], action], dtype=np.float32)
        (action,) = session.run(["actions"], {"obs": obs})
        states = env.step(DEFAULT_POSE + 0.5 * action).states
        speeds.append(states[:, 2:])
    return np.sqrt(np.mean(np.square(speeds[100:])))


def test_residual_stops_the_oscillation_in_a_drop_in_export(policy, twin, tmp_path):
    trainer = ResidualFineTuner(policy, create_nominal_behavior_reward(policy), twin.world, twin.plausible, 0)
    trainer.run_supervised_stage(deadline=np.inf)
    for progress in np.linspace(0, 1, 12):
        trainer.run_ppo_iteration(progress)
    trainer.get_policy().save(tmp_path / "repaired")
    sf.load_policy(tmp_path / "repaired").export(tmp_path / "repaired.onnx", drop_in=True)

    delayed_world = policy.world.vary(delay=DELAY)
    assert measure_oscillation(EXAMPLES / "arm-policy.onnx", delayed_world) > 0.5
    assert measure_oscillation(tmp_path / "repaired.onnx", delayed_world) < 0.05
    assert measure_oscillation(tmp_path / "repaired.onnx", policy.world) < 0.05


def test_recurrent_legged_policy_with_commands_is_trained(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY_TOML)
    path = write_network(tmp_path / "policy.onnx", 3 * FRAME_DIM, is_recurrent=True)
    policy = sf.import_policy(path, ROBOT_FILE, tmp_path / "policy.toml")
    world = policy.world.vary(delay=0.02)
    trainer = ResidualFineTuner(
        policy, create_nominal_behavior_reward(policy), world, world.dynamics[None], 0
    )
    obs = np.float32(np.random.default_rng(0).normal(0, 0.1, (5, len(world.observation))))
    expected_targets, _ = policy.step(obs, command=[0.5, 0, 0])
    for progress in np.linspace(0, 1, 5):
        trainer.run_ppo_iteration(progress)
    targets, _ = trainer.get_policy().step(obs, command=[0.5, 0, 0])
    assert 1e-3 < np.abs(targets - expected_targets).max() < max(MULTIPED_RECIPE.max_residuals)


def test_policy_is_returned_unchanged_without_a_clear_gain(policy, log, twin):
    result = sf.adapt(policy, log, "1", twin=twin, refine=0.01)
    assert result.evidence["adapted"] is False
    assert "no clear gain" in result.evidence["verdict"]
    assert result.network is policy.network


def test_untrusted_twin_is_not_trained_in(policy, log, twin):
    result = sf.adapt(policy, log, twin=replace(twin, doubt="the twin does not explain the log"))
    assert result.evidence["verdict"] == "Unadapted: the twin does not explain the log."
    assert result.network is policy.network


def test_wiring_error_is_not_trained_around(policy, log):
    with pytest.raises(sf.SurefootError, match="shows a wiring error"):
        sf.adapt(policy, replace(log, actions=log.actions[:, ::-1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"refine": 0}, "must be above 0"),
        ({"refine": -1}, "must be between 0 and"),
        ({"method": "found"}, "needs a foundation model"),
        ({"task": "near(hand.q, 1, 1)"}, "hand.q"),
        ({"task": sf.Reward("near(hand.z, h, 1)", commands={"h": (0, 1)})}, "does not read"),
    ],
)
def test_invalid_options_are_rejected(policy, log, options, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.adapt(policy, log, **options)


def test_nominal_behavior_reward_ranks_the_nominal_robot_first(policy):
    reward = create_nominal_behavior_reward(policy)
    nominal, delayed = (
        sf.evaluate(world, reward, policy, episodes=2)["policy"].mean / world.episode_steps
        for world in (policy.world, policy.world.vary(delay=DELAY))
    )
    assert nominal > 0.95
    assert delayed < 0.7


def test_replaced_targets_become_the_last_action(policy):
    obs = np.zeros((1, len(policy.world.observation)), np.float32)
    _, memory = policy.step(obs)
    memory = policy.chain.replace_previous_targets(memory, DEFAULT_POSE + np.array([[0.1, -0.2]]))
    inputs = policy.chain.run_network(obs, np.zeros((1, 0)), memory).inputs
    np.testing.assert_allclose(inputs[:, -2:], [[0.2, -0.4]], atol=1e-6)  # the action scale is 0.5


def test_compensated_target_gives_the_nominal_torque(policy):
    world = policy.world
    changed = world.vary(strength=0.8, kp=4, kd=0.1, delay=0.03)
    changes = ActuatorChanges.from_dynamics(world, world.dynamics, changed.dynamics[None])
    error = 0.2
    velocity = 1.5
    compensated_error = changes.gain_ratios * error - changes.lags * velocity
    np.testing.assert_allclose(0.8 * (4 * compensated_error - 0.1 * velocity), 6 * error - 0.4 * velocity)
    np.testing.assert_allclose(changes.delay_steps, 1.5)
