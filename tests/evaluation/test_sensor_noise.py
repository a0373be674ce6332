"""Simulated sensor noise: its size, and that compared policies share it."""

import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.rollout import collect_rollout
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.policies.base import Policy
from surefoot.worlds.policy_interface import override_observation

NOISE_STD = {"shoulder.pos": 0.1, "elbow.pos": 0.0, "shoulder.vel": 2.0}


class RecordingPolicy(Policy):
    """Sends zeros, and stores its observations of the signals `names`."""

    def __init__(self, world, names):
        self.world = override_observation(world, names)
        self.observations = []

    @property
    def observation_noise(self):
        return np.array([NOISE_STD[name] for name in self.world.observation])

    def step(self, obs, memory=None, reset=None):
        self.observations.append(obs)
        return np.zeros((len(obs), 2)), memory


def test_noise_has_declared_std_and_follows_signal_names(arm):
    rng = np.random.default_rng(0)
    initial_states = arm.sample_initial_states(rng, 20)
    noise = SensorNoise.sample(rng, 20)
    errors = []
    for names in (tuple(NOISE_STD), tuple(reversed(NOISE_STD))):
        policy = RecordingPolicy(arm, names)
        rollout = collect_rollout(arm, policy, initial_states, 100, sensor_noise=noise)
        true_obs = rollout.signals[:-1, :, [arm.signal_columns[name] for name in names]]
        errors.append(np.stack(policy.observations) - true_obs)
    assert errors[0].std(axis=(0, 1)) == pytest.approx([*NOISE_STD.values()], rel=0.05)
    np.testing.assert_array_equal(errors[0], errors[1][..., ::-1])


def test_evaluate_gives_policy_and_its_export_the_same_noise(stage_model, tmp_path):
    task = "near(shoulder.pos, 0.5, 0.5)"
    policy = stage_model.prompt(task)
    policy.export(tmp_path / "policy.onnx")
    world = stage_model.world
    evaluation = sf.evaluate(world, task, numpy=policy, onnx=sf.load_policy(tmp_path / "policy.onnx"))
    np.testing.assert_allclose(evaluation.returns["onnx"], evaluation.returns["numpy"], atol=1e-3)
    initial_states = world.sample_initial_states(np.random.default_rng(0), 20)
    rollout = collect_rollout(world, policy, initial_states, world.episode_steps)
    noiseless_returns = rollout.compute_rewards(sf.Reward(task)).sum(axis=0)
    assert np.abs(evaluation.returns["numpy"] - noiseless_returns).max() > 0.01
