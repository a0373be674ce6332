"""The facts about a hardware world that a user must compare with the real robot."""

from typing import TYPE_CHECKING

import numpy as np

from surefoot.common.errors import format_names
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.hardware.gains import compute_linear_ranges

if TYPE_CHECKING:
    from surefoot.worlds.mujoco.simulator import Simulator

IMPLAUSIBLE_LINEAR_RANGE = 0.01  # rad; a servo that saturates below this error probably has a wrong gain


def build_checklist(world: "Simulator") -> dict[str, str]:
    """Return one line of text for each of the gains, pose, feet, frames, observation and control rate."""
    model = world.model
    derivation = world.derivation
    actuator_names = introspection.list_names(model, "actuator")
    joint_ids = introspection.find_actuator_joints(model)
    joint_names = [introspection.list_names(model, "joint")[joint_id] for joint_id in joint_ids]
    pose = _format_values(joint_names, world.home_qpos[model.jnt_qposadr[joint_ids]])
    checklist = {
        "gains": _describe_gain_source(world),
        "kp": _format_values(actuator_names, -model.actuator_biasprm[:, 1]),
        "kd": _format_values(actuator_names, -model.actuator_biasprm[:, 2]),
    }
    if world.base is None:
        checklist["home pose"] = pose
        checklist["gripper site"] = f"{world.robot.gripper or 'none'} (set gripper to change it)"
    else:
        has_derived_pose = derivation is not None and derivation.has_pose
        origin = "derived by bending the legs" if has_derived_pose else "from the MJCF"
        checklist["standing pose"] = f"{origin} (a keyframe named home sets it): {pose}"
        checklist["feet"] = ", ".join(world.feet)
        checklist["IMU frame"] = _describe_imu_frame(world, world.base.body_id)
    encoders = [f"{name}.{suffix}" for name in joint_names for suffix in ("pos", "vel")]
    observation = list(world.observation)
    if set(encoders) <= set(observation):
        observation = [name for name in observation if name not in encoders]
        observation.append(f"the position and velocity of {len(joint_names)} joints")
    checklist["observation"] = ", ".join(observation)
    checklist["control rate"] = f"{1 / world.period:.4g} Hz; each action is a joint position target"
    return checklist


def _describe_gain_source(world: "Simulator") -> str:
    if world.derivation is not None and world.derivation.has_gains:
        return "derived from the robot's weight and inertia; use them on the robot, or set yours under [pd]"
    pd = world.robot.pd
    origin = "from [pd] in the robot file" if pd and not pd.keep_gains else "from the MJCF"
    linear_range = np.median(compute_linear_ranges(world.model))
    if linear_range < IMPLAUSIBLE_LINEAR_RANGE:
        return (
            f"{origin}, and probably far too high: the servos saturate at an error of {linear_range:.2g} "
            "rad. Run identify on a log and pretrain on the twin, or set the real gains under [pd]"
        )
    return origin


def _describe_imu_frame(world: "Simulator", base_id: int) -> str:
    if world.robot.imu is not None:
        return f"the site {world.robot.imu}"
    frame = f"the body {introspection.list_names(world.model, 'body')[base_id]}"
    site_names = [name for name in introspection.list_names(world.model, "site") if "imu" in name.lower()]
    return f"{frame} (set imu to use a site: {format_names(site_names)})" if site_names else frame


def _format_values(names: list[str], values: np.ndarray) -> str:
    """Return the value that all `names` share, or else NAME=VALUE for each."""
    texts = [f"{value + 0.0:.4g}" for value in values]
    if len(set(texts)) == 1:
        return texts[0]
    return ", ".join(f"{name}={text}" for name, text in zip(names, texts, strict=True))
