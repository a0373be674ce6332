"""An arm's gripper site, and a box of positions that it can reach."""

import copy
import itertools
import re

import mujoco
import numpy as np

from surefoot.common.errors import check_choice
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.hardware.eligibility import IneligibleRobotError
from surefoot.worlds.mujoco.inverse_kinematics import solve_inverse_kinematics
from surefoot.worlds.mujoco.mjcf.assembly import ModelAssembly
from surefoot.worlds.mujoco.robot_defaults import Ranges

# Patterns of site names, in order of preference.
GRIPPER_PATTERNS = ("grip|grasp|pinch|tcp", r"(^|_)eef?(_|$)|effector|tool", "attachment|flange|hand")
NUM_SAMPLES = 1000
NUM_CENTER_CANDIDATES = 30
MAX_GROWTH_STEPS = 10
RADIAL_STEP_INTERVAL = 3  # the box grows more slowly toward and away from the base, where there is less room
# In units of the arm's reach:
GROWTH_STEP = 0.05  # of one face of the box
TABLE_CLEARANCE = 0.1


def select_gripper_site(assembly: ModelAssembly, site_name: str | None) -> str:
    """Return `site_name` or, by default, the best named site that most of the actuators move.

    Raises:
        IneligibleRobotError: If no site is at the end of a fully actuated chain of two or more joints.
    """
    model = assembly.model
    site_names = introspection.list_names(model, "site")
    actuated_joints = introspection.find_actuator_joints(model)
    if site_name is not None:
        check_choice("gripper site", site_name, site_names)
        candidates = [site_name]
        min_joint_count = 2
    else:
        candidates = [
            name for pattern in GRIPPER_PATTERNS for name in site_names if re.search(pattern, name.lower())
        ]
        candidates += assembly.end_effectors
        min_joint_count = max(2, model.nu // 2 + 1)
    for name in candidates:
        joint_ids = introspection.list_chain_joints(model, model.site_bodyid[site_names.index(name)])
        if len(joint_ids) >= min_joint_count and np.isin(joint_ids, actuated_joints).all():
            return name
    raise IneligibleRobotError(
        f"{site_name or 'every site'} has fewer than {min_joint_count} joints above it, or a passive one; "
        "name an arm's site with gripper in a robot file"
    )


def compute_workspace(model: mujoco.MjModel, home_qpos: np.ndarray, site_name: str) -> Ranges:
    """Return the ranges of `SITE.x`, `.y` and `.z` in a box in front of the arm, without constant axes.

    The box grows from a central point while inverse kinematics finds a collision-free pose for the corners,
    edge midpoints and center of each face. It stays above z = 0 if the arm is mounted there or higher.

    Raises:
        IneligibleRobotError: If the site's positions fill no box, as for a pan-tilt unit.
    """
    model = _limit_joints_to_targets(model)
    site_id = introspection.list_names(model, "site").index(site_name)
    joint_ids = introspection.list_chain_joints(model, model.site_bodyid[site_id])
    data = introspection.make_data_at_qpos(model, home_qpos)
    home_position = data.site_xpos[site_id].copy()
    origin = data.xanchor[joint_ids[0]].copy()
    home_contact_count = np.sum(data.contact.dist < 0)
    poses, positions = _sample_site_positions(model, home_qpos, site_id, joint_ids)
    reach = np.linalg.norm(positions - origin, axis=1).max()
    axes = np.flatnonzero(positions.std(axis=0) > 1e-3 * reach)
    is_above_table = origin[2] >= 0 and home_position[2] > TABLE_CLEARANCE * reach
    min_height = TABLE_CLEARANCE * reach if is_above_table else -np.inf

    def is_reachable(position: np.ndarray, initial_qpos: np.ndarray) -> bool:
        if position[2] < min_height:
            return False
        if not solve_inverse_kinematics(model, data, initial_qpos.copy(), site_id, position, None):
            return False
        mujoco.mj_fwdPosition(model, data)
        return bool(np.sum(data.contact.dist < 0) <= home_contact_count)

    indices = _rank_center_candidates(
        positions - origin, home_position - origin, positions[:, 2] >= min_height
    )
    indices = sorted(indices, key=lambda index: np.abs(poses[index] - home_qpos).sum())
    center_index = next((index for index in indices if is_reachable(positions[index], poses[index])), 0)
    bounds = np.tile(positions[center_index], (2, 1))
    growing_faces = list(itertools.product(axes, (0, 1)))
    radial_axis = np.abs(positions[center_index] - origin)[:2].argmax()
    for step, (axis, side) in itertools.product(range(MAX_GROWTH_STEPS), growing_faces):
        if (axis, side) not in growing_faces or (axis == radial_axis and step % RADIAL_STEP_INTERVAL):
            continue
        coordinates = [np.unique([low, (low + high) / 2, high]) for low, high in bounds.T]
        coordinates[axis] = np.array([bounds[side, axis] + (2 * side - 1) * GROWTH_STEP * reach])
        if all(
            is_reachable(np.array(point), poses[center_index]) for point in itertools.product(*coordinates)
        ):
            bounds[side, axis] = coordinates[axis][0]
        else:
            growing_faces.remove((axis, side))
    resolution = 10.0 ** np.floor(np.log10(GROWTH_STEP * reach)) if reach else 1.0
    low = (np.ceil(bounds[0] / resolution) * resolution).round(9) + 0.0
    high = (np.floor(bounds[1] / resolution) * resolution).round(9) + 0.0
    if len(axes) < 2 or (low >= high)[axes].any():
        raise IneligibleRobotError(f"the positions that {site_name} can reach fill no box")
    return {f"{site_name}.{'xyz'[axis]}": (float(low[axis]), float(high[axis])) for axis in axes}


def _limit_joints_to_targets(model: mujoco.MjModel) -> mujoco.MjModel:
    """Return a copy of `model` in which each actuated joint's range is within its servo's ctrlrange."""
    model = copy.copy(model)
    for actuator_id, joint_id in enumerate(introspection.find_actuator_joints(model)):
        joint_range = model.jnt_range[joint_id] if model.jnt_limited[joint_id] else [-np.pi, np.pi]
        if model.actuator_ctrllimited[actuator_id]:
            joint_range = np.clip(joint_range, *model.actuator_ctrlrange[actuator_id])
        model.jnt_range[joint_id] = joint_range
        model.jnt_limited[joint_id] = True
    return model


def _sample_site_positions(
    model: mujoco.MjModel, home_qpos: np.ndarray, site_id: int, joint_ids: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return poses (NUM_SAMPLES, nq), uniform in `joint_ids`, and the site's positions (NUM_SAMPLES, 3)."""
    poses = np.tile(home_qpos, (NUM_SAMPLES, 1))
    low, high = model.jnt_range[joint_ids].T
    rng = np.random.default_rng(0)
    poses[:, model.jnt_qposadr[joint_ids]] = rng.uniform(low, high, (NUM_SAMPLES, len(joint_ids)))
    data = mujoco.MjData(model)
    positions = np.empty((NUM_SAMPLES, 3))
    for qpos, position in zip(poses, positions, strict=True):
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        position[:] = data.site_xpos[site_id]
    return poses, positions


def _rank_center_candidates(offsets: np.ndarray, home_offset: np.ndarray, is_valid: np.ndarray) -> list[int]:
    """Return the indices of the `offsets` (NUM_SAMPLES, 3) nearest to the middle of the valid ones in front.

    The front is within 45 degrees of the horizontal direction of `home_offset`, or else of the x axis.
    """
    heading = home_offset[:2] if np.linalg.norm(home_offset[:2]) > 0.1 * np.abs(offsets).max() else [1, 0]
    lengths = np.linalg.norm(offsets, axis=1) * np.linalg.norm(heading)
    is_in_front = is_valid & (offsets[:, :2] @ heading > np.sqrt(0.5) * lengths)
    center = np.quantile(offsets[is_in_front] if is_in_front.any() else offsets, [0.02, 0.98], axis=0).mean(0)
    return np.argsort(np.linalg.norm(offsets - center, axis=1))[:NUM_CENTER_CANDIDATES].tolist()
