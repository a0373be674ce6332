"""Policies with run-time commands: NumPy against ONNX Runtime, invalid commands, and saving."""

import itertools
import json
from dataclasses import replace

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest

import surefoot as sf
from surefoot.common.commands import CommandSpec
from surefoot.policies.belief_encoder import BeliefEncoder
from surefoot.policies.command_map import CommandMap
from surefoot.policies.goal_planner import GoalPlanner
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.worlds.safe_action import compute_safe_action

RANGES = {"v": (-1.0, 2.0), "h": (0.9, 1.3)}
KINDS = ["fixed", "goal", "online", "discrete"]


def make_mlp(*sizes):
    rng = np.random.default_rng(sizes)
    return NumpyMLP(
        tuple(
            (rng.standard_normal((input_dim, output_dim), np.float32) / 3, np.zeros(output_dim, np.float32))
            for input_dim, output_dim in itertools.pairwise(sizes)
        )
    )


def make_policy(kind, arm):
    """Return a policy with random weights, 4 observations, 2 actions, a latent of 3 and a context of 2."""
    latent = np.full(3, 0.1, np.float32)
    context = np.full(2, 0.1, np.float32)
    command_map = CommandMap(CommandSpec(RANGES), make_mlp(2, 8, 3))
    if kind == "discrete":  # each action's value is a vector, as in FB
        world = sf.make_world(gymnasium.make("CartPole-v1"))
        return sf.LatentPolicy(world, make_mlp(9, 16, 6), latent, context, command_map=command_map)
    policy = sf.LatentPolicy(arm, make_mlp(9, 16, 2), latent, context, command_map=command_map)
    if kind == "goal":
        waypoints = np.eye(3, dtype=np.float32)
        return replace(policy, goal_planner=GoalPlanner(make_mlp(4, 3), latent, waypoints, latent))
    if kind == "online":
        networks = [make_mlp(*sizes) for sizes in ((6, 6), (12, 2), (6, 2), (6, 2))]
        belief = BeliefEncoder(*networks, -context, context, 100)
        return policy.with_online_belief(belief, belief.empty_evidence)
    return policy


def sample_inputs(rng, num_envs=64):
    """Return observations, and commands of which about half are out of range."""
    obs = rng.standard_normal((num_envs, 4), np.float32)
    return obs, rng.uniform([-2, 0.7], [3, 1.5], (num_envs, 2)).astype(np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_runtime_matches_numpy_with_invalid_commands(kind, arm, tmp_path):
    policy = make_policy(kind, arm)
    policy.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state = {"memory": np.zeros((64, policy.memory_dim), np.float32)} if kind == "online" else {}
    assert [port.name for port in session.get_inputs()] == ["obs", "command", *state]
    rng = np.random.default_rng(0)
    memory = None
    for step in range(4):
        obs, commands = sample_inputs(rng)
        commands[step : step + 4, step % 2] = [np.nan, np.inf, -np.inf, 3e38]
        actions, memory = policy.step(obs, memory, command=commands)
        exported_actions, *next_memory = session.run(None, {"obs": obs, "command": commands, **state})
        assert np.isfinite(actions).all()
        np.testing.assert_allclose(exported_actions, actions, atol=1e-4)
        if state:
            (state["memory"],) = next_memory
            np.testing.assert_allclose(state["memory"], memory, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_command_changes_action_and_is_clipped_to_range(kind, arm):
    policy = make_policy(kind, arm)
    obs, _ = sample_inputs(np.random.default_rng(0))
    actions = policy.step(obs, command=[2, 0.9])[0]
    np.testing.assert_array_equal(policy.step(obs, command={"h": -7, "v": 50})[0], actions)
    assert np.abs(policy.step(obs, command=[-1, 0.9])[0] - actions).max() > 0.05


def test_non_finite_command_gives_safe_action_or_last_action(arm):
    obs = np.ones(4)
    action, _ = make_policy("fixed", arm).predict(obs, command=[np.nan, 1])
    np.testing.assert_array_equal(action, compute_safe_action(arm))
    online_policy = make_policy("online", arm)
    last_action, memory = online_policy.predict(obs, command=[1, 1])
    np.testing.assert_array_equal(online_policy.predict(-obs, memory, command=[1, np.inf])[0], last_action)


@pytest.mark.parametrize("kind", ["fixed", "goal", "online"])
def test_commands_survive_saving_exporting_and_binding(kind, arm, tmp_path):
    policy = make_policy(kind, arm)
    policy.save(tmp_path / "saved")
    policy.export(tmp_path / "first.onnx")
    bound_policy = sf.load_policy(tmp_path / "first.onnx").bind_to_world(arm)
    bound_policy.save(tmp_path / "graph")
    bound_policy.export(tmp_path / "second.onnx")
    obs, commands = sample_inputs(np.random.default_rng(0))
    commands[0] = np.nan
    expected_actions, _ = policy.step(obs, command=commands)
    for name in ("saved", "first.onnx", "graph", "second.onnx"):
        loaded_policy = sf.load_policy(tmp_path / name)
        assert list(loaded_policy.commands.items()) == list(RANGES.items())
        np.testing.assert_allclose(loaded_policy.step(obs, command=commands)[0], expected_actions, atol=1e-4)
        with pytest.raises(sf.SurefootError, match="needs `command`"):
            loaded_policy.step(obs)


def test_only_policy_with_commands_is_saved_in_format_2(arm_file, tmp_path):
    """Release 0.1 rejects any format above 1, and any robot key that it does not know."""
    (tmp_path / "arm.toml").write_text(f"mjcf = '{arm_file}'\nhardware = false")
    policy = make_policy("fixed", sf.make_world(tmp_path / "arm.toml"))
    policy.save(tmp_path / "commands")
    policy.export(tmp_path / "policy.onnx")
    sf.load_policy(tmp_path / "policy.onnx").save(tmp_path / "graph")
    replace(policy, command_map=None).save(tmp_path / "plain")
    manifests = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.glob("*/surefoot.json")}
    formats = {name: manifest["format"] for name, manifest in manifests.items()}
    assert formats == {"commands": 2, "graph": 2, "plain": 1}
    assert "commands" not in {*manifests["plain"], *manifests["plain"]["world"]["robot"]}


def test_command_metadata_is_written_and_required(arm, tmp_path):
    path = tmp_path / "policy.onnx"
    make_policy("fixed", arm).export(path)
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    entries = [json.loads(metadata[f"command_{key}"]) for key in ("names", "low", "high")]
    assert entries == [["v", "h"], [-1, 0.9], [2, 1.3]]
    onnx.helper.set_model_props(model, metadata | {"command_low": "[0]"})
    onnx.save(model, path)
    with pytest.raises(sf.SurefootError, match="must each list 2 values"):
        sf.load_policy(path)
