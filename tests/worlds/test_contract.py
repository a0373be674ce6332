"""The contract that every built-in world satisfies."""

import numpy as np
import pytest

import surefoot as sf
from surefoot.common import storage
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.worlds.factory import BUILTIN_ROBOT_FILES, BUILTIN_WORLD_CLASSES, deserialize_world
from surefoot.worlds.tasks import resolve_reward


def collect_random_rollout(world, initial_states):
    return collect_rollout(world, CorrelatedRandomPolicy(world, np.random.default_rng(0)), initial_states, 6)


@pytest.mark.parametrize("name", [*BUILTIN_ROBOT_FILES, *BUILTIN_WORLD_CLASSES])
def test_world_is_reproducible_after_serialization_and_has_valid_signals(name):
    if name == "scene":
        pytest.importorskip("ogbench")
    world = sf.make_world(name)
    record, arrays = world.serialize()
    restored_world = deserialize_world(storage.round_trip_json(record), arrays)
    initial_states = world.sample_initial_states(np.random.default_rng(0), 2)
    rollout = collect_random_rollout(world, initial_states)

    np.testing.assert_array_equal(
        rollout.signals, collect_random_rollout(restored_world, initial_states).signals
    )
    assert not rollout.diverged.any()
    assert (rollout.states[-1] != rollout.states[0]).any()
    assert {*world.critic_observation, *world.actions, *world.ranges} <= set(world.signal_columns)
    assert world.critic_observation[: len(world.observation)] == world.observation
    assert world.tasks
    signals = Signals(world.signal_columns, rollout.signals)
    for task in world.tasks:
        reward = resolve_reward(task, world)
        assert np.isfinite(reward(signals.with_commands(reward.commands.center))).all()
