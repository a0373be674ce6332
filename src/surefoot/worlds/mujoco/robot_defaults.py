"""Defaults for the settings of a robot file, derived from the model and from a sample of its states."""

from collections.abc import Sequence

import mujoco
import numpy as np

from surefoot.common.signals import Signals
from surefoot.worlds.mujoco import ground
from surefoot.worlds.mujoco.introspection import (
    FREE,
    SLIDE,
    MobileBase,
    find_body_trees,
    find_colliding_geoms,
    find_joint_equalities,
    find_robot_bodies,
    find_unlimited_hinges,
    list_names,
)
from surefoot.worlds.mujoco.mjcf.timestep import is_timestep_multiple
from surefoot.worlds.mujoco.sensors import get_state_units
from surefoot.worlds.signal_selection import MAX_SIGNAL_CORRELATION, select_uncorrelated_signals

CONTROL_PERIODS = (0.025, 0.02)  # seconds, in order of preference
MAX_TASK_SIGNALS = 6
MAX_FROUDE_NUMBER = 1.5  # top speed in units of sqrt(gravity * height), which is a run at any scale

Ranges = dict[str, tuple[float, float]]  # (low, high) by signal name


def choose_control_period(model: mujoco.MjModel) -> float:
    """Return the first of `CONTROL_PERIODS` that the timestep divides, or else a nearby multiple of it."""
    timestep = float(model.opt.timestep)
    for period in CONTROL_PERIODS:
        if is_timestep_multiple(period, timestep):
            return period
    return max(1, int(CONTROL_PERIODS[0] / timestep)) * timestep


def choose_observation(model: mujoco.MjModel, base: MobileBase | None, sample: Signals) -> tuple[str, ...]:
    """Return the state's signal names, without the base's horizontal position and yaw.

    The angle of an unlimited hinge is replaced by its cosine and sine.
    """
    observation: list[str] = []
    if base is not None:
        candidates = ["height"] if base.vertical_qpos_index is not None else []
        candidates += ["tilt_x", "tilt_y", "upright"]
        if base.can_yaw:
            candidates += [f"{name}_{axis}" for name in ("speed", "spin") for axis in "xyz"]
        observation = select_uncorrelated_signals(candidates, sample, max_correlation=1 - 1e-6)
    state_names = list(get_state_units(model))
    is_informative = _find_informative_joints(model)
    is_unlimited_hinge = find_unlimited_hinges(model)
    qpos_joints = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), side="right") - 1
    for index, joint in enumerate([*qpos_joints, *model.dof_jntid]):
        is_position = index < model.nq
        has_base_signal = base is not None and joint in base.joint_ids and (is_position or base.can_yaw)
        if has_base_signal or not is_informative[joint]:
            continue
        if is_position and is_unlimited_hinge[joint]:
            observation += [state_names[index].removesuffix("pos") + suffix for suffix in ("cos", "sin")]
        else:
            observation.append(state_names[index])
    return (*observation, *state_names[model.nq + model.nv :])


def _find_informative_joints(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (njnt,) that excludes mimic joints and the joints of bodies that nothing can move."""
    body_trees = find_body_trees(model)
    joint_equalities = find_joint_equalities(model)
    can_collide = find_colliding_geoms(model)
    can_collide[model.pair_geom1] = True
    can_collide[model.pair_geom2] = True
    may_be_coupled = model.ntendon > 0 or model.neq > len(joint_equalities)
    is_in_colliding_tree = np.isin(body_trees, body_trees[model.geom_bodyid[can_collide]])
    is_informative = (find_robot_bodies(model) | is_in_colliding_tree | may_be_coupled)[model.jnt_bodyid]
    is_informative[model.eq_obj1id[joint_equalities]] = False
    return is_informative


def compute_locomotion_ranges(
    model: mujoco.MjModel, base: MobileBase, link_radius: float, home_height: float, sample: Signals
) -> Ranges:
    """Return a mobile robot's task ranges: posture and velocity, scaled by its standing height."""
    ground_height = ground.compute_ground_height(model, base)
    standing_height = max(home_height - ground_height, link_radius)
    max_speed = MAX_FROUDE_NUMBER * float(np.sqrt(9.81 * standing_height))
    max_angular_speed = max_speed / standing_height
    ranges: Ranges = {}
    if ground.can_fall(model, base):
        ranges["height"] = (ground_height, ground_height + (1.6 if base.is_free else 1.2) * standing_height)
    ranges["upright"] = (-1.0, 1.0)
    ranges |= dict.fromkeys(["speed_x", "speed_y"], (-max_speed, max_speed))
    if base.can_yaw:
        ranges["spin_z"] = (-max_angular_speed / 2, max_angular_speed / 2)
    else:
        ranges |= dict.fromkeys(["spin_y", "spin_x"], (-max_angular_speed, max_angular_speed))
    return {name: ranges[name] for name in select_uncorrelated_signals(ranges, sample, max_correlation=1.0)}


def compute_reaching_ranges(model: mujoco.MjModel, end_effectors: Sequence[str], sample: Signals) -> Ranges:
    """Return a fixed-base robot's task ranges: end-effector positions, then joint positions.

    If none of those varies over `sample`, joint velocities are used.
    """
    is_robot_joint = find_robot_bodies(model)[model.jnt_bodyid]
    is_unlimited_hinge = find_unlimited_hinges(model)
    position_names = [f"{site}.{axis}" for site in end_effectors for axis in "xyz"]
    for joint, joint_name in enumerate(list_names(model, "joint")):
        if is_robot_joint[joint] and model.jnt_type[joint] >= SLIDE:
            suffixes = ("cos", "sin") if is_unlimited_hinge[joint] else ("pos",)
            position_names += [f"{joint_name}.{suffix}" for suffix in suffixes]
    qvel_names = np.array(list(get_state_units(model)))[model.nq : model.nq + model.nv]
    velocity_names = qvel_names[(is_robot_joint & (model.jnt_type != FREE))[model.dof_jntid]].tolist()
    selected_names = (
        select_uncorrelated_signals(position_names, sample, MAX_SIGNAL_CORRELATION)
        or select_uncorrelated_signals(velocity_names, sample, MAX_SIGNAL_CORRELATION)
        or velocity_names
    )
    ranges = {}
    for name in selected_names[:MAX_TASK_SIGNALS]:
        low = float(sample[name].min())
        high = float(sample[name].max())
        ranges[name] = (low, high) if low < high else (low - 1, high + 1)
    return ranges
