"""Conversion of an IMU's channels to the orientation and angular velocity of a moving base."""

import numpy as np
from scipy.spatial.transform import Rotation

from surefoot.logs.column_map import IMU_CHANNELS
from surefoot.logs.log import Channels, Log
from surefoot.logs.preprocessing import gaps
from surefoot.logs.preprocessing.quaternion_order import check_quaternion_order
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.sensors import get_state_units
from surefoot.worlds.mujoco.simulator import Simulator

QUATERNION = IMU_CHANNELS[:4]
GYROSCOPE = IMU_CHANNELS[4:7]
ACCELEROMETER = IMU_CHANNELS[7:]


def compute_mounting_pose(world: Simulator) -> tuple[np.ndarray, Rotation]:
    """Return the IMU's position (3,) and orientation in the frame of the base."""
    if world.base is None or world.robot.imu is None:
        return np.zeros(3), Rotation.identity()
    data = introspection.make_data_at_qpos(world.model, world.home_qpos)
    site = introspection.list_names(world.model, "site").index(world.robot.imu)
    base_frame = data.xmat[world.base.body_id].reshape(3, 3)
    position = base_frame.T @ (data.site_xpos[site] - data.xpos[world.base.body_id])
    return position, Rotation.from_matrix(base_frame.T @ data.site_xmat[site].reshape(3, 3))


def _compute_mounting_motion(
    world: Simulator, state_channels: Channels, time: np.ndarray
) -> tuple[Rotation, np.ndarray]:
    """Return the IMU's orientation and angular velocity in the frame of the base.

    They have a row for each of `time` if logged joints, such as a waist, lie between the two.
    """
    model = world.model
    if world.base is None or not world.base.is_free or world.robot.imu is None:
        return compute_mounting_pose(world)[1], np.zeros(3)
    site_id = introspection.list_names(model, "site").index(world.robot.imu)
    joint_ids = introspection.list_chain_joints(model, model.site_bodyid[site_id])
    state_names = list(get_state_units(model))

    def interpolate_channel(state_index: int) -> np.ndarray | None:
        values = state_channels.get(state_names[state_index], np.full(len(time), np.nan))
        is_measured = ~np.isnan(values)
        return np.interp(time, time[is_measured], values[is_measured]) if is_measured.any() else None

    # Each hinge rotates the IMU about its axis in the home pose, after the hinges nearer to the base.
    data = introspection.make_data_at_qpos(model, world.home_qpos)
    base_frame = data.xmat[world.base.body_id].reshape(3, 3)
    rotation = Rotation.identity()
    angular_velocity = np.zeros(3)
    for joint_id in joint_ids:
        qpos_index = model.jnt_qposadr[joint_id]
        angles = interpolate_channel(qpos_index)
        if angles is None or model.jnt_type[joint_id] != introspection.HINGE:
            continue
        speeds = interpolate_channel(model.nq + model.jnt_dofadr[joint_id])
        speeds = np.gradient(angles, time) if speeds is None else speeds
        axis = base_frame.T @ data.xaxis[joint_id]
        angular_velocity = angular_velocity + rotation.apply(axis) * speeds[:, None]
        rotation = rotation * Rotation.from_rotvec(np.outer(angles - world.home_qpos[qpos_index], axis))
    return rotation * compute_mounting_pose(world)[1], angular_velocity


def compute_base_channels(
    log: Log, world: Simulator, imu_channels: Channels, state_channels: Channels
) -> Channels:
    """Return the channels of the base's rotation that `imu_channels` determine. NaN stays NaN."""
    model = world.model
    if world.base is None or not imu_channels.keys() >= set(QUATERNION):
        return {}
    quaternions = np.column_stack([imu_channels[name] for name in QUATERNION])
    gyroscope = np.column_stack([imu_channels.get(name, np.full(len(log), np.nan)) for name in GYROSCOPE])
    time = np.arange(len(log)) * (log.period or world.period) if log.time is None else log.time
    check_quaternion_order(f"{log.name}: {QUATERNION[0]} to {QUATERNION[-1]}", quaternions, gyroscope, time)

    monotonic_time, _ = gaps.compute_monotonic_time(log, world.period)
    mounting, mounting_velocity = _compute_mounting_motion(world, state_channels, monotonic_time)
    # The quaternion product is expanded over a basis, so that the later checks still see the logged norms.
    basis = Rotation.from_quat(np.eye(4), scalar_first=True)
    products = np.stack(
        [(basis[index] * mounting.inv()).as_quat(scalar_first=True) for index in range(4)], -2
    )
    quaternions = (quaternions[:, None] @ products)[:, 0]
    angular_velocities = (mounting.as_matrix() @ gyroscope[..., None])[..., 0] - mounting_velocity

    names = list(get_state_units(model))
    joints = [joint for joint in world.base.joint_ids if model.jnt_type[joint] != introspection.SLIDE]
    if len(joints) != 1 or (world.base.can_yaw and not world.base.is_free):
        return {}
    qpos_index = model.jnt_qposadr[joints[0]]
    qvel_index = model.nq + model.jnt_dofadr[joints[0]]
    if world.base.is_free:
        names = names[qpos_index + 3 : qpos_index + 7] + names[qvel_index + 3 : qvel_index + 6]
        return dict(zip(names, np.hstack([quaternions, angular_velocities]).T, strict=True))
    # A planar robot has one hinge. Its angle follows from the vertical, regardless of the IMU's yaw.
    axis = model.jnt_axis[joints[0]]
    reference = introspection.make_data_at_qpos(model, model.qpos0).xmat[world.base.body_id][6:]
    w, x, y, z = quaternions.T
    vertical = np.column_stack([2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z])
    angles = model.qpos0[qpos_index] + np.arctan2(np.cross(vertical, reference) @ axis, vertical @ reference)
    return {names[qpos_index]: angles, names[qvel_index]: angular_velocities @ axis}
