"""The model fields behind the actuators' dynamics parameters: strength, torque limit, damping, armature."""

import mujoco
import numpy as np

from surefoot.worlds.mujoco.actuators import compute_force_ranges, find_motors, list_joint_limited_actuators
from surefoot.worlds.mujoco.introspection import compute_actuated_dofs, find_actuator_joints
from surefoot.worlds.mujoco.model_fields import BatchedFields

MIN_FORCE_LIMIT = 1e-9  # MJCF cannot express an empty force range

_GAIN = mujoco.mjtGain


def find_scalable_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return the ids of the actuators that `set_strength` supports: no DC motors, plugins or callbacks."""
    gain_types = [int(_GAIN.__members__[f"mjGAIN_{name}"]) for name in ("FIXED", "AFFINE", "MUSCLE", "PID")]
    return np.flatnonzero(np.isin(model.actuator_gaintype, gain_types) & (model.actuator_plugin < 0))


def compute_torque_limits(model: mujoco.MjModel) -> np.ndarray:
    """Return the largest torque (nu,) that each actuator can apply at its joint; infinite if unlimited."""
    is_ctrl_limited_motor = find_motors(model) & model.actuator_ctrllimited.astype(bool)
    max_commanded_forces = np.abs(model.actuator_ctrlrange * model.actuator_gainprm[:, :1]).max(axis=1)
    max_forces = np.minimum(
        np.abs(compute_force_ranges(model)).max(axis=1),
        np.where(is_ctrl_limited_motor, max_commanded_forces, np.inf),
    )
    return max_forces * _compute_gear_ratios(model)


def set_torque_limits(model: mujoco.MjModel, fields: BatchedFields, limits: np.ndarray) -> None:
    """Write torque `limits` (num_envs, nu) into `fields`. An asymmetric `forcerange` keeps its ratio."""
    nominal_limits = compute_torque_limits(model)
    limits = np.maximum(limits, MIN_FORCE_LIMIT)
    is_changed = limits != nominal_limits
    unit_ranges = np.where(model.actuator_forcelimited[:, None], model.actuator_forcerange, [-1.0, 1.0])
    unit_ranges /= (np.abs(unit_ranges).max(axis=1) * _compute_gear_ratios(model))[:, None]
    env_ids, actuator_ids = np.nonzero(is_changed)
    fields["actuator_forcerange"][is_changed] = limits[is_changed][:, None] * unit_ranges[actuator_ids]
    fields["actuator_forcelimited"][is_changed] = True
    for actuator_id, joint_id in list_joint_limited_actuators(model):
        changed_envs = env_ids[actuator_ids == actuator_id]
        ratios = limits[changed_envs, actuator_id, None] / nominal_limits[actuator_id]
        fields["jnt_actfrcrange"][changed_envs, joint_id] *= ratios


def set_strength(model: mujoco.MjModel, fields: BatchedFields, strength: np.ndarray) -> None:
    """Scale gain, bias and force limits together by `strength` (num_envs, nu), which preserves setpoints."""
    gain_types = model.actuator_gaintype[:, None]
    is_muscle = gain_types == _GAIN.mjGAIN_MUSCLE
    columns = np.arange(3)
    scales_force = np.where(is_muscle, columns == 2, (columns == 0) | (gain_types == _GAIN.mjGAIN_AFFINE))
    factors = strength[..., None]
    fields["actuator_gainprm"][..., :3] *= np.where(scales_force, factors, 1.0)
    fields["actuator_biasprm"][..., :3] *= np.where(~is_muscle | scales_force, factors, 1.0)
    fields["actuator_forcerange"] *= np.maximum(factors, MIN_FORCE_LIMIT)
    for field_name, index, actuator_mask in _list_shared_limits(model):
        mean_strength = strength[:, actuator_mask].mean(axis=1, keepdims=True)
        fields[field_name][:, index] *= np.maximum(mean_strength, MIN_FORCE_LIMIT)


def compute_joint_totals(model: mujoco.MjModel, quantity: str) -> np.ndarray:
    """Return each joint's "damping" or "armature" (njnt,), plus that of its actuators times gear squared."""
    totals = getattr(model, f"dof_{quantity}")[model.jnt_dofadr]
    joint_ids = find_actuator_joints(model)
    reflected = getattr(model, f"actuator_{quantity}") * model.actuator_gear[:, 0] ** 2
    np.add.at(totals, joint_ids[joint_ids >= 0], reflected[joint_ids >= 0])
    return totals


def set_joint_totals(model: mujoco.MjModel, fields: BatchedFields, quantity: str, totals: np.ndarray) -> None:
    """Write `totals` (num_envs, njnt) into `fields`, split between joints and actuators as in `model`."""
    nominal_totals = compute_joint_totals(model, quantity)
    joint_values = getattr(model, f"dof_{quantity}")[model.jnt_dofadr]
    joint_fractions = np.divide(
        joint_values, nominal_totals, out=np.ones(model.njnt), where=nominal_totals != 0
    )
    env_ids, dof_ids = np.nonzero((totals != nominal_totals)[:, model.dof_jntid])
    new_joint_values = totals * joint_fractions
    fields[f"dof_{quantity}"][env_ids, dof_ids] = new_joint_values[env_ids, model.dof_jntid[dof_ids]]
    for actuator_id, joint_id in enumerate(find_actuator_joints(model)):
        if joint_id >= 0 and joint_fractions[joint_id] != 1:
            fields[f"actuator_{quantity}"][:, actuator_id] *= totals[:, joint_id] / nominal_totals[joint_id]


def set_muscle_peak_forces(model: mujoco.MjModel, fields: BatchedFields) -> None:
    """Make automatic muscle peak forces explicit, or they would scale with mass and ignore strength."""
    is_automatic = (model.actuator_gaintype == _GAIN.mjGAIN_MUSCLE) & (model.actuator_gainprm[:, 2] < 0)
    if not is_automatic.any():
        return
    for field_name in ("actuator_gainprm", "actuator_biasprm"):
        scales = getattr(model, field_name)[is_automatic, 3]
        fields[field_name][:, is_automatic, 2] = scales / model.actuator_acc0[is_automatic]


def _list_shared_limits(model: mujoco.MjModel) -> list[tuple[str, int, np.ndarray]]:
    """Return (field name, index, actuator mask) for each joint's and tendon's `actuatorfrcrange`."""
    limits = []
    if model.jnt_actfrclimited.any():
        actuated_dofs = compute_actuated_dofs(model)
        for joint in np.flatnonzero(model.jnt_actfrclimited):
            limits.append(("jnt_actfrcrange", joint, actuated_dofs[:, model.jnt_dofadr[joint]]))
    drives_tendon = model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
    for tendon in np.flatnonzero(model.tendon_actfrclimited):
        limits.append(("tendon_actfrcrange", tendon, drives_tendon & (model.actuator_trnid[:, 0] == tendon)))
    return [(field_name, int(index), mask) for field_name, index, mask in limits if mask.any()]


def _compute_gear_ratios(model: mujoco.MjModel) -> np.ndarray:
    """Return the norm (nu,) of each actuator's gear vector, with 1 in place of 0."""
    norms = np.linalg.norm(model.actuator_gear, axis=1)
    return np.where(norms > 0, norms, 1.0)
