"""Construction of a world with the hardware defaults, which fill in the settings that a robot file omits."""

from typing import Any

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco import ground, introspection, robot_resolution
from surefoot.worlds.mujoco.actuators import compute_hold_ctrl
from surefoot.worlds.mujoco.feet import detect_feet, select_feet
from surefoot.worlds.mujoco.hardware import eligibility, gains, legs, tasks, workspace
from surefoot.worlds.mujoco.hardware.derivation import Derivation
from surefoot.worlds.mujoco.mjcf.assembly import ModelAssembly
from surefoot.worlds.mujoco.mjcf.scene_edits import apply_scene_edits
from surefoot.worlds.mujoco.mjcf.source import MjcfSource
from surefoot.worlds.mujoco.robot_file import RobotConfig
from surefoot.worlds.mujoco.sensors import IMU_UNITS
from surefoot.worlds.mujoco.simulator import Simulator


def make_simulator(source: MjcfSource, robot: RobotConfig, is_inherited: bool = False) -> Simulator:
    """Return the world of `source`, which has its scene edits, with the hardware defaults if they apply.

    `is_inherited` means that `robot` is another world's settings. The MJCF's position servos are then kept,
    however stiff they are, and an ineligible robot is no error.

    Raises:
        SurefootError: If `robot.hardware` is true for a robot that is neither legged nor a servo arm.
    """
    if robot.hardware is False:
        return Simulator(source, robot)
    assembly = ModelAssembly(source)
    try:
        eligibility.check_actuators(assembly)
        if robot.hardware is None:
            eligibility.check_no_conflicting_settings(robot, assembly)
        if assembly.base is None:
            return _make_arm(source, robot, assembly)
        return _make_legged_robot(source, robot, assembly, assembly.base, keep_servo_gains=is_inherited)
    except eligibility.IneligibleRobotError as error:
        if robot.hardware and not is_inherited:
            raise SurefootError(
                f"hardware = true needs a legged robot or a servo arm, but in {source.main_file} {error}"
            ) from error
        reason = str(error)
    world = Simulator(source, robot)
    world.hardware_exclusion = reason
    return world


def _make_arm(source: MjcfSource, robot: RobotConfig, assembly: ModelAssembly) -> Simulator:
    model = assembly.model
    site_name = workspace.select_gripper_site(assembly, robot.gripper)
    site_signals = [f"{site_name}.{axis}" for axis in "xyz"]
    box = {name: robot.ranges[name] for name in site_signals if robot.ranges and name in robot.ranges}
    if len(box) < len(site_signals):
        box = workspace.compute_workspace(model, ground.compute_home_qpos(model, None), site_name) | box
    settings = _merge_settings(robot, assembly, tasks.compute_reach_defaults(box, robot.ranges))
    world = Simulator(source, robot.model_copy(update=settings | {"gripper": site_name}))
    world.has_workspace_ranges = not robot.ranges
    return world


def _make_legged_robot(
    source: MjcfSource,
    robot: RobotConfig,
    assembly: ModelAssembly,
    base: introspection.MobileBase,
    keep_servo_gains: bool,
) -> Simulator:
    model = assembly.model
    if not ground.can_fall(model, base):
        raise eligibility.IneligibleRobotError("it has no gravity")
    if robot.feet is None:
        feet = detect_feet(model, base, legs.get_reference_qpos(model, base))
    else:
        feet = select_feet(model, robot.feet)
    eligibility.check_legs(model, feet)
    standing_qpos = legs.derive_standing_qpos(model, base, feet)
    home_qpos = ground.compute_home_qpos(model, base) if standing_qpos is None else standing_qpos
    pd = None if robot.pd else gains.derive_pd_config(model, home_qpos, feet, keep_servo_gains)
    if robot.pd and not introspection.find_position_servos(model).all():
        raise eligibility.IneligibleRobotError("pd.kp does not match every motor")

    task_defaults = tasks.compute_joystick_defaults(model, base, feet, home_qpos, robot.ranges)
    settings = _merge_settings(robot, assembly, task_defaults)
    settings["pd"] = robot.pd or pd
    # Stabilizing the gains may shorten the timestep, which must not change the control period.
    settings["period"] = robot_resolution.resolve_control_period(robot, model)[0]
    hardware_robot = robot.model_copy(update=settings)
    if pd is None and standing_qpos is None:
        return Simulator(source, hardware_robot)

    original_robot = robot.model_copy(update={"hardware": False})
    derivation = Derivation(
        source, original_robot, has_gains=pd is not None, has_pose=standing_qpos is not None
    )
    if standing_qpos is not None:
        source = _add_home_keyframe(source, assembly, legs.place_on_ground(model, base, standing_qpos))
    return Simulator(apply_scene_edits(source, hardware_robot), hardware_robot, derivation)


def _add_home_keyframe(source: MjcfSource, assembly: ModelAssembly, qpos: np.ndarray) -> MjcfSource:
    lengths = introspection.make_data_at_qpos(assembly.model, qpos).actuator_length
    spec = source.parse_spec()
    spec.add_key(name="home", qpos=qpos.tolist(), ctrl=compute_hold_ctrl(assembly.model, lengths).tolist())
    return source.with_spec(spec)


def _merge_settings(
    robot: RobotConfig, assembly: ModelAssembly, defaults: tasks.TaskDefaults
) -> dict[str, Any]:
    """Return the fields of `RobotConfig` that the defaults fill in. What `robot` sets takes precedence."""
    model = assembly.model
    joint_names = introspection.list_names(model, "joint")
    joint_ids = sorted(introspection.find_actuator_joints(model))
    encoders = [f"{joint_names[joint_id]}.{suffix}" for suffix in ("pos", "vel") for joint_id in joint_ids]
    settings: dict[str, Any] = {
        "hardware": True,
        "observation": robot.observation or (*(IMU_UNITS if assembly.base else ()), *encoders),
        "ranges": defaults.ranges,
        "posture": defaults.posture if robot.posture is None else robot.posture,
    }
    used_names = {*robot.tasks, *introspection.list_names(model, "sensor")}
    if used_names.isdisjoint([defaults.task_name, *defaults.commands]):
        settings["tasks"] = {defaults.task_name: defaults.reward, **robot.tasks}
        settings["commands"] = defaults.commands | robot.commands
    return settings
