import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.worlds.tasks import resolve_reward


def test_relabeled_episodes_match_rollout_rewards(walker_model):
    world = walker_model.world
    policy = walker_model.prompt("walk")
    reward = resolve_reward("walk - 0.3 * right_hip.ctrl", world)
    rollout = collect_rollout(world, policy, world.sample_initial_states(np.random.default_rng(0), 3), 40)
    episodes = rollout.to_episodes()
    indices = episodes.transition_indices
    actions = episodes.actions[indices]
    relabeled = reward(world.compute_signals(episodes.states[indices + 1], actions))
    np.testing.assert_allclose(relabeled, rollout.compute_rewards(reward).T.ravel(), atol=1e-6)
    np.testing.assert_allclose(policy.step(episodes.observations[indices])[0], actions, atol=1e-4)


@pytest.mark.parametrize(("steps", "expected_lengths"), [(7, [7]), (1000, [1000]), (2300, [1000, 1000, 300])])
def test_record_returns_exact_step_count(arm, steps, expected_lengths):
    episodes = sf.record(arm, CorrelatedRandomPolicy(arm, np.random.default_rng(0)), steps)
    assert (np.diff(np.flatnonzero(episodes.terminals), prepend=-1) - 1).tolist() == expected_lengths
    assert not episodes.absorbing.any()


def test_record_with_policy_of_other_robot_raises(walker_model, arm):
    with pytest.raises(sf.SurefootError, match="is for walker"):
        sf.record(arm, walker_model.prompt("walk"), 10)


def test_record_with_other_control_period_raises(walker_model):
    world = walker_model.world
    slow_world = sf.Simulator(world.source, world.robot.model_copy(update={"period": 0.1}))
    with pytest.raises(sf.SurefootError, match=r"acts every 0\.025 s"):
        sf.record(slow_world, walker_model.prompt("walk"), 10)
