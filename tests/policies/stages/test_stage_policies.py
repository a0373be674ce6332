"""Policies with stages: NumPy against ONNX Runtime in closed loop, invalid inputs, and saving."""

import itertools
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import surefoot as sf
from surefoot.common import storage
from surefoot.policies.belief_encoder import BeliefEncoder
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.stages.chain import StageChain

COMMANDED_TASK = sf.Reward("near(shoulder.pos, angle, 0.5)", commands={"angle": (-0.8, 0.8)})
CONSTANT_TASK = "near(shoulder.pos, 0.5, 0.5) * near(elbow.pos, -1, 0.5)"
KINDS = ["constant", "commanded", "online", "incremental"]


def make_random_mlp(*sizes):
    rng = np.random.default_rng(sizes)
    return NumpyMLP(
        tuple(
            (rng.standard_normal((input_dim, output_dim), np.float32) / 4, np.zeros(output_dim, np.float32))
            for input_dim, output_dim in itertools.pairwise(sizes)
        )
    )


def make_policy(model, kind):
    """Return a policy with a random actor, so that every input of the actor affects its targets."""
    stages = model.stages
    if kind == "incremental":
        stages = StageChain(
            replace(stages.observation.spec, history=1, clock_period=0, clip=0.5),
            stages.latent,
            replace(stages.action.spec, is_incremental=True),
        )
    corrections = {"gains": np.array([1.1, 0.9]), "offsets": np.array([0.6, -0.2])}
    stages = stages.with_latent_stage(replace(stages.latent, **corrections))
    model = replace(model, stages=stages, actor=make_random_mlp(stages.actor_input_dim + 1, 16, 2))
    policy = model.prompt(CONSTANT_TASK if kind == "constant" else COMMANDED_TASK)
    if kind != "online":
        return replace(policy, context=np.full(1, 0.3))
    networks = [make_random_mlp(*sizes) for sizes in ((6, 6), (12, 2), (6, 1), (6, 2))]
    belief = BeliefEncoder(*networks, -np.ones(1), np.ones(1), 100)
    return policy.with_online_belief(belief, belief.empty_evidence)


class OnnxRunner:
    """Runs an exported file in ONNX Runtime, with the signature of `Policy.step`."""

    def __init__(self, policy, directory):
        policy.export(directory / "policy.onnx")
        self.session = onnxruntime.InferenceSession(directory / "policy.onnx")

    def step(self, obs, memory=None, command=None):
        if memory is None:
            memory = np.zeros((len(obs), self.session.get_inputs()[-1].shape[1]))
        inputs = {"obs": obs, "memory": memory} | ({} if command is None else {"command": command})
        return self.session.run(None, {name: values.astype(np.float32) for name, values in inputs.items()})


def run_closed_loop(world, policy, has_commands):
    """Return the targets (num_steps, 3, 2). Environments 0 and 1 get invalid inputs in steps 10 to 12."""
    env = world.create_env(3)
    result = env.reset(world.sample_initial_states(np.random.default_rng(0), 3))
    obs_columns = [world.signal_columns[name] for name in world.observation]
    memory = None
    targets = []
    for step in range(30):
        obs = result.signals[:, obs_columns]
        command = np.array([[-0.5], [0.3], [9.0]]) * (1 if step < 15 else -1)
        if 10 <= step < 13:
            obs[0, -1] = np.nan
            (command if has_commands else obs)[1, 0] = np.inf
        action, memory = policy.step(obs, memory, command=command if has_commands else None)
        result = env.step(action)
        targets.append(action)
    return np.stack(targets)


@pytest.mark.parametrize("kind", KINDS)
def test_export_and_saved_policy_match_numpy_in_closed_loop(stage_model, kind, tmp_path):
    policy = make_policy(stage_model, kind)
    has_commands = bool(policy.commands)
    expected = run_closed_loop(policy.world, policy, has_commands)
    assert np.abs(np.diff(expected, axis=0)).max() <= 0.1 + 1e-6
    assert (expected[10:13, :2] == expected[9, :2]).all()
    assert (expected[13, :2] != expected[9, :2]).any(axis=1).all()

    runner = OnnxRunner(policy, tmp_path)
    policy.save(tmp_path / "saved")
    assert storage.read_manifest(tmp_path / "saved")["format"] == 2
    imported = sf.load_policy(tmp_path / "policy.onnx")
    for copy in (runner, imported, imported.bind_to_world(policy.world), sf.load_policy(tmp_path / "saved")):
        np.testing.assert_allclose(run_closed_loop(policy.world, copy, has_commands), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["commanded", "online"])
def test_invalid_first_input_holds_measured_pose(stage_model, kind, tmp_path):
    policy = make_policy(stage_model, kind)
    obs = np.array([[1.2, -2, np.nan, 0], [1.2, np.inf, 0, 0], [1.2, -2, 0, 0]])
    command = np.array([[0], [0], [np.nan]])
    for runner in (policy, OnnxRunner(policy, tmp_path)):
        targets, memory = runner.step(obs, command=command)
        np.testing.assert_allclose(targets, [[1.2, -2], [1.2, 0], [1.2, -2]], atol=1e-6)
        assert not memory.any()


def test_first_target_starts_from_measured_pose_within_joint_range(stage_model, tmp_path):
    policy = make_policy(stage_model, "constant")
    stages = policy.stages
    narrow_spec = replace(stages.action.spec, scale=np.full(2, 0.5))  # both poses are outside these targets
    policy = replace(policy, stages=StageChain(stages.observation.spec, stages.latent, narrow_spec))
    obs = np.array([[1.2, -2, 0, 0], [1e6, -2, 0, 0]])
    expected = np.array([[1.2, -2], [np.pi / 2, -2]])
    for runner in (policy, OnnxRunner(policy, tmp_path)):
        targets, memory = runner.step(obs)
        np.testing.assert_allclose(targets, expected, atol=0.1 + 1e-6)
        np.testing.assert_allclose(memory[:, -3:-1], expected, atol=0.1 + 1e-6)


def test_metadata_describes_servos(stage_model, tmp_path):
    session = OnnxRunner(stage_model.prompt(COMMANDED_TASK), tmp_path).session
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert [port.name for port in session.get_inputs()] == ["obs", "command", "memory"]
    assert metadata["action_units"] == ["rad", "rad"]
    assert metadata["action_kp"] == [6, 6]
    assert metadata["action_kd"] == pytest.approx([0.4, 0.4])


def test_batched_latents_and_contexts_match_separate_policies(stage_model):
    rng = np.random.default_rng(0)
    latents = stage_model.sample_prior_latents(rng, 3)
    contexts = rng.normal(size=(3, 1))
    obs = np.zeros((3, 4))
    batched_memory = None
    memories = [None] * 3
    for _ in range(12):
        targets, batched_memory = stage_model.policy(latents, contexts).step(obs, batched_memory)
        for index in range(3):
            policy = stage_model.policy(latents[index], contexts[index])
            expected, memories[index] = policy.step(obs[:1], memories[index])
            np.testing.assert_allclose(targets[index], expected[0], atol=1e-5)


def test_saved_model_gives_same_setpoints(stage_model, tmp_path):
    stage_model.save(tmp_path / "model")
    assert storage.read_manifest(tmp_path / "model")["format"] == 2
    model = sf.load(tmp_path / "model")
    assert model.nominal_context.shape == (1,)
    setpoints = model.prompt(COMMANDED_TASK).compute_setpoints(np.array([[-0.5], [0.25]]))
    np.testing.assert_allclose(setpoints, [[-0.5, 0], [0.25, 0]], atol=0.06)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("action/rate_limit", np.array([0.1, np.nan]), "rate_limit must be finite"),
        ("action/scale", np.zeros(2), "scale must be finite and at least"),
        ("observation/noise", np.zeros(3), r"noise must have the shape \(4,\)"),
        ("latent/grid", np.zeros(3), r"grid must have the shape \(41,\)"),
        ("record", np.frombuffer(b"{}", np.uint8), "stages are corrupted"),
    ],
)
def test_invalid_saved_stages_are_rejected(stage_model, key, value, message):
    with pytest.raises(sf.SurefootError, match=message):
        StageChain.from_arrays(stage_model.stages.to_arrays() | {key: value})
