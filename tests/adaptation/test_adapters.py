"""The adapters from end to end, on an arm that carries a payload. They share its pretrained models."""

from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot import registry
from surefoot.adaptation import candidate_evaluation, latent_search
from surefoot.nn import limit_training_threads
from surefoot.training.off_policy.single_task import SingleTaskTrainer

TASK = "near(hand.x, 0.4, 0.15) * near(hand.z, 0.85, 0.15)"
COMMANDED_TASK = sf.Reward(
    "near(hand.x, x, 0.15) * near(hand.z, z, 0.15)", commands={"x": (0.25, 0.45), "z": (0.7, 0.95)}
)
SHORT_SEARCH = sf.AdaptSettings(effort=0.05)


@pytest.fixture(scope="module")
def target_world(arm):
    return arm.vary({"mass.lower": 0.9})


@pytest.fixture(scope="module")
def log(target_world, arm_model):
    return sf.collect(target_world, 1000, model=arm_model)


@pytest.fixture(scope="module")
def twin(arm, log):
    return sf.identify(arm, log)


@pytest.fixture(scope="module")
def belief_model(arm, small_settings, tmp_path_factory):
    """A model of the default method, with the payload randomized."""
    settings = replace(small_settings, randomise=("mass=1x..1x@1", "mass.lower=0.2..1"))
    return sf.pretrain(
        arm,
        tmp_path_factory.mktemp("belief"),
        method="belief-hilp",
        steps=1600,
        settings=settings,
        progress=False,
    )


@pytest.fixture
def count_iterations_as_seconds(monkeypatch):
    """Fine-tune for one iteration per second of budget, so that the result is the same on a slow machine."""

    def train_for_iterations(trainer, seconds):
        with limit_training_threads():
            for iteration in range(1, round(seconds) + 1):
                trainer.run_iteration()
                yield iteration / seconds

    monkeypatch.setattr(SingleTaskTrainer, "train_for_seconds", train_for_iterations)


@pytest.mark.parametrize("method", registry.ADAPTERS)
@pytest.mark.usefixtures("reduce_baseline_updates")
def test_adapter_is_deterministic_and_its_policy_round_trips(belief_model, log, twin, method, tmp_path):
    policy, repeated_policy = (
        sf.adapt(belief_model, log, TASK, method=method, twin=twin, settings=SHORT_SEARCH) for _ in range(2)
    )
    policy.save(tmp_path / "policy")
    policy.export(tmp_path / "policy.onnx")
    loaded_policy = sf.load_policy(tmp_path / "policy")
    exported_policy = sf.load_policy(tmp_path / "policy.onnx")

    def record_actions(policy):
        return sf.record(belief_model.world, policy, 20).actions

    expected = record_actions(policy)
    np.testing.assert_array_equal(record_actions(repeated_policy), expected)
    np.testing.assert_array_equal(record_actions(loaded_policy), expected)
    np.testing.assert_allclose(record_actions(exported_policy), expected, atol=1e-2)
    assert str(loaded_policy) == str(policy)
    assert policy.evidence["target_steps"] == (0 if method in ("direct", "pad") else 1000)
    assert f"Method {method} took" in str(policy)


def test_search_recovers_from_payload_and_predicts_returns(arm_model, target_world, log):
    policy = sf.adapt(arm_model, log, TASK)
    evaluation = sf.evaluate(target_world, TASK, before=arm_model.prompt(TASK), after=policy, episodes=5)
    assert evaluation["after"].mean > max(900, evaluation["before"].mean + 200)
    for name in ("before", "after"):
        assert policy.evidence["predicted"][name]["mean"] == pytest.approx(evaluation[name].mean, abs=15)
    assert "mass.lower 0.25 -> 0.9" in str(policy)


def test_search_rejects_candidate_that_fails_acceptance_test(arm_model, log, twin, monkeypatch):
    """The returns are pure noise, so the search has a best candidate whose gain is not significant."""
    rng = np.random.default_rng(1)
    monkeypatch.setattr(
        candidate_evaluation.CandidateEvaluator,
        "_estimate_returns",
        lambda _, policy, conditions, max_steps: rng.normal(size=len(conditions.dynamics)),
    )
    policy = sf.adapt(arm_model, log, TASK, twin=twin)
    np.testing.assert_array_equal(policy.latent, arm_model.prompt(TASK).latent)
    assert "Unadapted: the best latent gave no clear gain" in str(policy)


def test_search_skips_untrusted_twin(arm_model, log):
    policy = sf.adapt(arm_model, replace(log, actions=np.roll(log.actions, 100, axis=0)), TASK)
    np.testing.assert_array_equal(policy.latent, arm_model.prompt(TASK).latent)
    assert "does not explain the log" in policy.evidence["verdict"]


def test_search_names_parameters_outside_training_ranges(arm, belief_model):
    log = sf.collect(arm.vary(gravity=35), 600, model=belief_model)
    assert "trained on: gravity" in str(sf.adapt(belief_model, log, TASK, settings=SHORT_SEARCH))


def test_twin_of_another_robot_is_rejected(walker_model, twin):
    log = sf.collect(walker_model.world, 50)
    with pytest.raises(sf.SurefootError, match="another MJCF"):
        sf.adapt(walker_model, log, "walk", twin=twin)


def test_belief_estimates_payload_mass(arm, belief_model, target_world):
    for world, expected_mass in ((arm, 0.65), (target_world, 1.3)):
        policy = sf.adapt(belief_model, sf.collect(world, 1000, model=belief_model), TASK, method="belief")
        assert policy.evidence["believed"]["mass"]["value"] == pytest.approx(expected_mass, rel=0.25)


@pytest.mark.usefixtures("count_iterations_as_seconds")
def test_fine_tuning_improves_return_without_modifying_model(
    arm_model, target_world, log, twin, tmp_path, monkeypatch
):
    monkeypatch.setattr(latent_search, "_search_finalists", lambda problem, *_: problem.prompt.latent[None])
    task = "near(elbow.pos, 0.5, 0.5) * near(shoulder.ctrl, -0.4, 0.2)"
    original_weights = arm_model.actor.layers[0][0].copy()
    frozen_policy = sf.adapt(arm_model, log, task, twin=twin)
    refined_policy = sf.adapt(arm_model, log, task, refine=20, twin=twin)
    np.testing.assert_array_equal(arm_model.actor.layers[0][0], original_weights)

    refined_policy.save(tmp_path)
    evaluation = sf.evaluate(
        target_world, task, frozen=frozen_policy, refined=sf.load_policy(tmp_path), episodes=3
    )
    refined_return = evaluation["refined"].mean
    assert refined_policy.evidence["refined"]
    assert refined_return > max(900, evaluation["frozen"].mean)
    assert refined_policy.evidence["predicted"]["after"]["mean"] == pytest.approx(refined_return, abs=15)


@pytest.mark.usefixtures("count_iterations_as_seconds")
def test_fine_tuning_rejects_worse_snapshot(arm_model, log, twin, monkeypatch):
    monkeypatch.setattr(SingleTaskTrainer, "get_policy", lambda _: arm_model.prompt("-hand.z"))
    monkeypatch.setattr(candidate_evaluation, "NEAR_OPTIMAL_FRACTION", 2)
    policy = sf.adapt(arm_model, log, TASK, refine=1, twin=twin, settings=SHORT_SEARCH)
    assert "no clear gain" in str(policy)
    assert policy.latent @ arm_model.prompt(TASK).latent > 0


def test_search_and_fine_tuning_improve_return_over_command_range(
    arm_model, log, twin, target_world, count_iterations_as_seconds, monkeypatch
):
    monkeypatch.setattr(candidate_evaluation, "NEAR_OPTIMAL_FRACTION", 1.0)
    monkeypatch.setattr(arm_model.world, "episode_steps", 60)
    monkeypatch.setattr(target_world, "episode_steps", 60)
    policy = sf.adapt(arm_model, log, COMMANDED_TASK, twin=twin, settings=SHORT_SEARCH, refine=4)
    assert "Adapted:" in str(policy)
    assert policy.evidence["refined"]
    evaluation = sf.evaluate(
        target_world, COMMANDED_TASK, before=arm_model.prompt(COMMANDED_TASK), after=policy
    )
    assert evaluation.compute_gain("after").low > 0.1 * evaluation["before"].mean
    errors = evaluation.metrics["after"]["tracking_error"]
    assert max(errors["x"]["mean"], errors["z"]["mean"]) < 0.05


@pytest.mark.parametrize("method", ["belief", "online", "direct"])
def test_adapter_keeps_commands(belief_model, log, method):
    policy = sf.adapt(belief_model, log, COMMANDED_TASK, method=method)
    assert policy.commands == COMMANDED_TASK.commands


@pytest.mark.parametrize("method", ["found", "refit", "gat", "ugat", "pad"])
def test_single_reward_adapter_rejects_commands(arm_model, log, method):
    with pytest.raises(sf.SurefootError, match="without commands, and this one has x, z; use search"):
        sf.adapt(arm_model, log, COMMANDED_TASK, method=method)


def test_adapter_that_drops_commands_is_rejected(arm_model, log, monkeypatch):
    monkeypatch.setattr(registry, "resolve_adapter", lambda _: lambda problem: problem.model.prompt(TASK))
    with pytest.raises(sf.SurefootError, match="its commands are none, and the task's are x="):
        sf.adapt(arm_model, log, COMMANDED_TASK)
