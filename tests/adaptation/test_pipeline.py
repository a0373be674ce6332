"""What `sf.adapt` does with the result of a user's adapter."""

from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot import registry


@pytest.fixture(scope="module")
def model():
    return sf.load("walker")


@pytest.fixture(scope="module")
def log(model):
    return sf.collect(model.world, 20)


@pytest.fixture
def run_custom_adapter(model, log, monkeypatch):
    """A function that calls `sf.adapt` with an adapter function."""

    def run_adapter(adapter, **options):
        monkeypatch.setattr(registry, "resolve_adapter", lambda _: adapter)
        return sf.adapt(model, log, "walk", method="custom", **options)

    return run_adapter


def test_bare_policy_is_accepted_and_not_modified(model, run_custom_adapter):
    returned_policy = model.prompt("run")
    policy = run_custom_adapter(lambda problem: returned_policy)
    assert (policy.task, policy.evidence["method"]) == ("walk", "custom")
    assert (policy.evidence["given"], policy.evidence["target_steps"]) == ([], 0)
    assert (returned_policy.task, returned_policy.evidence["method"]) == ("run", "prompt")


def test_user_evidence_is_merged_with_typed_fields(run_custom_adapter):
    def adapter(problem):
        problem.log(False)
        evidence = {"score": 1.5, "simulator_steps": 7, "notes": ["from the dictionary"], "adapted": True}
        return sf.Outcome(problem.prompt, evidence, verdict="Done.", notes=["from the field"])

    evidence = run_custom_adapter(adapter).evidence
    assert evidence.pop("seconds") > 0
    assert evidence.pop("fit") > 0.9
    assert evidence == {
        "method": "custom",
        "score": 1.5,
        "adapted": True,
        "verdict": "Done.",
        "notes": ["from the field", "from the dictionary"],
        "given": ["log"],
        "simulator_steps": 7,
        "target_steps": 20,
    }


def test_python_error_names_keywords(run_custom_adapter):
    with pytest.raises(sf.SurefootError, match=r"`refine` .* `method='custom'`"):
        run_custom_adapter(lambda problem: problem.prompt, refine=1)


@pytest.mark.parametrize(
    ("adapter", "expected_message"),
    [
        (lambda problem: problem.policy(np.ones(3)), r"latent must have the shape .* has the shape \(3,\)"),
        (lambda problem: problem.policy(context=[1.0]), r"context must have the shape \(19,\)"),
        (lambda problem: problem.policy(problem.prompt.latent * np.nan), "latent must be finite"),
        (lambda problem: problem.policy(context=np.full(19, np.inf)), "context must be finite"),
        (lambda problem: problem.policy("forward"), "array of real numbers"),
        (
            lambda problem: problem.policy(np.tile(problem.prompt.latent, (2, 1))),
            "latent must have the shape",
        ),
        (lambda problem: problem.model.policy(np.ones(3)), "latent must have the shape"),
        (lambda problem: replace(problem.prompt, latent=np.ones(3)), "latent has 3 values"),
        (
            lambda problem: problem.prompt.with_online_belief(problem.model.belief, np.ones(3)),
            "evidence must have",
        ),
        (
            lambda problem: replace(problem.prompt, world=problem.model.world.with_action_repeat(2)),
            "acts every 0.05 s",
        ),
        (lambda problem: sf.Outcome(problem.prompt.latent), "expected a Policy, .* not ndarray"),
        (lambda problem: sf.Outcome(problem.prompt, ["note"]), "evidence must be a dict"),
    ],
)
def test_invalid_adapter_result_is_rejected(run_custom_adapter, adapter, expected_message):
    with pytest.raises(sf.SurefootError, match=expected_message):
        run_custom_adapter(adapter)
