"""The conditions under which a robot gets the hardware defaults."""

import fnmatch

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.worlds.mujoco import actuators, introspection
from surefoot.worlds.mujoco.feet import Feet
from surefoot.worlds.mujoco.mjcf.assembly import ModelAssembly
from surefoot.worlds.mujoco.robot_file import RobotConfig


class IneligibleRobotError(SurefootError):
    """The robot is neither a legged robot nor a servo arm. The message is the reason."""


def check_actuators(assembly: ModelAssembly) -> None:
    """Raise `IneligibleRobotError` unless each actuator takes, or can be given, one joint's position target.

    Only a floating base's motors are converted to position servos.
    """
    model = assembly.model
    if assembly.base is not None and not assembly.base.is_free:
        raise IneligibleRobotError("its base has no free joint")
    joint_ids = introspection.find_actuator_joints(model)
    is_supported = actuators.find_position_inputs(model) & actuators.find_joint_unit_servos(model)
    expected = "a position servo with a gear of 1"
    if assembly.base is not None:
        is_stateless = model.actuator_actnum == 0
        is_supported |= actuators.find_motors(model) & is_stateless & (model.actuator_gear[:, 0] != 0)
        expected = f"a motor or {expected}"
    is_supported &= (joint_ids >= 0) & (model.jnt_type[joint_ids] >= introspection.SLIDE)
    is_supported &= (joint_ids[:, None] == joint_ids).sum(axis=1) == 1
    if not is_supported.all():
        names = format_names(np.array(introspection.list_names(model, "actuator"))[~is_supported])
        raise IneligibleRobotError(f"each of {names} must be {expected}, alone on a hinge or slide joint")


def check_legs(model: mujoco.MjModel, feet: Feet) -> None:
    """Raise `IneligibleRobotError` unless there are two or more feet, each on an actuated leg."""
    if len(feet) < 2:
        raise IneligibleRobotError("it has fewer than two feet; name them with feet in a robot file")
    is_unlimited_hinge = introspection.find_unlimited_hinges(model)
    for name, geom_ids in feet.items():
        joint_ids = introspection.list_chain_joints(model, model.geom_bodyid[geom_ids[0]])
        if not np.isin(joint_ids, introspection.find_actuator_joints(model)).any():
            raise IneligibleRobotError(f"no actuator moves its foot {name}")
        axis_offset = introspection.compute_axis_distances(
            introspection.make_data_at_qpos(model, model.qpos0), joint_ids[-1], geom_ids
        ).max()
        if is_unlimited_hinge[joint_ids[-1]] and axis_offset < model.geom_rbound[geom_ids].max() / 2:
            raise IneligibleRobotError(f"its foot {name} is a wheel")


def check_no_conflicting_settings(robot: RobotConfig, assembly: ModelAssembly) -> None:
    """Raise `IneligibleRobotError` if the robot file or the scene describes another kind of environment.

    An explicit `hardware = true` skips this check.
    """
    model = assembly.model
    if not introspection.find_robot_bodies(model)[model.jnt_bodyid].all():
        raise IneligibleRobotError("its scene has movable objects, which encoders do not measure")
    if assembly.base is not None and (robot.start != "home" or robot.maze):
        raise IneligibleRobotError("its robot file sets start or [maze]")
    if robot.actions and actuators.find_motors(model).any():
        raise IneligibleRobotError("its robot file has [actions] for motors, which are torques")
    joint_names = introspection.list_names(model, "joint")
    for joint_id in introspection.find_actuator_joints(model):
        name = f"{joint_names[joint_id]}.pos"
        if robot.observation and not any(fnmatch.fnmatchcase(name, entry) for entry in robot.observation):
            raise IneligibleRobotError(f"its robot file's observation lacks {name}")
