"""A robot file's `[pd]` table, written into its MJCF as position servos.

At every physics step, torque = clip(kp * (ctrl - position) - kd * velocity, -torque_limit, torque_limit).
"""

import fnmatch
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError, format_names, make_unknown_name_error
from surefoot.worlds.mujoco import actuators
from surefoot.worlds.mujoco.introspection import (
    SLIDE,
    find_actuator_joints,
    find_home_keyframe,
    find_joint_equalities,
    find_position_servos,
    list_names,
    make_data_at_qpos,
)
from surefoot.worlds.mujoco.mjcf.source import compile_spec
from surefoot.worlds.mujoco.mjcf.timestep import set_timestep
from surefoot.worlds.mujoco.robot_file import PD_TABLES, PDControlConfig

MAX_TIMESTEP_DIVISOR = 64
_INTEGRATOR = mujoco.mjtIntegrator


def apply_pd_control(spec: mujoco.MjSpec, pd: PDControlConfig, *, keep_integrator: bool) -> None:
    """Make each actuator that `pd.kp` matches a position servo. A model with no actuators is given them.

    Unless `keep_integrator` is set, gains too high for an explicit integrator select `implicitfast`.
    """
    if not spec.actuators:
        _add_motors(spec, pd)
    model = compile_spec(spec)
    if model.nu != model.nactuator:
        raise SurefootError("[pd] needs actuators with one input each, such as <motor> or <position>")
    actuator_names = list_names(model, "actuator")
    tables = {key: _resolve_actuator_values(key, getattr(pd, key), actuator_names) for key in PD_TABLES}
    for key, table in tables.items():
        if key == "kd" and (missing := [name for name in tables["kp"] if name not in table]):
            raise SurefootError(f"pd.kd has no value for {format_names(missing)}")
        if extra := [name for name in getattr(pd, key) if name in table and name not in tables["kp"]]:
            raise SurefootError(f"pd.kp has no value for {format_names(extra)}, which pd.{key} names")
    is_selected = np.isin(actuator_names, list(tables["kp"])) & ~(find_position_servos(model) & pd.keep_gains)
    if not is_selected.any():
        return
    _check_convertible_to_servos(model, is_selected)
    for index in np.flatnonzero(is_selected).tolist():
        name = actuator_names[index]
        settings = {key: table[name] for key, table in tables.items() if name in table}
        _convert_to_position_servo(spec, model, index, **settings)
    _set_keyframe_targets(spec, model, is_selected)
    _stabilize_integration(spec, is_selected, keep_integrator)


def _matches_pattern(name: str, pattern: str) -> bool:
    """Return whether `pattern`, which may end in `.ctrl`, matches the actuator `name`."""
    if name in (pattern, stem := pattern.removesuffix(".ctrl")):
        return True
    return "*" in stem and fnmatch.fnmatchcase(name, stem)


def _resolve_actuator_values(
    key: str, table: Mapping[str, float], actuator_names: Sequence[str]
) -> dict[str, float]:
    """Return each matched actuator's value in `table`, by exact name or else the most specific pattern."""
    for pattern in table:
        if not any(_matches_pattern(name, pattern) for name in actuator_names):
            raise make_unknown_name_error(f"pd.{key} actuator", pattern, actuator_names)
    specificity = {
        pattern: len(pattern.removesuffix(".ctrl").replace("*", "")) if "*" in pattern else np.inf
        for pattern in table
    }
    values = {}
    for name in actuator_names:
        patterns = [pattern for pattern in table if _matches_pattern(name, pattern)]
        max_specificity = max((specificity[pattern] for pattern in patterns), default=0)
        patterns = [pattern for pattern in patterns if specificity[pattern] == max_specificity]
        if len({table[pattern] for pattern in patterns}) > 1:
            raise SurefootError(
                f"pd.{key} is ambiguous for {name!r}, which matches {format_names(patterns)}; "
                "give it one entry"
            )
        if patterns:
            values[name] = table[patterns[0]]
    return values


def _add_motors(spec: mujoco.MjSpec, pd: PDControlConfig) -> None:
    """Add an unlimited motor, named as its joint, to each independent hinge or slide that `pd.kp` matches."""
    model = compile_spec(spec)
    joint_names = list_names(model, "joint")
    is_independent = model.jnt_type >= SLIDE
    is_independent[model.eq_obj1id[find_joint_equalities(model)]] = False
    candidates = [
        name for name, is_candidate in zip(joint_names, is_independent, strict=True) if is_candidate
    ]
    for name in _resolve_actuator_values("kp", pd.kp, candidates):
        spec.joints[joint_names.index(name)].name = name
        motor = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        motor.set_to_motor()
        motor.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
        motor.forcelimited = mujoco.mjtLimited.mjLIMITED_FALSE


def _check_convertible_to_servos(model: mujoco.MjModel, is_selected: np.ndarray) -> None:
    """Raise `SurefootError` if an actuator in `is_selected` (nu,) cannot become a joint's position servo."""
    joints = find_actuator_joints(model)
    drives_joint = (joints >= 0) & (model.jnt_type[joints] >= SLIDE) & (model.actuator_gear[:, 0] != 0)
    is_servo = actuators.find_position_inputs(model) & find_position_servos(model)
    is_stateless = model.actuator_actnum == 0
    # The activation of a filtered servo is in the units of its ctrl, which therefore must not change.
    has_joint_units = actuators.find_joint_unit_servos(model)
    is_supported = np.where(is_stateless, is_servo | actuators.find_motors(model), is_servo & has_joint_units)
    if (is_rejected := is_selected & ~(is_supported & drives_joint)).any():
        rejected_names = format_names(np.array(list_names(model, "actuator"))[is_rejected])
        raise SurefootError(
            f"[pd] cannot control {rejected_names}: it needs a plain <motor> or a position servo on a hinge "
            "or slide; make pd.kp a table of the other actuators"
        )


def _convert_to_position_servo(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    index: int,
    kp: float,
    kd: float,
    torque_limit: float | None = None,
    armature: float | None = None,
) -> None:
    """Make actuator `index` a servo with a gear of 1. `model` is `spec` compiled before any conversion."""
    actuator = spec.actuators[index]
    joint_index = int(model.actuator_trnid[index, 0])
    joint = spec.joints[joint_index]
    gear = model.actuator_gear[index, 0]

    torque_range = compute_torque_range(model, index)
    if torque_limit is not None:
        torque_range = np.array([-torque_limit, torque_limit])
        if model.jnt_actfrclimited[joint_index] and (find_actuator_joints(model) == joint_index).sum() == 1:
            joint.actfrcrange = torque_range
    is_limited = bool(np.isfinite(torque_range).all())
    actuator.forcelimited = int(is_limited)
    actuator.forcerange = torque_range if is_limited else np.zeros(2)

    if not find_position_servos(model)[index]:
        actuator.set_to_position(kp=kp, kv=kd)
    if model.actuator_gaintype[index] != mujoco.mjtGain.mjGAIN_PID:  # there gainprm[0] is ki
        actuator.gainprm[:3] = [kp, 0, 0]
    actuator.biasprm[:3] = [0, -kp, -kd]
    actuator.gear = [1, 0, 0, 0, 0, 0]
    actuator.damping = actuator.damping * gear**2
    actuator.armature *= gear**2
    if armature is not None:
        joint.armature = armature
        actuator.armature = 0

    has_range = bool(model.jnt_limited[joint_index])
    actuator.inheritrange = 0
    actuator.ctrllimited = int(has_range)
    actuator.ctrlrange = actuators.compute_target_range(model, joint_index) if has_range else np.zeros(2)


def compute_torque_range(model: mujoco.MjModel, index: int) -> np.ndarray:
    """Return the torque bounds (2,) of actuator `index` at its joint; infinite where unlimited."""
    force_range = actuators.compute_force_ranges(model)[index]
    if actuators.find_motors(model)[index] and model.actuator_ctrllimited[index]:
        commanded = model.actuator_ctrlrange[index] * model.actuator_gainprm[index, 0]
        force_range = np.clip(commanded, *force_range)
    return np.sort(force_range * model.actuator_gear[index, 0])


def _set_keyframe_targets(spec: mujoco.MjSpec, model: mujoco.MjModel, is_selected: np.ndarray) -> None:
    """Set each keyframe's ctrl to its joint positions where `is_selected` (nu,), so that its pose is held."""
    addresses = model.jnt_qposadr[find_actuator_joints(model)[is_selected]]
    for key, qpos, ctrl in zip(spec.keys, model.key_qpos, model.key_ctrl.copy(), strict=False):
        ctrl[is_selected] = qpos[addresses]
        key.ctrl = ctrl


def _stabilize_integration(spec: mujoco.MjSpec, is_selected: np.ndarray, keep_integrator: bool) -> None:
    """Change the integrator, then halve the timestep, until the servos in `is_selected` (nu,) are stable."""
    model = compile_spec(spec)
    data = make_data_at_qpos(model, model.key_qpos[find_home_keyframe(model)] if model.nkey else model.qpos0)
    inverse_inertia = np.empty((int(is_selected.sum()), model.nv))
    dofs = model.jnt_dofadr[find_actuator_joints(model)[is_selected]]
    mujoco.mj_solveM(model, data, inverse_inertia, np.eye(model.nv)[dofs])
    inverse_inertia = inverse_inertia[:, dofs]
    kp, kd = -model.actuator_biasprm[is_selected, 1:3].T
    is_limited = model.actuator_forcelimited[is_selected] | model.jnt_actfrclimited[model.dof_jntid[dofs]]

    def compute_loop_gain(gains: np.ndarray) -> float:
        """Return the largest eigenvalue of the inverse inertia times diag(max(gains, 0))."""
        roots = np.sqrt(np.maximum(gains, 0))
        return float(np.linalg.eigvalsh(roots[:, None] * inverse_inertia * roots)[-1])

    # Each step is stable below a loop gain of 4. The margin is for other poses and varied dynamics.
    def is_stable(timestep: float, is_implicit: bool) -> bool:
        if not is_implicit:
            return compute_loop_gain(timestep**2 * kp + 2 * timestep * kd) <= 1
        # A saturated servo has no implicit damping, and chatters if one step crosses its linear region.
        has_chatter = compute_loop_gain(timestep * kd * is_limited) > 1
        return not has_chatter and compute_loop_gain(timestep**2 * kp - timestep * kd / 2) <= 1

    timestep = model.opt.timestep
    is_implicit = model.opt.integrator not in (_INTEGRATOR.mjINT_EULER, _INTEGRATOR.mjINT_RK4)
    if not (is_implicit or keep_integrator or is_stable(timestep, is_implicit)):
        spec.option.integrator = _INTEGRATOR.mjINT_IMPLICITFAST
        is_implicit = True
    while not is_stable(timestep, is_implicit):
        timestep /= 2
        if timestep < model.opt.timestep / MAX_TIMESTEP_DIVISOR:
            stiffest = np.argmax((kp * timestep + kd) * inverse_inertia.diagonal())
            name = list_names(model, "actuator")[np.flatnonzero(is_selected)[stiffest]]
            inertia = 1 / inverse_inertia[stiffest, stiffest]
            raise SurefootError(
                f"the [pd] gains of {name!r} are unstable for its joint's inertia, {inertia:.2g} kg m^2; "
                "lower them, or give the rotor's reflected inertia as pd.armature, such as 0.01"
            )
    if timestep != model.opt.timestep:
        set_timestep(spec, timestep)
