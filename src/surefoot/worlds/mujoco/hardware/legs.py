"""Inverse kinematics of a legged robot's base height, and the standing pose that follows from it."""

import mujoco
import numpy as np
from scipy.optimize import least_squares

from surefoot.worlds.mujoco import ground, introspection
from surefoot.worlds.mujoco.feet import Feet
from surefoot.worlds.mujoco.introspection import MobileBase

# The height that the base is lowered by to bend straight legs, as a fraction of its height above the feet.
BIPED_CROUCH = 0.04
MULTIPED_CROUCH = 0.35
MIN_EXTENSION = 0.005  # in the same unit: legs that cannot raise the base this far are straight
POSITION_TOLERANCE = 0.001  # of a foot, in the same unit
JOINT_REGULARIZATION = 1e-3  # the weight of a joint's displacement, in rad, against those position errors
SOLE_ROTATION_WEIGHT = 0.3  # that of an error in a foot's rotation matrix
MAX_EVALUATIONS = 40


def is_biped(feet: Feet) -> bool:
    """Return whether the robot has at most two feet."""
    return len(feet) <= 2


def find_leg_actuators(model: mujoco.MjModel, feet: Feet) -> np.ndarray:
    """Return a mask (num_feet, nu) of the actuators that move each foot relative to the base."""
    joint_ids = introspection.find_actuator_joints(model)
    chains = [introspection.list_chain_joints(model, model.geom_bodyid[ids[0]]) for ids in feet.values()]
    return np.array([np.isin(joint_ids, chain) for chain in chains])


def place_on_ground(model: mujoco.MjModel, base: MobileBase, qpos: np.ndarray) -> np.ndarray:
    """Return `qpos` (nq,), moved vertically so that the robot's lowest geom touches the ground."""
    qpos = qpos.copy()
    qpos[base.vertical_qpos_index] -= min(ground.measure_clearances(model, base, qpos).values(), default=0.0)
    return qpos


def get_reference_qpos(model: mujoco.MjModel, base: MobileBase) -> np.ndarray:
    """Return the home keyframe (nq,) or else `qpos0`, on the ground. It may violate joint limits."""
    qpos = model.key_qpos[introspection.find_home_keyframe(model)] if model.nkey else model.qpos0
    return place_on_ground(model, base, qpos)


def derive_standing_qpos(model: mujoco.MjModel, base: MobileBase, feet: Feet) -> np.ndarray | None:
    """Return a pose (nq,) with bent legs, or None to keep the MJCF's home pose.

    A keyframe named "home" is always kept. Another pose is bent if its legs are straight or outside their
    joint limits, and if they can be bent with the feet in place.
    """
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home") >= 0:
        return None
    reference = get_reference_qpos(model, base)
    is_within_limits = (introspection.clip_to_joint_limits(model, reference) == reference).all()
    if is_within_limits and solve_base_height(model, base, feet, reference, MIN_EXTENSION) is not None:
        return None
    crouch = BIPED_CROUCH if is_biped(feet) else MULTIPED_CROUCH
    return solve_base_height(model, base, feet, reference, -crouch)


def solve_base_height(
    model: mujoco.MjModel, base: MobileBase, feet: Feet, qpos: np.ndarray, height_change: float
) -> np.ndarray | None:
    """Return `qpos` (nq,) with its base raised and its feet in place, or None if the legs cannot do that.

    `height_change` is a fraction of the base's height above the feet. A biped's soles stay level if they can.
    """
    if introspection.find_loop_closures(model).any():
        return None
    data = introspection.make_data_at_qpos(model, qpos)
    geom_ids = [ids[0] for ids in feet.values()]
    foot_positions = data.geom_xpos[geom_ids]
    foot_rotations = data.geom_xmat[geom_ids]
    leg_length = data.xpos[base.body_id, 2] - foot_positions[:, 2].mean()
    if leg_length <= 0:
        return None
    chains = [introspection.list_chain_joints(model, body_id) for body_id in model.geom_bodyid[geom_ids]]
    joint_ids = np.intersect1d(np.concatenate(chains), introspection.find_actuator_joints(model))
    addresses = model.jnt_qposadr[joint_ids]
    is_limited = model.jnt_limited[joint_ids].astype(bool)
    low, high = np.where(is_limited[:, None], model.jnt_range[joint_ids], [-np.inf, np.inf]).T
    # A straight leg is singular. Starting toward the middle of each range bends a knee in its own direction.
    initial_offsets = np.clip(model.jnt_range[joint_ids].mean(axis=1) - qpos[addresses], -0.3, 0.3)
    initial_offsets = np.where(is_limited & (np.abs(initial_offsets) > 0.01), initial_offsets, 0.05)
    data.qpos[:] = introspection.clip_to_joint_limits(model, qpos)
    data.qpos[base.vertical_qpos_index] += height_change * leg_length

    def compute_residuals(positions: np.ndarray, rotation_weight: float) -> np.ndarray:
        data.qpos[addresses] = positions
        mujoco.mj_kinematics(model, data)
        residuals = [
            (data.geom_xpos[geom_ids] - foot_positions) / leg_length,
            rotation_weight * (data.geom_xmat[geom_ids] - foot_rotations),
            JOINT_REGULARIZATION * (positions - qpos[addresses]),
        ]
        return np.concatenate(residuals, axis=None)

    rotation_weights = [SOLE_ROTATION_WEIGHT] if is_biped(feet) else []
    if height_change < 0 or not is_biped(feet):  # a biped does not rise by standing on its heels or toes
        rotation_weights.append(0.0)
    for rotation_weight in rotation_weights:
        solution = least_squares(
            compute_residuals,
            np.clip(qpos[addresses] + initial_offsets, low, high),
            bounds=(low, high),
            max_nfev=MAX_EVALUATIONS,
            args=(rotation_weight,),
        )
        errors = compute_residuals(solution.x, rotation_weight)[: -len(addresses)]
        if np.abs(errors).max() < POSITION_TOLERANCE:
            data.qpos[addresses] = np.clip(solution.x.round(3) + 0.0, low, high)
            return data.qpos.copy()
    return None
