"""Gymnasium environments as worlds."""

import json
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.common.errors import SurefootError
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.worlds.factory import deserialize_world, make_world
from surefoot.worlds.tasks import resolve_reward


class SliderEnv(gymnasium.Env):
    """Terminates at a position over 1, truncates at 5 steps, and asserts that no step follows either."""

    action_space = Box(np.float32([[-1]]), np.float32([[2]]))
    observation_space = Dict(gear=Discrete(2), position=Box(-np.inf, np.inf, (1,), np.float64))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.1, 0.1)
        self.step_count = 0
        self.is_done = False
        return self.get_observation(), {}

    def step(self, action):
        assert not self.is_done
        assert self.action_space.contains(action) or np.isnan(action).any()
        self.position += float(action[0, 0])
        self.step_count += 1
        terminated = self.position > 1
        truncated = self.step_count == 5
        self.is_done = terminated or truncated
        return self.get_observation(), -self.position, terminated, truncated, {}

    def get_observation(self):
        return {"gear": 0, "position": np.array([self.position])}


def round_trip_world(world, **record_changes):
    record, arrays = world.serialize()
    return deserialize_world(json.loads(json.dumps(record, allow_nan=False)) | record_changes, arrays)


def test_registered_id_matches_gymnasium():
    world = make_world("Pendulum-v1")
    assert (world.period, world.episode_steps) == (0.05, 200)
    assert world.state_layout == {"observation": 3, "reward": 1}
    assert world.ranges == {"obs[0]": (-1, 1), "obs[1]": (-1, 1), "obs[2]": (-8, 8)}
    assert "reward" not in world.critic_observation

    seeds = world.sample_initial_states(np.random.default_rng(0), 2)
    policy = CorrelatedRandomPolicy(world, np.random.default_rng(0))
    rollout = collect_rollout(round_trip_world(world), policy, seeds, 10)
    episodes = rollout.to_episodes()
    reference_env = gymnasium.make("Pendulum-v1")
    assert_array_equal(episodes.states[11], [*reference_env.reset(seed=int(seeds[1, 0]))[0], 0])
    steps = [reference_env.step(action)[:2] for action in episodes.actions[11:21]]
    expected_observations, expected_rewards = zip(*steps, strict=True)
    assert_array_equal(episodes.observations[12:], expected_observations)
    assert_allclose(
        rollout.compute_rewards(resolve_reward("reward", world))[:, 1], expected_rewards, rtol=1e-6
    )
    signals = world.compute_signals(episodes.states[1:11], episodes.actions[:10])
    assert_array_equal(signals.values, rollout.signals[1:, 0])


def test_task_ranges_of_half_cheetah_include_forward_speed():
    world = make_world("HalfCheetah-v5")
    assert len(world.ranges) == 8
    assert "obs[8]" in world.ranges


@pytest.mark.parametrize("env_or_factory", [SliderEnv, SliderEnv()], ids=["factory", "instance"])
def test_done_envs_are_not_stepped_and_keep_distinct_flags(env_or_factory):
    world = make_world(env_or_factory)
    assert world.observation == ("obs[0]", "obs[1]", "obs[2]")
    assert world.actions == ("action[0]",)
    assert [*world.ranges] == ["obs[2]"]
    env = world.create_env(3)
    env.reset(np.arange(3))
    for _ in range(7):
        result = env.step(np.array([[5.0], [0.0], [np.nan]]))
    assert_array_equal([result.terminated, result.truncated, result.diverged], np.eye(3))
    assert not env.reset(np.arange(3)).terminated.any()


def test_pool_reuses_envs_but_never_shares_them():
    created_envs = []
    world = make_world(lambda: created_envs.append(SliderEnv()) or created_envs[-1])
    for _ in range(3):
        world.create_env(4).reset(np.arange(4))
    assert len(created_envs) == 4
    _live_vector_envs = [world.create_env(4), world.create_env(4)]
    assert len(created_envs) == 8


def test_deserialized_world_needs_custom_env_only_to_step():
    world = make_world(SliderEnv)
    restored_world = round_trip_world(world)
    assert restored_world.summary() == world.summary()
    signals = restored_world.compute_signals(np.full((2, 4), np.nan), np.ones((2, 1)))
    assert signals["action[0]"].tolist() == [1, 1]
    with pytest.raises(SurefootError, match="SliderEnv is not saved with its model"):
        restored_world.create_env(1)


def test_deserialization_does_not_import_module_named_in_record(tmp_path, monkeypatch):
    (tmp_path / "my_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', gymnasium.spec('Pendulum-v1').entry_point)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SurefootError, match="import the package"):
        round_trip_world(make_world(SliderEnv), id="my_envs:Mine-v0").create_env(1)
    assert "my_envs" not in sys.modules
    assert make_world("my_envs:Mine-v0").serialize()[0]["id"] == "Mine-v0"
    del gymnasium.registry["Mine-v0"], sys.modules["my_envs"]


def test_unsupported_env_or_operation_raises():
    uncopyable_env = SliderEnv()
    uncopyable_env.lock = threading.Lock()
    unbounded_env = SliderEnv()
    unbounded_env.action_space = Box(-np.inf, np.inf, (1, 1))
    shared_env = SliderEnv()
    for operation, message in [
        (lambda: make_world(unbounded_env), "finite"),
        (lambda: make_world(uncopyable_env), "pass a function"),
        (lambda: make_world(lambda: None), "returned NoneType"),
        (lambda: make_world(lambda: shared_env).create_env(2), "same environment twice"),
        (lambda: make_world(SliderEnv).vary(gravity=3), "needs an MJCF world"),
        (lambda: round_trip_world(make_world(SliderEnv), id="Pendulum-v1").create_env(1), "other spaces"),
    ]:
        with pytest.raises(SurefootError, match=message):
            operation()


def test_copies_of_an_instance_keep_its_modified_attributes():
    reference_env = gymnasium.make("InvertedPendulum-v5")
    reference_env.unwrapped.model.opt.gravity[2] = -30
    env = make_world(reference_env).create_env(2)
    actions = np.full((2, 1), 0.5, np.float32)
    env.reset(np.arange(2))
    reference_env.reset(seed=1)
    for _ in range(3):
        assert_array_equal(env.step(actions).states[1, :-1], reference_env.step(actions[1])[0])


def test_episode_length_comes_from_time_limit_wrapper_without_spec():
    assert make_world(wrappers.TimeLimit(SliderEnv(), 5000)).episode_steps == 5000


def test_integer_actions_are_rounded_and_nan_reward_is_divergence():
    class IntegerActionEnv(SliderEnv):
        action_space = Box(-1, 1, (1, 1), np.int64)

    wrapped_env = wrappers.TransformReward(
        IntegerActionEnv(), lambda reward: np.nan if reward > 0.5 else reward
    )
    env = make_world(wrapped_env).create_env(2)
    initial_position = env.reset(np.arange(2)).states[0, 2]
    result = env.step(np.array([[0.9], [-0.9]]))
    assert result.states[0, 2] == initial_position + 1
    assert result.diverged.tolist() == [False, True]


def test_old_gym_step_api_raises():
    class OldGymEnv(SliderEnv):
        def step(self, action):
            return super().step(action)[:4]

    with pytest.raises(SurefootError, match=r"step must return \(observation, reward, terminated"):
        make_world(OldGymEnv)


def test_normalize_observation_wrapper_must_be_frozen():
    env = wrappers.NormalizeObservation(wrappers.FlattenObservation(SliderEnv()))
    with pytest.raises(SurefootError, match="update_running_mean"):
        make_world(env)
    env.update_running_mean = False
    assert len(make_world(env).observation) == 3
