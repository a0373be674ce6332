"""Kitchen, against the environment of Gymnasium-Robotics and D4RL's file layout."""

import h5py
import numpy as np
import pytest
from gymnasium_robotics.envs.franka_kitchen import franka_env, kitchen_env

import surefoot as sf
from surefoot.logs.preprocessing import bind_logs
from surefoot.worlds.factory import deserialize_world
from surefoot.worlds.tasks import resolve_reward


@pytest.fixture(scope="module")
def kitchen_world():
    return sf.make_world("kitchen")


def step_from(kitchen_world, state, actions):
    env = kitchen_world.create_env(1)
    env.reset(state[None])
    return [env.step(action[None]) for action in actions][-1].states[0]


def test_trajectory_matches_gymnasium_robotics(kitchen_world, monkeypatch):
    # Its reader of joint types fails in current MuJoCo.
    monkeypatch.setattr(
        franka_env, "robot_get_obs", lambda _, data, __: (data.qpos[:9].copy(), data.qvel[:9].copy())
    )
    reference = kitchen_env.KitchenEnv(robot_noise_ratio=0)
    reference.reset(seed=0)
    initial_state = reference.data.qpos.copy()
    np.testing.assert_allclose(
        kitchen_world.sample_initial_states(np.random.default_rng(0), 1)[0], initial_state, atol=0.02
    )
    actions = np.random.default_rng(0).uniform(-1, 1, (2, 9)).repeat(4, axis=0)
    for action in actions:
        reference.step(action)
    assert np.abs(reference.data.qpos - initial_state).max() > 0.1
    np.testing.assert_allclose(
        step_from(kitchen_world, initial_state, actions), reference.data.qpos, atol=2e-3
    )


@pytest.mark.parametrize("subtask", kitchen_env.OBS_ELEMENT_GOALS)
def test_subtask_is_complete_within_tolerance_of_reference_goal(kitchen_world, subtask):
    indices = kitchen_env.OBS_ELEMENT_INDICES[subtask]
    states = np.zeros((2, 30))
    offsets = np.array([[0.99], [1.01]]) * kitchen_env.BONUS_THRESH / len(indices) ** 0.5
    states[:, indices] = kitchen_env.OBS_ELEMENT_GOALS[subtask] + offsets
    reward = resolve_reward(subtask.replace(" ", "_"), kitchen_world)
    assert reward(kitchen_world.compute_signals(states, np.zeros((2, 9)))).tolist() == [1, 0]


def test_changed_gravity_survives_serialization(kitchen_world):
    heavy_world = deserialize_world(*kitchen_world.vary(gravity=24).serialize())
    state = kitchen_world.sample_initial_states(np.random.default_rng(0), 1)[0]
    nominal_sag, heavy_sag = (
        np.abs(step_from(variant, state, np.zeros((3, 9))) - state)[:7].max()
        for variant in (kitchen_world, heavy_world)
    )
    assert heavy_sag > 1.5 * nominal_sag


def test_d4rl_file_loses_its_goal_columns_and_terminations(kitchen_world, tmp_path):
    observations = np.random.default_rng(0).random((20, 60), np.float32)
    with h5py.File(tmp_path / "kitchen.hdf5", "w") as file:
        file["observations"] = observations
        file["actions"] = np.zeros((20, 9))
        file["terminals"] = np.arange(20) % 10 == 9
    episodes = bind_logs(tmp_path / "kitchen.hdf5", kitchen_world)
    np.testing.assert_array_equal(episodes.observations, observations[:, :30])
    assert (episodes.terminals.sum(), episodes.absorbing.sum()) == (2, 0)
