"""Files of each format version still load and give the same results. `saved/` is never rewritten."""

from pathlib import Path

import numpy as np
import pytest

import surefoot as sf
from surefoot.training.pretraining.feature_objective import NUM_FIT_SAMPLES  # before a fixture reduces it
from tests import format_fixtures

SAVED = Path(__file__).with_name("saved") / "format-1"
TASK = "near(hand.x, 0.4, 0.15)"


@pytest.fixture(scope="module")
def expected_outputs():
    """The inputs and outputs that were recorded when the files were written."""
    return dict(np.load(SAVED / "answers.npz"))


def test_saved_model_prompts_and_adapts_as_recorded(expected_outputs):
    model = sf.load(SAVED / "model")
    log = SAVED / "log.npz"
    obs = expected_outputs["obs"]
    assert set(model.components) == {"critics", "ranges", "signature", "belief"}
    np.testing.assert_allclose(model.prompt(TASK).step(obs)[0], expected_outputs["prompted"], atol=2e-3)
    np.testing.assert_allclose(
        sf.adapt(model, log, TASK, method="belief").context, expected_outputs["context"], atol=2e-3
    )
    changes = sf.identify(model.world, log, knobs=["mass"]).changes
    assert {change.name: change.value for change in changes} == {"mass.lower": pytest.approx(0.9, rel=0.02)}


def test_saved_policies_act_as_recorded(expected_outputs):
    policy = sf.load_policy(SAVED / "policy")
    agent = sf.load_policy(SAVED / "agent")
    assert (policy.task, policy.evidence["method"]) == (TASK, "found")
    np.testing.assert_allclose(
        policy.step(expected_outputs["obs"])[0], expected_outputs["adapted"], atol=1e-5
    )
    np.testing.assert_allclose(
        agent.graph(expected_outputs["cart"])[1], expected_outputs["scores"], atol=1e-5
    )


def test_saved_policy_with_commands_acts_as_recorded():
    directory = SAVED.with_name("format-2")
    policy = sf.load_policy(directory / "policy")
    assert list(policy.commands.items()) == [("x", (0.2, 0.4)), ("z", (0.7, 0.9))]
    with np.load(directory / "answers.npz") as expected:
        actions, _ = policy.step(expected["obs"], command=expected["command"])
        np.testing.assert_allclose(actions, expected["action"], atol=1e-5)


@pytest.mark.parametrize("name", format_fixtures.CHECKPOINTS)
def test_resumed_checkpoint_matches_released_training(name, tmp_path, monkeypatch):
    """Rounding moves the outputs by 2e-6 of their scale, and zeroing a critic's Adam mean by over 2e-4."""
    # The signature is trained after the last checkpoint, and does not affect the outputs.
    monkeypatch.setattr(
        "surefoot.training.pretraining.off_policy_runner.train_signature", lambda *_: ({}, 0.0)
    )
    monkeypatch.setattr("surefoot.training.pretraining.feature_objective.NUM_FIT_SAMPLES", NUM_FIT_SAMPLES)
    outputs = format_fixtures.resume_checkpoint(name, SAVED / "checkpoints", tmp_path)
    with np.load(SAVED / "checkpoints" / "resumed_outputs.npz") as expected:
        for key, actual in outputs.items():
            reference = expected[f"{name}/{key}"]
            np.testing.assert_allclose(
                actual, reference, rtol=0, atol=5e-5 * np.abs(reference).max(), err_msg=key
            )


@pytest.mark.parametrize("command", format_fixtures.COMMANDS)
def test_json_output_keeps_released_keys_and_types(command, tmp_path):
    output = format_fixtures.run_json_command(command, tmp_path)
    assert not format_fixtures.find_missing_key_paths(command, output)
