"""The worlds of the Belief-FB paper: mazes, AntWind and OGBench's Scene."""

import gymnasium
import numpy as np
import pytest
from scipy import ndimage

import surefoot as sf
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_rollout
from surefoot.logs.preprocessing import bind_logs
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.worlds.tasks import resolve_reward
from surefoot.worlds.variants.ant_wind import WIND_ANGLES

MAZE_NAMES = ["doors", "four-rooms", "point-mass"]


@pytest.mark.parametrize("name", MAZE_NAMES)
def test_held_out_layouts_are_unseen_and_goals_are_reachable(name):
    world = sf.make_world(name)
    layouts = [type(world).generate_walls(variant) for variant in range(world.held_out_variants.stop)]
    training_layouts = {walls.tobytes() for walls in layouts[:30]}
    assert training_layouts.isdisjoint(walls.tobytes() for walls in layouts[30:])
    for walls in layouts:
        assert ndimage.label(~walls)[1] == 1
        assert not any(walls[cell] for cell in [(1, 1), *world.goal_cells])


@pytest.mark.parametrize("name", MAZE_NAMES)
def test_scripted_data_covers_exactly_the_free_cells_and_round_trips(name, tmp_path):
    world = sf.make_world(name).vary(variant=33)
    episodes = sf.collect(world, 8000)
    positions = world.compute_signals(episodes.states, episodes.actions).stack(world.position_signals)
    visited_cells = np.unique(np.rint(positions).astype(int), axis=0)
    np.testing.assert_array_equal(visited_cells, np.argwhere(~type(world).generate_walls(33)))

    episodes.save(tmp_path / "log.npz")
    loaded_episodes = bind_logs(tmp_path / "log.npz", world)
    np.testing.assert_allclose(loaded_episodes.observations, episodes.observations, atol=1e-6)
    np.testing.assert_allclose(loaded_episodes.actions, episodes.actions)
    assert not loaded_episodes.notes


def test_grid_action_moves_one_cell_unless_blocked():
    world = sf.make_world("four-rooms")
    env = world.create_env(4)
    env.reset(world.sample_initial_states(np.random.default_rng(0), 4))
    positions = Signals(world.signal_columns, env.step(np.eye(4)).signals).stack(world.position_signals)
    expected = {"up": [1, 1], "down": [2, 1], "left": [1, 1], "right": [1, 2]}
    assert dict(zip(world.actions, positions.tolist(), strict=True)) == expected


def test_ant_wind_matches_gymnasium_ant_with_wind():
    assert len(set(WIND_ANGLES)) == 20
    world = sf.make_world("ant-wind").vary(variant=17)
    rng = np.random.default_rng(0)
    initial_states = world.sample_initial_states(rng, 1)
    rollout = collect_rollout(world, CorrelatedRandomPolicy(world, rng), initial_states, 15)
    episodes = rollout.to_episodes()
    rewards = rollout.compute_rewards(resolve_reward("forward", world))[:, 0]

    env = gymnasium.make("Ant-v5", include_cfrc_ext_in_observation=False, contact_cost_weight=0).unwrapped
    env.reset()
    angle = np.radians(WIND_ANGLES[17])
    env.model.opt.viscosity = 0.05
    env.model.opt.wind = [4 * np.cos(angle), 4 * np.sin(angle), 0]
    env.set_state(initial_states[0, :15], initial_states[0, 15:])
    steps = [env.step(action)[:2] for action in episodes.actions[:-1]]
    expected_observations, expected_rewards = zip(*steps, strict=True)
    np.testing.assert_allclose(episodes.observations[1:], expected_observations, atol=1e-3)
    # Gymnasium rewards the mean speed over a step, and AntWind the speed at its end.
    assert rewards.mean() == pytest.approx(np.mean(expected_rewards), abs=0.15)


@pytest.fixture(scope="module")
def scene():
    pytest.importorskip("ogbench")
    return sf.make_world("scene")


def test_scene_script_is_deterministic_and_depends_on_friction(scene):
    seeds = scene.sample_initial_states(np.random.default_rng(0), 1) + 2

    def collect_signals(variant):
        world = scene.vary(variant=variant).with_scripted_policy(np.random.default_rng(0))
        return collect_rollout(
            world, CorrelatedRandomPolicy(scene, np.random.default_rng(0)), seeds, 90
        ).signals

    signals = collect_signals(variant=0)
    np.testing.assert_array_equal(signals, collect_signals(variant=0))
    assert np.abs(signals - collect_signals(variant=7)).max() > 0.01


def test_scene_signals_match_ogbench_info(scene):
    env = scene.create_env(1)
    seeds = scene.sample_initial_states(np.random.default_rng(0), 1, explore=True)
    signals = Signals(scene.signal_columns, env.reset(seeds).signals[0])
    info = env.envs[0].unwrapped.compute_ob_info()
    expected = [
        *info["privileged/block_0_pos"],
        -info["privileged/drawer_pos"][0],
        info["privileged/window_pos"][0],
    ]
    names = ["cube.x", "cube.y", "cube.z", "drawer", "window"]
    np.testing.assert_allclose(signals.stack(names), expected, atol=1e-5)
    assert signals["drawer_locked"] == 1 - info["privileged/button_0_state"]
    assert signals["window_locked"] == 1 - info["privileged/button_1_state"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"variant": 49}, "0 to 48"), ({"variant": "1.5x"}, "an integer"), ({"gravity": 3}, "variant")],
)
def test_invalid_variant_raises(changes, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.make_world("doors").vary(changes)
