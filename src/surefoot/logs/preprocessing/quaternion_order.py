"""Detection of quaternions that are stored as x, y, z, w under the names w, x, y, z."""

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.logs.preprocessing.gaps import compute_prefix_sums
from surefoot.logs.preprocessing.rotations import compute_rotation_vectors

WINDOW_SECONDS = 0.04  # long enough for a rotation to exceed the sensor noise
MIN_WINDOW_COUNT = 20
MIN_SIMILARITY = 0.6  # cosine similarity of the rotations from the two sources
MIN_SIMILARITY_GAIN = 0.3
MAX_SPEED_RATIO = 10.0


def check_quaternion_order(
    label: str, quaternions: np.ndarray, angular_velocities: np.ndarray, time: np.ndarray
) -> None:
    """Raise `SurefootError` if the quaternions match the angular velocities only when read as x, y, z, w.

    Angular velocities in degrees per second raise it too.

    Args:
        label: The log and channels for the message, such as "run.csv: imu.quat_w to imu.quat_z".
        quaternions: (rows, 4), expected in w, x, y, z order. Rows with NaN are ignored.
        angular_velocities: (rows, 3) in the body frame, in rad/s. Rows with NaN are ignored.
        time: (rows,) seconds. Windows that contain a gap or a restart are ignored.
    """
    is_measured = np.isfinite(quaternions).all(axis=1) & np.isfinite(angular_velocities).all(axis=1)
    quaternions = quaternions[is_measured]
    angular_velocities = angular_velocities[is_measured]
    intervals = np.diff(time[is_measured])
    if len(intervals) < MIN_WINDOW_COUNT or (median_interval := np.median(intervals)) <= 0:
        return
    boundaries = np.arange(0, len(quaternions), max(1, round(WINDOW_SECONDS / median_interval)))
    is_gap = (intervals <= 0) | (intervals > 3 * median_interval)
    is_continuous = np.diff(compute_prefix_sums(is_gap)[boundaries]) == 0
    if is_continuous.sum() < MIN_WINDOW_COUNT:
        return
    increments = (angular_velocities[:-1] + angular_velocities[1:]) / 2 * intervals[:, None]
    expected_rotations = np.diff(compute_prefix_sums(increments)[boundaries], axis=0)[is_continuous]

    def compute_rotations(samples: np.ndarray) -> np.ndarray:
        return compute_rotation_vectors(samples[:-1], samples[1:])[is_continuous]

    def compute_similarity(samples: np.ndarray) -> float:
        rotations = compute_rotations(samples)
        norm_product = np.linalg.norm(rotations) * np.linalg.norm(expected_rotations)
        return float(np.sum(rotations * expected_rotations) / max(norm_product, 1e-12))

    scalar_first = compute_similarity(quaternions[boundaries])
    rotations = compute_rotations(quaternions[boundaries])
    is_too_slow = np.linalg.norm(expected_rotations) > MAX_SPEED_RATIO * np.linalg.norm(rotations)
    if scalar_first > MIN_SIMILARITY and is_too_slow:
        raise SurefootError(
            f"{label} rotate far more slowly than the angular velocity implies; "
            'if that is in degrees, give it unit = "deg/s" in the column map'
        )
    scalar_last = compute_similarity(np.roll(quaternions[boundaries], 1, axis=1))
    if scalar_last > max(MIN_SIMILARITY, scalar_first + MIN_SIMILARITY_GAIN):
        raise SurefootError(
            f"{label} hold a quaternion in x, y, z, w order, not w, x, y, z: its correlation with the "
            f"angular velocity is {scalar_first:.2f} as named and {scalar_last:.2f} reordered; in the column "
            "map, take w from the last of the four columns and x, y, z from the first three"
        )
