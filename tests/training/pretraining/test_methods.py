"""The contract of every off-policy pretraining method, with discrete and with continuous actions."""

import shlex
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import surefoot as sf
from surefoot import registry
from surefoot.common import storage
from surefoot.evaluation.rollout import collect_rollout
from surefoot.logs.preprocessing import bind_logs


def assert_onnx_matches_policy(policy, path):
    """Compare actions along the policy's episodes, with the graph keeping its own memory."""
    policy.export(path)
    session = onnxruntime.InferenceSession(path)
    initial_states = policy.world.sample_initial_states(np.random.default_rng(0), 3, explore=True)
    episodes = collect_rollout(policy.world, policy, initial_states, 12).to_episodes()
    observations = episodes.observations.reshape(3, 13, -1)
    actions = episodes.actions.reshape(3, 13, -1)
    memory = {port.name: np.zeros((3, port.shape[1]), np.float32) for port in session.get_inputs()[1:]}
    for step in range(12):
        onnx_actions, *next_memory = session.run(None, {"obs": observations[:, step], **memory})
        memory = dict(zip(memory, next_memory, strict=True))
        np.testing.assert_allclose(onnx_actions, actions[:, step], atol=2e-3)


@pytest.mark.parametrize("action_space", ["discrete", "continuous"])
@pytest.mark.parametrize("method", [name for name in registry.PRETRAINING_METHODS if name != "ppo"])
def test_method_resumes_exactly_and_exports(arm, tiny_settings, method, action_space, tmp_path):
    is_discrete = action_space == "discrete"
    if is_discrete:
        world = sf.make_world("doors")
        task = "row"
    elif method == "goal-hilp":
        world = sf.make_world("point-maze")
        task = "end"
    else:
        world = arm
        task = "hand.z"
    options = {"method": method, "settings": tiny_settings, "progress": False}
    if (method.endswith("goal-fb") and not is_discrete) or (method == "goal-hilp" and is_discrete):
        with pytest.raises(sf.SurefootError, match=r"needs (discrete|continuous) actions"):
            sf.pretrain(world, tmp_path / "uninterrupted", steps=4, **options)
        return
    sf.pretrain(world, tmp_path / "uninterrupted", steps=4, **options)
    sf.pretrain(world, tmp_path / "resumed", steps=2, **options)
    sf.pretrain(world, tmp_path / "resumed", steps=4, resume=True, progress=False)
    expected_hash = storage.read_manifest(tmp_path / "uninterrupted")["arrays"]
    assert storage.read_manifest(tmp_path / "resumed")["arrays"] == expected_hash

    model = sf.load(tmp_path / "uninterrupted")
    has_context = registry.resolve_pretraining_method(method).context != "none"
    assert bool(len(model.nominal_context)) == has_context
    for online in {False, has_context and method != "goal-hilp"}:
        directory = tmp_path / f"policy-{online}"
        model.prompt(task, online=online).save(directory)
        policy = sf.load_policy(directory)
        assert isinstance(policy, sf.OnlinePolicy) == online
        assert_onnx_matches_policy(policy, directory / "policy.onnx")


def test_bundled_online_policy_exports_with_memory(tmp_path):
    assert_onnx_matches_policy(sf.load("walker").prompt("stand", online=True), tmp_path / "online.onnx")


def test_saved_command_reproduces_run_with_ranges_and_literals(arm_file, tiny_settings, run_cli):
    belief = replace(tiny_settings.belief, unwitnessed="own", loss="next")
    settings = replace(tiny_settings, belief=belief, randomise=("gravity=5..30@0.5", "mass.lower=0.5x..3x"))
    model = sf.pretrain(arm_file, "first", method="belief-fb", steps=2, settings=settings, progress=False)
    assert run_cli(*shlex.split(model.training["command"])[1:])[0] == 0
    assert storage.read_manifest("MODEL")["arrays"] == storage.read_manifest("first")["arrays"]


def test_discrete_gymnasium_environment_is_learned(small_settings, tmp_path):
    agent = replace(small_settings.agent, noise=0.2, horizon=20.0)
    settings = replace(small_settings, agent=agent, prior_share=1.0)
    model = sf.pretrain("CartPole-v1", tmp_path, steps=1500, settings=settings, progress=False)
    policy = model.prompt("near(obs[2], 0, 0.15)")
    assert sf.evaluate(model.world, "reward", policy, episodes=5)["policy"].mean > 80  # random gets 22
    assert [policy.predict(np.array([0, 0, angle, 3 * angle]))[0] for angle in (-0.15, 0.15)] == [0, 1]


def test_log_may_give_discrete_actions_as_indices(tmp_path):
    world = sf.make_world("CartPole-v1")
    log = sf.collect(world, 200)
    arrays = {"observations": log.observations, "terminals": log.terminals}
    np.savez(tmp_path / "valid.npz", actions=log.actions.argmax(axis=1), **arrays)
    np.testing.assert_array_equal(bind_logs(tmp_path / "valid.npz", world).actions, log.actions)
    for actions in (log.actions.argmax(axis=1) + 1, log.actions / 2):
        np.savez(tmp_path / "invalid.npz", actions=actions, **arrays)
        with pytest.raises(sf.SurefootError, match="2 discrete actions"):
            sf.read_log(tmp_path / "invalid.npz", world)
