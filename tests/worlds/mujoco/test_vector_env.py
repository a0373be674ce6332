"""Masked resets, pushes and IMU signals."""

import mujoco
import numpy as np
import pytest

import surefoot as sf
from surefoot.common.signals import Signals
from surefoot.logs.preprocessing import bind_logs
from surefoot.worlds.factory import BUILTIN_ROBOT_FILES
from surefoot.worlds.mujoco.sensors import IMU_UNITS


@pytest.fixture(scope="module")
def go2():
    return sf.make_world("go2")


def test_masked_reset_equals_full_reset_and_leaves_other_envs_unchanged(go2):
    world = go2.vary(delay=0.03).with_physical_signals()
    rng = np.random.default_rng(0)
    first_states, second_states = np.split(world.sample_initial_states(rng, 6, explore=True), 2)
    actions = world.denormalize_actions(rng.uniform(-0.5, 0.5, (3, 12)))
    mask = np.array([True, False, True])
    env, uninterrupted_env, fresh_env = (world.create_env(3, 1) for _ in range(3))
    env.reset(first_states)
    uninterrupted_env.reset(first_states)
    env.batch.bind("qvel")[0] = 1e12
    assert env.step(actions).diverged.tolist() == [True, False, False]

    results = [
        env.reset_envs(mask, second_states[mask]),
        uninterrupted_env.step(actions),
        fresh_env.reset(second_states),
    ]
    for _ in range(3):
        for actual, uninterrupted, fresh in zip(*results, strict=True):
            np.testing.assert_array_equal(actual[~mask], uninterrupted[~mask])
            np.testing.assert_array_equal(actual[mask], fresh[mask])
        results = [each_env.step(actions) for each_env in (env, uninterrupted_env, fresh_env)]
    with pytest.raises(sf.SurefootError, match="one row for each true entry"):
        env.reset_envs(mask, second_states[:1])


def test_push_changes_velocity_in_world_frame(go2):
    states = np.tile(go2.sample_initial_states(np.random.default_rng(0), 1), (2, 1))
    states[:, 2:7] = [2, 0.8, 0, 0, 0.6]  # airborne, and yawed
    env = go2.create_env(2, 1)
    env.reset(states)
    env.push_base(np.array([[0, 0, 0], [0.5, -0.2, 0.1]]))
    velocities = env.step(env.compute_hold_actions()).states[:, 19:22]
    np.testing.assert_allclose(velocities[1] - velocities[0], [0.5, -0.2, 0.1], atol=1e-6)
    with pytest.raises(sf.SurefootError, match="free joint"):
        sf.make_world("so101").create_env(1).push_base(np.zeros((1, 3)))


def test_push_moves_planar_base_along_its_slides():
    world = sf.make_world("walker")
    state = np.concatenate([world.home_qpos, np.zeros(world.model.nv)])
    state[world.base.vertical_qpos_index] = 1  # airborne
    env = world.create_env(2, 1)
    env.reset(np.stack([state, state]))
    env.push_base(np.array([[0, 0, 0], [0.5, -0.2, 0.1]]))
    signals = Signals(world.signal_columns, env.step(env.compute_hold_actions()).signals)
    np.testing.assert_allclose(
        np.diff(signals.stack(["speed_x", "speed_z"]), axis=0), [[0.5, 0.1]], atol=1e-5
    )


@pytest.mark.parametrize("has_physical_signals", [False, True])
def test_paused_env_keeps_its_state_and_others_are_unaffected(go2, has_physical_signals):
    world = go2.with_physical_signals() if has_physical_signals else go2
    states = world.sample_initial_states(np.random.default_rng(0), 3)
    results = []
    for mask in ([False, False, False], [False, True, False]):
        env = world.create_env(3, 1)
        env.reset(states)
        env.pause_envs(np.array(mask))
        results.append(env.step(env.compute_hold_actions()))
    np.testing.assert_array_equal(results[1].states[1], states[1])
    np.testing.assert_array_equal(results[1].signals[::2], results[0].signals[::2])


def test_imu_gravity_of_robot_standing_uphill_points_backward(go2):
    state = np.concatenate([go2.home_qpos, np.zeros(go2.model.nv)])
    world = go2.with_dynamics(np.stack([go2.dynamics, go2.vary(slope=30).dynamics]))
    signals = Signals(world.signal_columns, world.create_env(2, 1).reset(np.stack([state, state])).signals)
    gravity = signals.stack([f"imu.gravity_{axis}" for axis in "xyz"])
    np.testing.assert_allclose(gravity, [[0, 0, -1], [-0.5, 0, -(0.75**0.5)]], atol=1e-6)


@pytest.mark.parametrize("body_name", ["base", "FL_thigh"])
def test_imu_signals_match_mujoco_sensors_and_bind_from_onboard_log(tmp_path, body_name):
    spec = mujoco.MjSpec.from_file(str(BUILTIN_ROBOT_FILES["go2"].with_suffix(".xml")))
    spec.body(body_name).add_site(name="tilted", pos=[0.1, 0, 0], quat=[0.8, 0.2, -0.4, 0.4])
    for name, sensor_type in [("gyro", "GYRO"), ("quat", "FRAMEQUAT")]:
        sensor_type = getattr(mujoco.mjtSensor, f"mjSENS_{sensor_type}")
        spec.add_sensor(name=name, type=sensor_type, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="tilted")
    (tmp_path / "go2.xml").write_text(spec.to_xml())
    robot_file = tmp_path / "go2.toml"
    robot_file.write_text(BUILTIN_ROBOT_FILES["go2"].read_text().replace('imu = "imu"', 'imu = "tilted"'))
    world = sf.make_world(robot_file)
    env = world.create_env(1)
    env.reset(world.sample_initial_states(np.random.default_rng(0), 1))
    actions = world.denormalize_actions(0.2 * np.sin(0.2 * np.arange(40)[:, None] + np.arange(12)))
    signals = Signals(world.signal_columns, np.vstack([env.step(action[None]).signals for action in actions]))

    gyro = signals.stack([f"gyro[{index}]" for index in range(3)])
    quaternions = signals.stack([f"quat[{index}]" for index in range(4)])
    w, x, y, z = quaternions.T
    gravity = np.column_stack([2 * (w * y - x * z), -2 * (w * x + y * z), 2 * (x * x + y * y) - 1])
    np.testing.assert_allclose(signals.stack(list(IMU_UNITS)), np.hstack([gyro, gravity]), atol=1e-5)

    columns = {"time": world.period * np.arange(len(actions))}
    columns |= {name: signals[name] for name in world.observation if "gravity" not in name}
    columns |= {f"imu.quat_{axis}": values for axis, values in zip("wxyz", quaternions.T, strict=True)}
    columns |= dict(zip(world.actions, np.roll(actions, -1, axis=0).T, strict=True))
    log_path = tmp_path / "log.csv"
    np.savetxt(
        log_path, np.array([*columns.values()]).T, delimiter=",", header=",".join(columns), comments=""
    )
    episodes = bind_logs(log_path, world)
    np.testing.assert_allclose(episodes.observations, signals.stack(world.observation), atol=1e-4)
