import numpy as np
import pytest
from scipy import stats

import surefoot as sf
from surefoot.evaluation.mean_estimate import MeanEstimate


def test_evaluate_is_paired_and_seeded(arm_model):
    world = arm_model.world
    policy = arm_model.prompt("hand.z")
    evaluation = sf.evaluate(world, "hand.z", a=policy, b=policy, episodes=4)
    assert evaluation.compute_gain("b") == (0, 0, 0)
    assert len(set(evaluation.returns["a"])) == 4
    assert sf.evaluate(world, "hand.z", policy, episodes=4)["policy"] == evaluation["a"]
    assert sf.evaluate(world, "hand.z", policy, episodes=4, seed=1)["policy"] != evaluation["a"]


def test_confidence_interval_matches_student_t():
    values = np.random.default_rng(0).normal(5, 2, 9)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(MeanEstimate.from_samples(values)[1:], expected)


def test_diverged_episodes_are_truncated_and_counted(walker_model):
    world = walker_model.world.vary(strength=1e9)
    evaluation = sf.evaluate(world, "stand", walker_model.prompt("run"), episodes=2)
    assert evaluation.diverged == {"policy": 2}
    assert evaluation["policy"].mean < 5
    assert "2 episodes diverged" in str(evaluation)


def test_divergence_does_not_avoid_negative_rewards(walker_model):
    world = walker_model.world.vary(strength=1e9)
    assert sf.evaluate(world, "stand - 2", walker_model.prompt("run"), episodes=2)["policy"].mean < -1000


def test_evaluate_model_instead_of_policy_raises(walker_model):
    with pytest.raises(sf.SurefootError, match="a Model is not a policy"):
        sf.evaluate(walker_model.world, "walk", walker_model)
