"""The defaults of a user's legged robot or servo arm."""

import itertools
import re

import mujoco
import numpy as np
import pytest
from scipy.spatial import KDTree

import surefoot as sf
from surefoot.common import storage
from surefoot.common.signals import Signals
from surefoot.logs.preprocessing.pipeline import bind_logs, iterate_logs, select_world_for_logs
from surefoot.worlds.factory import BUILTIN_ROBOT_FILES, deserialize_world, restore_saved_defaults
from surefoot.worlds.mujoco.sensors import IMU_UNITS
from surefoot.worlds.policy_interface import PolicyInterface
from surefoot.worlds.tasks import resolve_reward


@pytest.fixture(scope="module")
def motor_file(tmp_path_factory):
    """A quadruped with torque motors and no keyframe, whose `qpos0` violates the knees' ranges."""
    text = BUILTIN_ROBOT_FILES["go2"].with_suffix(".xml").read_text()
    path = tmp_path_factory.mktemp("motors") / "dog.xml"
    path.write_text(re.sub("<keyframe>.*</keyframe>", "", text, flags=re.DOTALL))
    return path


@pytest.fixture(scope="module")
def quadruped(motor_file):
    return sf.make_world(motor_file)


@pytest.fixture
def load_robot(tmp_path):
    def load_world(mjcf, settings):
        (tmp_path / "robot.toml").write_text(f"mjcf = '{mjcf}'\n{settings}")
        return sf.make_world(tmp_path / "robot.toml")

    return load_world


def hold_home_pose(world, seconds):
    """Return stock MuJoCo's data after the written world has held its home keyframe."""
    model = world.build_spec().compile()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
    return data


def test_motor_quadruped_stands_on_derived_gains_and_pose(quadruped):
    assert quadruped.is_hardware
    assert quadruped.action_unit == "rad"
    assert quadruped.observation == sf.make_world("go2").observation
    assert list(quadruped.feet) == ["FL", "FR", "RL", "RR"]
    np.testing.assert_allclose(quadruped.home_qpos[7:], [0, 0.9, -1.8] * 4, atol=0.1)  # Unitree's pose
    assert (np.abs(quadruped.model.actuator_gainprm[:, 0] - 35) < 15).all()
    data = hold_home_pose(quadruped, 2)
    assert 0.22 < data.qpos[2] < 0.31
    assert data.ncon == 4
    assert np.abs(data.qvel).max() < 0.1


def test_straight_biped_gets_bent_knees_level_soles_and_softer_servos(harness):
    world = harness.load_world("biped")
    hip, knee, ankle = world.home_qpos[7:10]
    assert 0.4 < knee < 0.8
    np.testing.assert_allclose([hip, ankle], -knee / 2, atol=0.01)
    assert world.model.actuator_gainprm[:, 0].max() <= 100
    assert hold_home_pose(world, 0.3).qpos[2] == pytest.approx(world.posture["height"], abs=0.02)
    assert world.commands["vx"] == (-0.9, 0.9)


def test_joystick_reward_is_the_tracking_score(quadruped):
    signals = Signals(
        {"speed_x": 0, "speed_y": 1, "spin_z": 2},
        np.array([[0.7, 0.4, 1.0]]),
        {"vx": 1.0, "vy": 0.0, "yaw_rate": 0.0},
    )
    for world in (quadruped, sf.make_world("go2")):
        assert resolve_reward("joystick", world)(signals) == pytest.approx((2 * np.exp(-1) + np.exp(-4)) / 3)


def test_derived_settings_survive_saving_and_like(quadruped, motor_file):
    record, arrays = quadruped.serialize()
    restored = deserialize_world(storage.round_trip_json(record), arrays)
    assert restored.summary() == quadruped.summary()
    assert restored.make_original_world().action_unit == "N m"
    inherited = sf.make_world(motor_file, like=restored)
    assert inherited.is_hardware
    np.testing.assert_array_equal(inherited.home_qpos, quadruped.home_qpos)
    np.testing.assert_array_equal(inherited.model.actuator_biasprm, quadruped.model.actuator_biasprm)


def test_hardware_false_restores_motors_and_is_inherited(quadruped, motor_file, load_robot):
    world = load_robot(motor_file, "hardware = false")
    record, arrays = world.serialize()
    assert not {"hardware", "gripper", "derivation"} & {*record, *record["robot"]}
    for plain_world in (world, deserialize_world(record, arrays), sf.make_world(motor_file, like=world)):
        assert (plain_world.is_hardware, plain_world.action_unit, plain_world.tasks) == (False, "N m", {})
        assert "height" in plain_world.observation
    assert restore_saved_defaults(quadruped, record).serialize()[0] == record
    assert restore_saved_defaults(quadruped, quadruped.serialize()[0]) is quadruped
    with pytest.raises(sf.SurefootError, match=r"are torques for only one .* like=policy\.world"):
        PolicyInterface(actions=world.actions, motor_actions=world.motor_actions).check_world(quadruped)


@pytest.mark.parametrize("max_torque", [1, 23])
def test_torque_log_is_never_read_as_targets(quadruped, motor_file, load_robot, max_torque):
    torque_world = load_robot(motor_file, f"actions = {{ '*' = [-{max_torque}, {max_torque}] }}")
    logs = list(iterate_logs(sf.collect(torque_world.vary(mass="1.3x"), 60), None))
    with pytest.raises(sf.SurefootError, match=r"commands are motor torques.*hardware = false"):
        bind_logs(logs, quadruped)
    selected = select_world_for_logs(logs, quadruped.vary(gravity=9))
    assert selected.action_unit == "N m"
    assert selected.summary()["varied"] == {"gravity": 9}


def test_target_log_of_weak_delayed_robot_is_accepted(quadruped):
    episodes = sf.collect(quadruped.vary(strength=0.5, delay=0.04), 60)
    logs = list(iterate_logs(episodes, None))
    assert select_world_for_logs(logs, quadruped) is quadruped
    np.testing.assert_allclose(bind_logs(logs, quadruped).observations, episodes.observations, atol=1e-5)


def test_arm_reaches_every_corner_of_its_workspace(arm):
    assert arm.is_hardware
    assert list(arm.ranges) == ["hand.x", "hand.z"]
    assert list(arm.commands.values()) == list(arm.ranges.values())
    assert min(high - low for low, high in arm.ranges.values()) > 0.15
    shoulder, elbow = np.meshgrid(*(np.linspace(*bounds, 300) for bounds in arm.model.jnt_range))
    x = 0.3 * np.cos(shoulder) + 0.25 * np.cos(shoulder + elbow)
    z = 0.7 - 0.3 * np.sin(shoulder) - 0.25 * np.sin(shoulder + elbow)
    distances, _ = KDTree(np.column_stack([x.ravel(), z.ravel()])).query(
        list(itertools.product(*arm.ranges.values()))
    )
    assert distances.max() < 0.005


def test_general_ranges_are_those_without_hardware_defaults(arm, arm_file, load_robot):
    general_world = arm.with_general_ranges()
    assert general_world.ranges == load_robot(arm_file, "hardware = false").ranges
    record = storage.round_trip_json(general_world.serialize()[0])
    assert storage.round_trip_json(restore_saved_defaults(arm, record).serialize()[0]) == record


def test_arm_prefers_gripper_site_and_reports_stiff_servos(tmp_path, load_robot):
    path = tmp_path / "arm.xml"
    path.write_text(BUILTIN_ROBOT_FILES["so101"].with_suffix(".xml").read_text().replace('"13"', '"998"'))
    world = sf.make_world(path)
    assert list(world.ranges) == [f"gripperframe.{axis}" for axis in "xyz"]
    assert world.ranges["gripperframe.z"][0] > 0
    assert world.summary()["check"]["kp"] == "998"
    assert "far too high" in world.summary()["check"]["gains"]
    assert "tip.x" in load_robot(path, 'gripper = "tip"').ranges
    with pytest.raises(sf.SurefootError, match="gripper site"):
        load_robot(path, 'gripper = "tcp"')


def test_robot_file_settings_take_precedence(motor_file, load_robot):
    world = load_robot(
        motor_file,
        "pd = { kp = 20, kd = 0.5 }\nranges = { speed_x = [0, 0.5], height = [0.2, 0.25] }\n"
        "tasks = { low = 'joystick * near(height, 0.2, 0.1)' }",
    )
    assert world.summary()["check"]["kp"] == "20"
    assert (list(world.tasks), world.posture) == (["joystick", "low"], {"height": 0.25})
    assert world.commands["vx"] == (0, 0.5)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("actions = { '*' = [-1, 1] }", "torques"),
        ("start = 'tumbled'", "start"),
        ("observation = ['height']", "lacks FL_hip_joint.pos"),
        ("feet = []", "fewer than two feet"),
    ],
)
def test_conflicting_robot_file_keeps_motors(motor_file, load_robot, settings, reason):
    world = load_robot(motor_file, settings)
    assert (world.is_hardware, world.action_unit) == (False, "N m")
    assert reason in world.hardware_exclusion


def test_benchmark_and_ineligible_robots_are_not_hardware(harness, load_robot):
    assert not any(harness.load_world(name).is_hardware for name in ("ant", "humanoid", "crawler", "arm"))
    assert not sf.make_world("ant-maze").is_hardware
    assert load_robot("gymnasium:envs/mujoco/assets/ant.xml", "hardware = true").is_hardware
    with pytest.raises(sf.SurefootError, match=r"hardware = true needs .* no free joint"):
        load_robot("dm_control:suite/walker.xml", "hardware = true")


def test_wheeled_robot_keeps_its_motors(make_mjcf_world):
    wheels = "".join(
        f'<body pos="0 {y} -.05"><joint name="{name}" axis="0 1 0"/><geom size=".1"/></body>'
        for name, y in (("left", 0.2), ("right", -0.2))
    )
    motors = '<motor joint="left" ctrlrange="-1 1"/><motor joint="right" ctrlrange="-1 1"/>'
    world = make_mjcf_world(f'<body><freejoint/><geom size=".05"/>{wheels}</body>', motors)
    assert "wheel" in world.hardware_exclusion


def test_info_leads_with_checklist(run_cli, motor_file):
    status, output, _ = run_cli("info", motor_file)
    head = output[: output.index("\nperiod:")]
    assert status == 0
    for text in ("gains: derived", "standing pose: derived", "feet: FL", "IMU frame", "50 Hz", *IMU_UNITS):
        assert text in head


def test_identify_fits_torque_log_with_the_mjcf_motors(quadruped, motor_file):
    episodes = sf.collect(quadruped.make_original_world().vary(mass=20), 100)
    twin = sf.identify(motor_file, episodes, knobs=["mass"])
    assert twin.world.action_unit == "N m"
    assert twin.world.build_spec().compile().body_mass.sum() == pytest.approx(20, rel=0.01)
