"""Detection of a second publisher on a topic of joint states. ROS 2 bags do not record the publisher."""

import numpy as np

MIN_RUN_COUNT = 5
MIN_JUMP_FRACTION = 0.1  # of the runs; the robot may rest at the constant positions during the others
MIN_DISTINCT_VALUES = 20  # fewer are a command that switches between levels
MAX_RUN_SECONDS = 0.25
MIN_JUMP = 0.02  # rad or m
MAX_CONFLICT_FRACTION = 0.2  # of a topic's messages


def find_constant_publisher(positions: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the (messages,) mask of identical messages that keep interrupting a continuous motion.

    `joint_state_publisher` sends such messages when it runs beside a driver.

    Args:
        positions: (messages, joints), NaN where a message lacks a joint.
        time: (messages,) seconds.
    """
    _, pose_ids = np.unique(np.nan_to_num(positions, nan=np.finfo(float).max), axis=0, return_inverse=True)
    pose_ids = pose_ids.ravel()
    run_counts = np.bincount(pose_ids[np.diff(pose_ids, prepend=-1) != 0])
    for pose_id in np.argsort(-run_counts, kind="stable")[:3]:
        is_candidate = pose_ids == pose_id
        if run_counts[pose_id] >= MIN_RUN_COUNT and any(
            _interrupts_motion(values, is_candidate, time) for values in positions.T
        ):
            return is_candidate
    return np.zeros(len(positions), dtype=bool)


def _interrupts_motion(values: np.ndarray, is_candidate: np.ndarray, time: np.ndarray) -> bool:
    """Return whether one joint's `values` often jump to the candidates' value and straight back."""
    other_indices = np.flatnonzero(np.isfinite(values) & ~is_candidate)
    other_values = values[other_indices]
    if len(np.unique(other_values)) < MIN_DISTINCT_VALUES:
        return False
    is_interrupted = np.diff(np.cumsum(is_candidate)[other_indices]) > 0
    steps = np.abs(np.diff(other_values))
    distances = np.abs(other_values - values[is_candidate][0])
    is_jump = (
        np.minimum(distances[:-1], distances[1:]) > 2 * np.maximum(steps, np.quantile(steps, 0.9)) + MIN_JUMP
    )
    is_jump &= is_interrupted & (np.diff(time[other_indices]) < MAX_RUN_SECONDS)
    return bool(is_jump.sum() >= max(MIN_RUN_COUNT, MIN_JUMP_FRACTION * is_interrupted.sum()))


def find_stamp_conflicts(positions: np.ndarray, stamps_ns: np.ndarray) -> np.ndarray:
    """Return the (messages,) mask of messages that share a stamp but disagree on a joint's position.

    `positions` is (messages, joints). A stamp of 0, or one that never changes, counts as no stamp.
    """
    unique_stamps, stamp_indices = np.unique(stamps_ns, return_inverse=True)
    if np.count_nonzero(unique_stamps) < 2 or len(unique_stamps) == len(stamps_ns):
        return np.zeros(len(positions), dtype=bool)
    lower_bounds = np.full((len(unique_stamps), positions.shape[1]), np.nan)
    upper_bounds = lower_bounds.copy()
    np.fmin.at(lower_bounds, stamp_indices, positions)
    np.fmax.at(upper_bounds, stamp_indices, positions)
    return (upper_bounds - lower_bounds > MIN_JUMP).any(axis=1)[stamp_indices] & (stamps_ns != 0)
