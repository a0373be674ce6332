"""Actuator inputs and limits: position targets, action ranges and force ranges."""

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.introspection import (
    HINGE,
    find_actuator_joints,
    find_position_servos,
    list_names,
    make_data_at_qpos,
)

# The largest offset from the home target, in rad or m, for a position servo on a mobile base or with no
# ctrlrange.
MAX_TARGET_OFFSET = 0.8

_GAIN = mujoco.mjtGain
_DYN = mujoco.mjtDyn


def compute_equilibrium_setpoints(model: mujoco.MjModel, lengths: np.ndarray) -> np.ndarray:
    """Return the setpoints (..., nu) that give zero force at actuator `lengths`; 0 except for servos."""
    constant_bias, length_bias = model.actuator_biasprm[:, :2].T
    gain = np.where(model.actuator_gaintype == _GAIN.mjGAIN_PID, -length_bias, model.actuator_gainprm[:, 0])
    return np.divide(
        -(constant_bias + length_bias * lengths),
        gain,
        out=np.zeros_like(lengths),
        where=find_position_servos(model) & (gain != 0),
    )


def find_position_inputs(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nu,) of the actuators whose ctrl is a position, not a force, velocity or voltage."""
    declares_input = np.isin(model.actuator_gaintype, [int(_GAIN.mjGAIN_PID), int(_GAIN.mjGAIN_DCMOTOR)])
    takes_position = model.actuator_ctrlspec == int(mujoco.mjtCtrlInput.mjINPUT_POS)
    is_servo = find_position_servos(model) & (model.actuator_dyntype != _DYN.mjDYN_INTEGRATOR)
    return np.where(declares_input, takes_position, is_servo)


def find_joint_unit_servos(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nu,) of the servos whose setpoint is in their joint's units."""
    unit_setpoints = compute_equilibrium_setpoints(model, np.ones(model.nu))
    return (model.actuator_gear[:, 0] == 1) & np.isclose(unit_setpoints, 1)


def get_ctrl_unit(model: mujoco.MjModel) -> str:
    """Return "rad", "m", "N m" or "N" if every actuator's ctrl is in that unit, and otherwise ""."""
    joint_ids = find_actuator_joints(model)
    if (joint_ids < 0).any() or (model.actuator_gear[:, 0] != 1).any():
        return ""
    is_hinge = model.jnt_type[joint_ids] == mujoco.mjtJoint.mjJNT_HINGE
    if is_hinge.any() != is_hinge.all():
        return ""
    if find_position_inputs(model).all():
        return "rad" if is_hinge.all() else "m"
    if find_motors(model).all() and (model.actuator_gainprm[:, 0] == 1).all():
        return "N m" if is_hinge.all() else "N"
    return ""


def find_motors(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nu,) of the actuators whose force is a constant times their ctrl, filtered or not."""
    return (
        (model.actuator_gaintype == _GAIN.mjGAIN_FIXED)
        & (model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE)
        & (model.actuator_dyntype != _DYN.mjDYN_INTEGRATOR)
        & (model.actuator_plugin < 0)
    )


def find_slew_limiters(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nu,) of the actuators whose first activation is a rate-limited position target."""
    pid_rates = np.where(model.actuator_dyntype == _DYN.mjDYN_PID, model.actuator_dynprm[:, 1], 0)
    dc_motor_rates = np.where(model.actuator_dyntype == _DYN.mjDYN_DCMOTOR, model.actuator_dynprm[:, 7], 0)
    return find_position_inputs(model) & (pid_rates + dc_motor_rates > 0)


def compute_hold_ctrl(model: mujoco.MjModel, lengths: np.ndarray) -> np.ndarray:
    """Return the ctrl (..., nu) that holds each position servo at `lengths`; 0 for other actuators."""
    is_dc_motor = model.actuator_gaintype == _GAIN.mjGAIN_DCMOTOR
    targets = np.where(is_dc_motor, lengths, compute_equilibrium_setpoints(model, lengths))
    targets = np.where(model.actuator_ctrllimited, np.clip(targets, *model.actuator_ctrlrange.T), targets)
    return np.where(find_position_inputs(model), targets, 0.0)


def compute_target_range(model: mujoco.MjModel, joint_id: int) -> np.ndarray:
    """Return the lower and upper bound (2,) of the PD targets for a limited hinge or slide.

    A real controller accepts targets beyond the joint's range, which is how it produces torque near a limit.
    """
    margin = np.pi if model.jnt_type[joint_id] == HINGE else np.ptp(model.jnt_range[joint_id])
    return model.jnt_range[joint_id] + [-margin, margin]


def compute_action_range(
    model: mujoco.MjModel, actuator_id: int, home_qpos: np.ndarray, is_mobile: bool
) -> tuple[float, float]:
    """Return an actuator's default action bounds, in the units of its ctrl.

    A motor gets its full range. A position servo on a mobile base, or with no ctrlrange, gets
    `MAX_TARGET_OFFSET` on either side of its target at `home_qpos`.
    """
    is_limited = model.actuator_ctrllimited[actuator_id]
    low, high = model.actuator_ctrlrange[actuator_id] if is_limited else (-np.inf, np.inf)
    if find_position_servos(model)[actuator_id] and find_position_inputs(model)[actuator_id]:
        joint_id = find_actuator_joints(model)[actuator_id]
        if joint_id >= 0 and np.allclose([low, high], compute_target_range(model, joint_id), atol=1e-4):
            low, high = model.jnt_range[joint_id]  # the margin is only for logs and imported policies
        home_lengths = make_data_at_qpos(model, home_qpos).actuator_length
        home_target = np.clip(compute_equilibrium_setpoints(model, home_lengths)[actuator_id], low, high)
        max_offset = MAX_TARGET_OFFSET if is_mobile or not is_limited else np.inf
        low = max(low, home_target - max_offset)
        high = min(high, home_target + max_offset)
    elif not is_limited and model.actuator_dyntype[actuator_id] == _DYN.mjDYN_MUSCLE:
        return 0.0, 1.0
    elif not is_limited and find_motors(model)[actuator_id]:
        low, high = np.sort(compute_force_ranges(model)[actuator_id] / model.actuator_gainprm[actuator_id, 0])
    if not np.isfinite(high - low):
        raise SurefootError(
            f"actuator {list_names(model, 'actuator')[actuator_id]!r} has no range; give it a ctrlrange in "
            "the MJCF, or a range under [actions] in a robot file"
        )
    return float(low), float(high)


def compute_force_ranges(model: mujoco.MjModel) -> np.ndarray:
    """Return each actuator's force bounds (nu, 2): its `forcerange` within its joint's `actuatorfrcrange`."""
    ranges = np.where(model.actuator_forcelimited[:, None], model.actuator_forcerange, [-np.inf, np.inf])
    for actuator_id, joint_id in list_joint_limited_actuators(model):
        joint_range = np.sort(model.jnt_actfrcrange[joint_id] / model.actuator_gear[actuator_id, 0])
        ranges[actuator_id] = np.clip(ranges[actuator_id], *joint_range)
    return ranges


def list_joint_limited_actuators(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """Return (actuator id, joint id) for each joint that has an `actuatorfrcrange` and a single actuator."""
    joint_ids = find_actuator_joints(model).tolist()
    return [
        (actuator_id, joint_id)
        for actuator_id, joint_id in enumerate(joint_ids)
        if joint_id >= 0 and model.jnt_actfrclimited[joint_id] and joint_ids.count(joint_id) == 1
    ]
