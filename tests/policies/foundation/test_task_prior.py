from types import SimpleNamespace

import numpy as np
import pytest

from surefoot.policies.foundation import task_prior


@pytest.mark.parametrize("velocity_index", [2, 3])
def test_prior_is_symmetric_in_velocity(walker_model, velocity_index):
    signals = np.tile([0.7, 1.0, 0.0, 0.0], (6, 1))
    signals[:, velocity_index] = [0.1, 0.3, 0.8, -0.1, -0.3, -0.8]
    tasks = task_prior.sample_tasks(walker_model.world, np.random.default_rng(0), 60_000)
    mean_rewards = tasks.compute_rewards(signals).mean(axis=0)
    np.testing.assert_allclose(mean_rewards[:3], mean_rewards[3:], atol=0.006)


def test_reaching_tasks_use_at_most_three_signals():
    world = SimpleNamespace(ranges=dict.fromkeys("abcdefgh", (-1, 1)), posture={})
    tasks = task_prior.sample_tasks(world, np.random.default_rng(0), 2000)
    num_active_signals = (tasks.floor < 1).sum(axis=1)
    assert set(num_active_signals) == {1, 2, 3}
    assert (num_active_signals == 3).mean() > task_prior.POINT_GOAL_FRACTION
