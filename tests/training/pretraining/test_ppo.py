"""On-policy pretraining for hardware."""

from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.policies.foundation.task_prior import normalize_signals
from surefoot.training.pretraining.ppo import PpoPretrainer

TINY_SETTINGS = sf.PretrainSettings(
    features=sf.HilpSettings(updates=20),
    belief=sf.BeliefSettings(window=10, updates=2),
    ppo=sf.PpoSettings(hidden=(16, 16), envs=8, rollouts=1),
    sample=256,
)


def test_default_method_learns_to_reach(arm_file, tmp_path):
    settings = replace(
        TINY_SETTINGS, features=sf.HilpSettings(updates=400), ppo=sf.PpoSettings((64, 64), 64, 6), sample=1024
    )
    model = sf.pretrain(arm_file, tmp_path, steps=2000, settings=settings, progress=False)
    assert model.training["method"] == "ppo"
    metrics = sf.evaluate(model.world, "reach", model.prompt("reach"), episodes=4).metrics["policy"]
    for command, signal in (("x", "hand.x"), ("z", "hand.z")):
        # Holding still at the center of a range has a mean error of a quarter of it.
        assert metrics["tracking_error"][command]["mean"] < 0.15 * np.ptp(model.world.ranges[signal])
    assert metrics["action_rate"]["max"] <= 3 * model.world.period


def test_off_policy_setting_selects_off_policy_default(arm_file, tiny_settings, tmp_path):
    model = sf.pretrain(arm_file, tmp_path, steps=2, settings=tiny_settings, progress=False)
    assert model.training["method"] == "belief-hilp"


def test_restored_trainer_continues_exactly():
    world = sf.make_world("go2")
    original = PpoPretrainer(world, TINY_SETTINGS, seed=0)
    original.learn_features()
    original.run_iteration(0.0)
    restored = PpoPretrainer(world, TINY_SETTINGS, seed=0)
    restored.load_arrays({name: array.copy() for name, array in original.to_arrays().items()})
    assert restored.run_iteration(0.5) == original.run_iteration(0.5)
    for name, expected in original.to_arrays().items():
        np.testing.assert_array_equal(restored.to_arrays()[name], expected)


def test_run_resumes_without_repeating_its_method(arm_file, tmp_path):
    first = sf.pretrain(arm_file, tmp_path, steps=1, settings=TINY_SETTINGS, progress=False)
    resumed = sf.pretrain(
        arm_file, tmp_path, steps=first.training["updates"] + 1, resume=True, progress=False
    )
    assert resumed.training["updates"] == 2 * first.training["updates"]


@pytest.mark.parametrize(
    ("world", "message"), [("walker", "position servo"), ("doors", "needs an MJCF world")]
)
def test_unsupported_world_is_rejected(world, message, tmp_path):
    with pytest.raises(sf.SurefootError, match=message):
        sf.pretrain(world, tmp_path, method="ppo", steps=1, progress=False)


def test_prompt_recovers_setpoints_and_keeps_defaults():
    model = sf.load("go2")
    policy = model.prompt("near(height, 0.24, 0.04) * near(speed_x, 0.8, 0.5)")
    expected = normalize_signals(model.world, np.array([0.24, 0, 0, 0.8, 0, 0]))
    np.testing.assert_allclose(model.stages.latent.step(policy.latent), expected, atol=0.04)
