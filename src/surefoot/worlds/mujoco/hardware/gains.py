"""PD gains for a legged robot, derived from its weight, inertia and torque limits."""

import mujoco
import numpy as np

from surefoot.worlds.mujoco import actuators, introspection
from surefoot.worlds.mujoco.feet import Feet
from surefoot.worlds.mujoco.hardware.legs import is_biped
from surefoot.worlds.mujoco.mjcf.pd_control import compute_torque_range
from surefoot.worlds.mujoco.robot_file import PDControlConfig

MAX_DEFLECTION = 0.25  # rad, of a leg's joint under its foot's part of the weight, at the longest lever arm
MIN_FREQUENCY = 30.0  # rad/s: the natural frequency of a joint that carries only its own links
MIN_LINEAR_RANGE = 0.6  # rad of tracking error that must not saturate the actuator
DAMPING_RATIO = 0.5
BIPED_DAMPING_RATIO = 1.0  # its stance joints carry far more inertia than the free joints do
# A legged robot's servos are replaced if they saturate below this error in rad, and exceed the derived kp
# by this factor. Both are medians over the servos.
STIFF_LINEAR_RANGE = 0.25
STIFF_GAIN_RATIO = 3.0


def derive_pd_config(
    model: mujoco.MjModel, home_qpos: np.ndarray, feet: Feet, keep_servo_gains: bool
) -> PDControlConfig | None:
    """Return gains for the motors and, if they are too stiff, the position servos; None if there are none."""
    kp, kd = _compute_gains(model, home_qpos, feet)
    is_selected = actuators.find_motors(model)
    is_servo = ~is_selected
    if is_servo.any() and not keep_servo_gains:
        gain_ratios = -model.actuator_biasprm[is_servo, 1] / kp[is_servo]
        saturates_early = np.median(compute_linear_ranges(model)[is_servo]) < STIFF_LINEAR_RANGE
        is_selected |= saturates_early and np.median(gain_ratios) > STIFF_GAIN_RATIO
    if not is_selected.any():
        return None
    names = np.array(introspection.list_names(model, "actuator"))[is_selected].tolist()
    return PDControlConfig(
        kp={name: round_significant(value) for name, value in zip(names, kp[is_selected], strict=True)},
        kd={name: round_significant(value) for name, value in zip(names, kd[is_selected], strict=True)},
    )


def compute_linear_ranges(model: mujoco.MjModel) -> np.ndarray:
    """Return the tracking error (nu,), in rad or m, at which each position servo reaches its force limit."""
    stiffness = -model.actuator_biasprm[:, 1]
    limits = np.abs(actuators.compute_force_ranges(model)).min(axis=1)
    return np.divide(limits, stiffness, out=np.full(model.nu, np.inf), where=stiffness > 0)


def round_significant(value: float) -> float:
    """Return `value` with two significant digits."""
    return float(f"{value:.2g}")


def _compute_gains(model: mujoco.MjModel, qpos: np.ndarray, feet: Feet) -> tuple[np.ndarray, np.ndarray]:
    """Return kp and kd, each (nu,), at the actuators' joints."""
    data = introspection.make_data_at_qpos(model, qpos)
    joint_ids = introspection.find_actuator_joints(model)
    dof_ids = model.jnt_dofadr[joint_ids]
    inverse_inertia = np.empty((model.nv, model.nv))
    mujoco.mj_solveM(model, data, inverse_inertia, np.eye(model.nv))
    locked_inertias = np.linalg.inv(inverse_inertia).diagonal()[dof_ids]  # with the other joints locked
    free_inertias = 1 / inverse_inertia.diagonal()[dof_ids]

    root_id = model.body_rootid[model.jnt_bodyid[joint_ids[0]]]
    foot_load = -model.opt.gravity[2] * model.body_subtreemass[root_id] / len(feet)
    load_stiffness = np.zeros(model.njnt)
    radians_per_unit = np.ones(model.njnt)  # 1 / leg length for a slide, so that the constants apply to it
    for geom_ids in feet.values():
        leg_length = np.linalg.norm(data.geom_xpos[geom_ids[0]] - data.xpos[root_id])
        for joint_id in introspection.list_chain_joints(model, model.geom_bodyid[geom_ids[0]]):
            lever_arm = 1.0
            if model.jnt_type[joint_id] == introspection.SLIDE:
                radians_per_unit[joint_id] = 1 / (MAX_DEFLECTION * leg_length)
            else:
                lever_arm = introspection.compute_axis_distances(data, joint_id, geom_ids).max()
            load_stiffness[joint_id] += foot_load * lever_arm * radians_per_unit[joint_id] / MAX_DEFLECTION

    torque_limits = np.array([np.abs(compute_torque_range(model, index)).max() for index in range(model.nu)])
    kp = np.maximum(load_stiffness[joint_ids], locked_inertias * MIN_FREQUENCY**2)
    kp = np.minimum(kp, torque_limits * radians_per_unit[joint_ids] / MIN_LINEAR_RANGE)
    damping_ratio = BIPED_DAMPING_RATIO if is_biped(feet) else DAMPING_RATIO
    return kp, 2 * damping_ratio * np.sqrt(kp * free_inertias)
