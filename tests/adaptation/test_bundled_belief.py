"""The trained belief encoder of the bundled Walker, in the `belief` and `online` adapters."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import surefoot as sf
from surefoot.common.signals import Signals
from surefoot.policies.belief_encoder import extract_transition_features


@pytest.fixture(scope="module")
def model():
    return sf.load("walker")


def record_walk(model, num_steps, seed=0, **changes):
    return sf.record(model.world.vary(changes), model.prompt("walk"), num_steps, seed=seed)


@pytest.fixture(scope="module")
def high_gravity_log(model):
    return record_walk(model, 1000, gravity=24)


@pytest.mark.parametrize(
    ("parameter", "value"), [("gravity", 18), ("gravity", 30), ("friction", 5), ("slope", -8)]
)
def test_belief_estimates_changed_parameter(model, parameter, value):
    policy = sf.adapt(model, record_walk(model, 1000, seed=3, **{parameter: value}), "walk", method="belief")
    assert policy.evidence["believed"][parameter]["value"] == pytest.approx(value, rel=0.25)
    assert f"  {parameter} " in str(policy)


def test_belief_reports_no_change_in_nominal_dynamics(model):
    assert "no clear change" in str(sf.adapt(model, record_walk(model, 1000), "walk", method="belief"))


def test_belief_improves_return(model, high_gravity_log):
    methods = ("direct", "belief", "online")
    policies = {method: sf.adapt(model, high_gravity_log, "walk", method=method) for method in methods}
    scores = sf.evaluate(model.world.vary(gravity=24), "walk", policies, episodes=4)
    assert min(scores["belief"].mean, scores["online"].mean) > scores["direct"].mean + 200


@pytest.mark.parametrize(
    ("create_log", "message"),
    [
        (lambda model, log: record_walk(model, 30, gravity=24), "too short"),
        (lambda model, log: record_walk(model, 500, gravity=120), "unlike"),
        (lambda model, log: replace(log, actions=-log.actions), "unlike"),
        (lambda model, log: replace(log, actions=np.roll(log.actions, 77, axis=0)), "unlike"),
    ],
    ids=["short", "extreme gravity", "negated actions", "shifted actions"],
)
def test_short_or_out_of_distribution_log_is_not_used(model, high_gravity_log, create_log, message):
    log = create_log(model, high_gravity_log)
    for method in ("belief", "online"):
        policy = sf.adapt(model, log, "walk", method=method)
        assert message in policy.evidence["verdict"]
        assert not policy.evidence["adapted"]
        assert not (policy.initial_evidence if method == "online" else policy.context).any()


def test_corrupted_segment_of_log_is_excluded(model, high_gravity_log):
    corrupted_log = replace(high_gravity_log, actions=-high_gravity_log.actions)
    expected = sf.adapt(model, high_gravity_log, "walk", method="belief")
    policy = sf.adapt(model, [high_gravity_log, corrupted_log, high_gravity_log], "walk", method="belief")
    np.testing.assert_allclose(policy.context, expected.context, atol=1e-3)
    assert "33% of the log is out of distribution" in str(policy)


def test_estimate_at_range_limit_is_reported(model):
    assert "or beyond" in str(sf.adapt(model, record_walk(model, 1000, gravity=46), "walk", method="belief"))


def test_nan_observation_does_not_corrupt_memory(model, high_gravity_log, tmp_path):
    policy = model.prompt("walk", online=True)
    policy.export(tmp_path / "online.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "online.onnx")
    observations = high_gravity_log.observations[:12, None].astype(np.float32)
    observations[5] = np.nan
    memory = None
    onnx_memory = np.zeros((1, policy.memory_dim), np.float32)
    for obs in observations:
        action, memory = policy.step(obs, memory)
        onnx_action, onnx_memory = session.run(None, {"obs": obs, "memory": onnx_memory})
    assert np.isfinite([action, onnx_action]).all()
    assert np.isfinite([memory, onnx_memory]).all()
    with pytest.raises(sf.SurefootError, match="memory"):
        policy.step(high_gravity_log.observations[:2], memory)


@pytest.mark.parametrize("method", ["belief", "online"])
def test_log_without_states_gives_same_context(model, high_gravity_log, method, tmp_path):
    log = high_gravity_log
    npz_path = tmp_path / "log.npz"
    np.savez(npz_path, observations=log.observations, actions=log.actions, terminals=log.terminals)
    csv_path = tmp_path / "log.csv"
    header = ",".join(["time", *model.world.observation, *model.world.actions][::-1])
    table = np.column_stack([np.arange(len(log)) * log.period, log.observations, log.actions])[:, ::-1]
    np.savetxt(csv_path, table, delimiter=",", header=header, comments="")
    expected = sf.adapt(model, log, "walk", method=method)
    for logs, num_steps in ((npz_path, 1000), (csv_path, 1000), ([log, npz_path], 2000)):
        policy = sf.adapt(model, logs, "walk", method=method)
        np.testing.assert_allclose(policy.context, expected.context, atol=1e-3)
        assert policy.evidence["target_steps"] == num_steps


def test_unusable_log_without_states_is_rejected(model, high_gravity_log, tmp_path):
    path = tmp_path / "log.npz"
    arrays = {"observations": high_gravity_log.observations, "actions": high_gravity_log.actions}
    for method, changes, message in (
        ("found", {}, "needs qpos and qvel"),
        ("belief", {"period": 0.05}, "0.05 s"),
        ("belief", {"observations": high_gravity_log.observations[:, 1:]}, "has 23 values"),
    ):
        np.savez(path, **arrays | changes)
        with pytest.raises(sf.SurefootError, match=message):
            sf.adapt(model, path, "walk", method=method)


def test_model_without_belief_is_rejected(walker_model, high_gravity_log):
    with pytest.raises(sf.SurefootError, match="no belief"):
        sf.adapt(walker_model, high_gravity_log, "walk", method="belief")


def test_context_is_invariant_to_transition_order(model, high_gravity_log):
    belief = model.belief

    def infer_context(features):
        return belief.infer_context(belief.sum_evidence(belief.compute_evidence(features)))

    features = extract_transition_features(high_gravity_log)
    np.testing.assert_allclose(infer_context(features), infer_context(features[::-1]), atol=1e-3)


def test_online_belief_tracks_mid_episode_change_and_resets(model):
    world = model.world
    policy = model.prompt("walk", online=True)
    env = world.create_env(4)
    result = env.reset(world.sample_initial_states(np.random.default_rng(0), 4))
    memory = None
    estimates = []
    for gravity in (9.81, 22):
        env.set_dynamics(
            world.dynamics_parameters.compute_model_fields(world.vary(gravity=gravity).dynamics[None])
        )
        for _ in range(300):
            obs = Signals(world.signal_columns, result.signals).stack(world.observation)
            actions, memory = policy.step(obs, memory)
            result = env.step(actions)
        context = policy.believed(memory).mean(axis=0)
        estimates.append(model.dynamics_ranges.decode_context(world, context)["gravity"][0])
    assert estimates == pytest.approx([9.81, 22], rel=0.2)
    reset = np.array([True, False, False, False])
    acts_as_new = np.isclose(policy.step(obs, memory, reset)[0], policy.step(obs)[0], atol=1e-5).all(axis=1)
    np.testing.assert_array_equal(acts_as_new, reset)
