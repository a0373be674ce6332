import json

import numpy as np
import onnxruntime
from dm_control import suite

import surefoot as sf
from surefoot.evaluation.rollout import collect_rollout
from surefoot.worlds.tasks import resolve_reward


class OnnxRuntimePolicy(sf.Policy):
    """Runs an export in plain ONNX Runtime, as a robot would."""

    def __init__(self, path, world):
        self.world = world
        self.session = onnxruntime.InferenceSession(path)

    def step(self, obs, memory=None, reset=None):
        return self.session.run(["action"], {"obs": obs.astype(np.float32)})[0], None


def test_export_matches_policy_in_closed_loop_with_asymmetric_action_range(arm_model, tmp_path):
    world = arm_model.world
    assert (world.action_low != -world.action_high).all()
    policy = arm_model.prompt("hand.z")
    policy.export(tmp_path / "arm.onnx")
    exported = OnnxRuntimePolicy(tmp_path / "arm.onnx", world)
    initial_states = world.sample_initial_states(np.random.default_rng(0), 3)
    expected = collect_rollout(world, policy, initial_states, 50).signals
    np.testing.assert_allclose(
        collect_rollout(world, exported, initial_states, 50).signals, expected, atol=2e-3
    )

    saturated_actions = exported.step(np.random.default_rng(0).normal(0, 1e4, (50, 4)))[0]
    assert (saturated_actions >= world.action_low - 1e-6).all()
    assert (saturated_actions <= world.action_high + 1e-6).all()


def test_export_metadata_lists_names_units_and_period(arm_model, tmp_path):
    arm_model.prompt("hand.z").export(tmp_path / "arm.onnx")
    entries = onnxruntime.InferenceSession(tmp_path / "arm.onnx").get_modelmeta().custom_metadata_map
    metadata = {name: json.loads(text) for name, text in entries.items()}
    assert metadata["observation_names"] == ["shoulder.pos", "elbow.pos", "shoulder.vel", "elbow.vel"]
    assert metadata["observation_units"] == ["rad", "rad", "rad/s", "rad/s"]
    assert metadata["action_names"] == ["shoulder.ctrl", "elbow.ctrl"]
    assert metadata["control_period"] == 0.025


def test_export_return_matches_in_unmodified_dm_control(walker_model, tmp_path):
    world = walker_model.world
    policy = walker_model.prompt("walk")
    policy.export(tmp_path / "walk.onnx")
    exported = OnnxRuntimePolicy(tmp_path / "walk.onnx", world)
    env = suite.load("walker", "walk", {"random": 0})
    time_step = env.reset()
    initial_state = env.physics.get_state()
    dm_control_rewards = []
    while not time_step.last():
        obs = np.concatenate([np.ravel(term) for term in time_step.observation.values()])
        time_step = env.step(exported.predict(obs)[0])
        dm_control_rewards.append(time_step.reward)
    rollout = collect_rollout(world, policy, initial_state[None], 1000)
    rewards = rollout.compute_rewards(resolve_reward("walk", world))[:, 0]
    np.testing.assert_allclose(rewards[:10], dm_control_rewards[:10], atol=1e-3)
    assert sum(dm_control_rewards) > 900
    assert abs(sum(dm_control_rewards) - rewards.sum()) < 30
