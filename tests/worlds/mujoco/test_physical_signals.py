import mujoco
import numpy as np
import pytest

import surefoot as sf
from surefoot.common.signals import Signals
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import resolve_reward


def make_actions(world, num_steps):
    """Return sinusoidal actions (num_steps, action_dim), twice as large as the action bounds."""
    phases = 0.2 * np.arange(num_steps)[:, None] + 2 * np.arange(len(world.actions))
    return world.denormalize_actions(2 * np.sin(phases))


@pytest.mark.parametrize("changes", [{}, {"strength": 0.5, "delay": 0.01}])
def test_physical_signals_match_stock_mujoco(make_legged_world, changes):
    world = make_legged_world().vary(changes).with_physical_signals()
    model = world.build_spec().compile()
    data = mujoco.MjData(model)
    data.qpos[:] = world.home_qpos
    env = world.create_env(1)
    env.reset(np.append(data.qpos, data.qvel)[None])
    spheres = np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_SPHERE)
    feet = {
        "fl_foot": spheres[:1],
        "fr_foot": spheres[1:2],
        "hind_left": spheres[2:4],
        "hr_foot": spheres[4:],
    }
    actuators = ["fl", "fr", "hl", "hr"]
    contact_patterns = set()
    for action in make_actions(world, 60) * 1.5:
        signals = Signals(world.signal_columns, env.step(action[None]).signals[0])
        data.ctrl[:] = action
        torques = np.zeros((world.substeps, model.nu))
        work = np.zeros((world.substeps, model.nu))
        for substep in range(world.substeps):
            previous_angles = data.qpos[7:].copy()
            mujoco.mj_step(model, data)
            torques[substep] = data.qfrc_actuator[6:]
            work[substep] = torques[substep] * (data.qpos[7:] - previous_angles)
        expected = {
            "torque": torques.mean(axis=0),
            "peak_torque": np.abs(torques).max(axis=0),
            "power": work.sum(axis=0) / world.period,
        }
        for suffix, values in expected.items():
            actual = signals.stack([f"{name}.{suffix}" for name in actuators])
            np.testing.assert_allclose(actual, values, atol=1e-3)
        assert signals["power"] == pytest.approx(np.abs(work).sum() / world.period, abs=1e-3)
        mujoco.mj_fwdPosition(model, data)
        touching_geoms = [geom for floor, geom in data.contact.geom if floor == 0]
        foot_contacts = [np.isin(geoms, touching_geoms).any() for geoms in feet.values()]
        assert signals.stack([f"{name}.contact" for name in feet]).tolist() == foot_contacts
        assert signals["non_foot_contacts"] == np.isin(touching_geoms, spheres, invert=True).sum()
        contact_patterns.add((*foot_contacts, signals["non_foot_contacts"] > 0))
    assert (np.ptp(np.array([*contact_patterns], dtype=int), axis=0) == 1).all()


def test_motor_torque_includes_gear():
    world = sf.make_world("walker").with_physical_signals()
    signals = world.compute_signals(
        world.sample_initial_states(np.random.default_rng(0), 1), np.full((1, 6), 0.5)
    )
    assert (signals["right_hip.torque"], signals["right_ankle.torque"]) == (50, 10)


@pytest.mark.parametrize(
    ("name", "expected_feet"),
    [
        ("walker", ["right_foot", "left_foot"]),
        ("cheetah", ["bfoot", "ffoot"]),
        ("quadruped", ["toe_front_left", "toe_front_right", "toe_back_right", "toe_back_left"]),
        ("point-maze", []),
    ],
)
def test_physical_signals_change_neither_physics_nor_saved_world(name, expected_feet):
    world = sf.make_world(name)
    measured_world = world.with_physical_signals()
    assert list(world.feet) == expected_feet
    assert "power" not in world.signal_columns
    assert measured_world.serialize()[0] == world.serialize()[0]
    assert "feet" not in world.serialize()[0]["robot"]
    initial_states = world.sample_initial_states(np.random.default_rng(0), 3, explore=True)
    env = world.create_env(3)
    measured_env = measured_world.create_env(3)
    result_pairs = [(env.reset(initial_states), measured_env.reset(initial_states))]
    result_pairs += [(env.step(action), measured_env.step(action)) for action in make_actions(world, 30)]
    for result, measured_result in result_pairs:
        np.testing.assert_array_equal(measured_result.states, result.states)
        np.testing.assert_array_equal(measured_result.signals[:, : len(world.signal_columns)], result.signals)


def test_only_rewards_that_read_physical_signals_enable_them(make_legged_world):
    world = make_legged_world("[tasks]\nefficient = 'speed_x - 0.1 * power'")
    for task in ["speed_x", lambda signals: signals.fl.pos]:
        assert enable_reward_signals(world, resolve_reward(task, world)) is world
    for task in ["efficient", "fl_foot.contact", lambda signals: signals.fl.torque]:
        assert "power" in enable_reward_signals(world, resolve_reward(task, world)).signal_columns


def test_task_named_power_keeps_its_meaning(make_legged_world):
    world = make_legged_world("[tasks]\npower = 'height'").with_physical_signals()
    assert "power" not in world.signal_columns and "_power" in world.signal_columns


def test_feet_key_selects_geoms_or_bodies(make_legged_world):
    world = make_legged_world("feet = ['f*_foot', 'hind_right']")
    assert {name: len(geoms) for name, geoms in world.feet.items()} == {
        "fl_foot": 1,
        "fr_foot": 1,
        "hind_right": 2,
    }
    assert world.serialize()[0]["robot"]["feet"] == ("f*_foot", "hind_right")
    with pytest.raises(sf.SurefootError, match=r"feet.*floor"):
        make_legged_world("feet = ['floor']")


def test_prompt_accepts_reward_on_physical_signals(walker_model):
    policy = walker_model.prompt("stand * (1 - left_foot.contact)")
    assert policy.world is walker_model.world
    assert policy.latent @ walker_model.prompt("stand").latent < 0.99 * policy.latent @ policy.latent
