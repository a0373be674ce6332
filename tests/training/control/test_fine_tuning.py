import itertools

import numpy as np
import pytest
import torch

import surefoot as sf
from surefoot.training.control.actor_fine_tuning import ActorFineTuner
from surefoot.training.control.learner import LearningRates, PpoLearner
from surefoot.training.control.recipes import MULTIPED_RECIPE
from surefoot.worlds.tasks import resolve_reward


def test_fine_tuner_starts_from_the_policy_and_updates_a_copy():
    model = sf.load("so101")
    world = model.world
    policy = model.prompt("reach")
    tuner = ActorFineTuner(model, policy, resolve_reward("reach", world), world, world.dynamics[None], seed=0)
    inputs = np.random.default_rng(0).normal(0, 0.3, (8, policy.actor.input_dim))
    expected = policy.actor(inputs)
    np.testing.assert_allclose(tuner.get_policy().actor(inputs), expected, atol=1e-5)

    assert len(list(itertools.islice(tuner.train_for_seconds(1000), 2))) == 2
    assert 1e-4 < np.abs(tuner.get_policy().actor(inputs) - expected).mean() < 0.5
    np.testing.assert_array_equal(policy.actor(inputs), expected)


@pytest.mark.parametrize(
    ("changes", "task", "is_symmetric"),
    [
        ({"mass.base": 12}, "joystick", True),
        ({"strength.FL_calf": 0.5}, "joystick", False),
        ({}, "near(FL_calf_joint.pos, -2, 1) * near(height, 0.3, 0.1)", False),
    ],
)
def test_actor_stays_symmetric_only_for_a_symmetric_problem(changes, task, is_symmetric):
    model = sf.load("go2")
    world = model.world.vary(changes)
    policy = model.prompt(task)
    tuner = ActorFineTuner(model, policy, resolve_reward(task, world), world, world.dynamics[None], seed=0)
    inputs = np.random.default_rng(0).normal(0, 0.3, (8, policy.actor.input_dim))
    np.testing.assert_allclose(tuner.get_policy().actor(inputs), policy.actor(inputs), atol=1e-3)

    for _ in range(MULTIPED_RECIPE.actor_schedule.critic_warmup_rollouts + 1):
        tuner.run_ppo_iteration(0)
    hidden_weight, _ = tuner.get_policy().actor.layers[1]
    half = len(hidden_weight) // 2
    assert np.array_equal(hidden_weight[:half, :half], hidden_weight[half:, half:]) == is_symmetric


class FallingEnv:
    """Every episode ends at its first step, with no reward."""

    actor_inputs = critic_inputs = np.ones((16, 1), np.float32)

    def apply_events(self, num_steps):
        pass

    def step(self, actions):
        return np.zeros(16), np.ones(16, dtype=bool)


def test_value_before_a_certain_fall_is_the_penalty():
    learner = PpoLearner([1, 8, 1], [1, 8, 1], torch.Generator().manual_seed(0))
    rng = np.random.default_rng(0)
    for _ in range(10):
        learner.collect_rollout_and_update(FallingEnv(), 0.1, LearningRates(0, 0.02), rng, fall_penalty=1.5)
    assert learner.critic(torch.ones(1, 1)).item() == pytest.approx(-1.5, abs=0.05)
