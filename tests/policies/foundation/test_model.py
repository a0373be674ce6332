from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.common import storage
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.foundation.task_inference import BackwardInference, GoalInference, RegressionInference
from surefoot.worlds.tasks import resolve_reward


def collect_steady_state_signals(model, task):
    """Return the signals of six episodes, without the first 150 steps, in which the robot stands up."""
    world = model.world
    initial_states = world.sample_initial_states(np.random.default_rng(0), 6)
    rollout = collect_rollout(world, model.prompt(task), initial_states, 300)
    return Signals(world.signal_columns, rollout.signals[150:])


def test_prompt_equivalent_tasks_give_equal_latents(walker_model):
    expected = walker_model.prompt("stand").latent
    for task in (
        walker_model.world.tasks["stand"],
        sf.Reward("1000 * stand - 7"),
        lambda s: (3 * 0.1 ** ((np.minimum(s.height - 1.2, 0) / 0.6) ** 2) + (1 + s.upright) / 2) / 4,
    ):
        np.testing.assert_allclose(walker_model.prompt(task).latent, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("task", "signal", "low", "high"),
    [
        ("walk", "speed_x", 1.0, 8.0),
        ("stand * clip(-speed_x, 0, 1)", "speed_x", -8.0, -1.0),
        ("stand * near(speed_x, 2, 1.5)", "speed_x", 1.6, 2.4),
        ("stand * near(speed_x, -1, 1.5)", "speed_x", -1.4, -0.6),
        (sf.Goal(height=0.85, upright=1), "height", 0.77, 0.93),
        (lambda s: s.speed_x * s.upright, "speed_x", 2.0, 10.0),
    ],
)
def test_bundled_walker_tracks_prompted_signal(walker_model, task, signal, low, high):
    signals = collect_steady_state_signals(walker_model, task)
    assert low < signals[signal].mean() < high
    assert signals["upright"].mean() > 0.7


def test_prompt_reports_held_out_fit(walker_model):
    good_policy = walker_model.prompt("walk")
    assert good_policy.evidence["fit"] > 0.9
    assert not good_policy.evidence["notes"]
    poor_policy = walker_model.prompt("sin(40 * right_ankle.vel)")
    assert poor_policy.evidence["fit"] < 0.1
    assert "may not follow it" in str(poor_policy)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("3", "is constant"),
        ("height > 50", "is constant"),
        (lambda s: s.height * np.nan, "not finite"),
        (lambda s: s.hieght, "did you mean 'height'"),
        (sf.Goal(heigth=1), "did you mean 'height'"),
        ("wlak", "did you mean 'walk'"),
        (3, "a task is"),
    ],
)
def test_prompt_invalid_task_raises(walker_model, task, message):
    with pytest.raises(sf.SurefootError, match=message):
        walker_model.prompt(task)


@pytest.mark.parametrize(("name", "min_return"), [("cheetah", 550), ("quadruped", 740), ("jaco", 140)])
def test_bundled_model_reaches_zero_shot_return(name, min_return):
    model = sf.load(name)
    world = model.world
    latents = np.stack([model.prompt(task).latent for task in world.tasks]).repeat(4, axis=0)
    initial_states = world.sample_initial_states(np.random.default_rng(0), len(latents))
    rollout = collect_rollout(world, model.policy(latents), initial_states, world.episode_steps)
    returns = [
        episodes.compute_rewards(resolve_reward(task, world)).sum(axis=0)
        for task, episodes in zip(world.tasks, rollout.split_envs(len(world.tasks)), strict=True)
    ]
    assert np.mean(returns) > min_return


@pytest.mark.parametrize(
    ("task_inference", "saved_key", "saves_states"),
    [
        (RegressionInference(), "state", False),
        (RegressionInference(uses_feature_differences=True), "difference", True),
        (BackwardInference(), "backward", False),
        (GoalInference(), "direction", True),
    ],
)
def test_task_inference_round_trips_through_saved_key(
    walker_model, task_inference, saved_key, saves_states, tmp_path
):
    replace(walker_model, task_inference=task_inference).save(tmp_path)
    with storage.open_artifact(tmp_path, "model") as (record, arrays):
        assert record["reward_features"] == saved_key
        assert ("sample/before" in arrays) == saves_states
    assert sf.load(tmp_path).task_inference == task_inference
