"""The position and velocity of a moving base, estimated from its joints and its IMU on level ground.

A foot in stance is at rest on the ground, so it measures the base's velocity and height. A smoother
combines those measurements with the accelerometer, or else with a prior on the acceleration. It then
reweights each foot by its estimated speed and height, which discounts swing, impact and slip.
"""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.spatial.transform import Rotation

from surefoot.logs.preprocessing import gaps, imu
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.worlds.mujoco import ground, introspection
from surefoot.worlds.mujoco.lowest_points import compute_lowest_points
from surefoot.worlds.mujoco.simulator import Simulator

BATCH_SIZE = 4096
MAX_STANCE_COUNT = 4  # the lowest geoms of each row
STANCE_CLEARANCE = 0.15  # link radii above the ground, at which a geom's weight is 1/e
SLIP_SPEEDS = (0.3, 0.15, 0.08, 0.08)  # m/s at which a foot's weight is 1/4, in each iteration
REFERENCE_INTERVAL = 0.02  # seconds between the samples that the standard deviations below refer to
HEIGHT_STD = 0.004  # m
VELOCITY_STD = 0.07  # m/s
ACCELEROMETER_STD = 1.0  # m/s^2
ACCELERATION_PRIOR_STD = np.array([2.0, 2.0, 4.0])  # m/s^2
MIN_UPRIGHT = 0.0  # cosine of the tilt
MIN_WEIGHT = 1e-6


def get_translation_indices(world: Simulator) -> list[int]:
    """Return the indices of qpos that leg odometry can estimate: none unless the robot is on the ground."""
    base = world.base
    if base is None or base.vertical_qpos_index is None or not len(_find_foot_geoms(world)):
        return []
    return [*base.horizontal_qpos_indices, base.vertical_qpos_index]


def find_fallen_rows(world: Simulator, states: np.ndarray) -> np.ndarray:
    """Return (rows,): true where a free base is tilted past 90 degrees, so that no foot is in stance."""
    assert world.base is not None and world.base.vertical_qpos_index is not None
    if not world.base.is_free:
        return np.zeros(len(states), dtype=bool)
    quaternion = slice(world.base.vertical_qpos_index + 1, world.base.vertical_qpos_index + 5)
    up_at_home = Rotation.from_quat(world.home_qpos[quaternion], scalar_first=True).inv().apply([0, 0, 1])
    return Rotation.from_quat(states[:, quaternion], scalar_first=True).apply(up_at_home)[:, 2] < MIN_UPRIGHT


def estimate_base_translation(
    world: Simulator,
    states: np.ndarray,
    time: np.ndarray,
    is_continuous: np.ndarray,
    accelerometer: np.ndarray | None,
) -> np.ndarray:
    """Return `states` with the base's translation and linear velocity estimated.

    Args:
        world: A robot with a moving base.
        states: (rows, state_dim). The base's translation and linear velocity in it are ignored.
        time: (rows,) seconds.
        is_continuous: (rows - 1,) mask of transitions. Each segment starts at the origin.
        accelerometer: (rows, 3) specific force in the IMU's frame, or None.
    """
    assert world.base is not None and world.base.vertical_qpos_index is not None
    position_indices = get_translation_indices(world)
    dofs = JointLayout.from_model(world.model).scalar_dofs
    velocity_indices = [world.model.nq + dofs[index] for index in position_indices]
    states = states.copy()
    states[:, position_indices + velocity_indices] = 0
    batches = [
        _compute_foot_kinematics(world, states[start : start + BATCH_SIZE])
        for start in range(0, len(states), BATCH_SIZE)
    ]
    heights, velocities = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    heights = ground.compute_ground_height(world.model, world.base) - heights
    intervals = np.diff(time)
    sample_weight = np.median(intervals[is_continuous]) / REFERENCE_INTERVAL
    transition_weights = is_continuous / (intervals * REFERENCE_INTERVAL)

    def integrate_transitions(rates: np.ndarray) -> np.ndarray:
        return (rates[:-1] + rates[1:]) / 2 * (intervals * is_continuous)[:, None]

    velocity_changes = np.zeros((len(is_continuous), 3))
    acceleration_std = ACCELERATION_PRIOR_STD
    if accelerometer is not None:
        orientations = Rotation.from_quat(
            states[:, world.base.vertical_qpos_index + 1 :][:, :4], scalar_first=True
        )
        forces = (orientations * imu.compute_mounting_pose(world)[1]).apply(accelerometer)
        velocity_changes = integrate_transitions(forces + world.model.opt.gravity)
        acceleration_std = np.full(3, ACCELEROMETER_STD)

    clearance = STANCE_CLEARANCE * introspection.compute_mean_link_radius(world.model)
    height = heights.max(axis=1)
    slip_weights = np.ones_like(heights)
    for slip_speed in SLIP_SPEEDS:
        weights = slip_weights * np.exp(-np.square(np.maximum(height[:, None] - heights, 0) / clearance))
        weights = sample_weight * (weights + MIN_WEIGHT)
        velocity = np.column_stack(
            [
                _smooth_signal(
                    -velocities[..., axis],
                    weights / VELOCITY_STD**2,
                    velocity_changes[:, axis],
                    transition_weights / std**2,
                )
                for axis, std in enumerate(acceleration_std)
            ]
        )
        displacements = integrate_transitions(velocity)
        height = _smooth_signal(
            heights, weights / HEIGHT_STD**2, displacements[:, 2], transition_weights / VELOCITY_STD**2
        )
        slip_weights = (1 + np.square((velocity[:, None] + velocities) / slip_speed).sum(axis=-1)) ** -2

    position = gaps.compute_prefix_sums(displacements)
    position -= position[gaps.compute_segment_bounds(is_continuous)[0]]
    position[:, 2] = height
    axes = np.eye(3)
    if not world.base.is_free:
        joints = np.searchsorted(world.model.jnt_qposadr, position_indices)
        axes = introspection.make_data_at_qpos(world.model, world.model.qpos0).xaxis[joints]
    states[:, position_indices] = position @ axes.T
    states[:, velocity_indices] = velocity @ axes.T
    return states


def _smooth_signal(
    values: np.ndarray, weights: np.ndarray, changes: np.ndarray, change_weights: np.ndarray
) -> np.ndarray:
    """Return (rows,), the weighted least-squares fit to `values` (rows, feet) and `changes` (rows - 1,)."""
    coupling = np.pad(change_weights, 1)
    bands = np.stack([-coupling[:-1], weights.sum(axis=1) + coupling[:-1] + coupling[1:]])
    return solveh_banded(bands, (weights * values).sum(axis=1) - np.diff(np.pad(change_weights * changes, 1)))


def _find_foot_geoms(world: Simulator) -> np.ndarray:
    """Return the robot's geoms that can touch the ground."""
    ground_geoms = ground.find_foot_contacts(world.model, world.base)[:, 0]
    can_touch = ground.compute_collision_mask(world.model)[ground_geoms].any(axis=0)
    return np.flatnonzero(can_touch & introspection.find_robot_bodies(world.model)[world.model.geom_bodyid])


def _compute_foot_kinematics(world: Simulator, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the heights (rows, feet) and velocities (rows, feet, 3) of the lowest geoms."""
    points = compute_lowest_points(world.model, _find_foot_geoms(world), states)
    lowest_indices = (
        np.arange(len(states))[:, None],
        np.argsort(points.heights, axis=1)[:, :MAX_STANCE_COUNT],
    )
    return points.heights[lowest_indices], points.velocities[lowest_indices]
