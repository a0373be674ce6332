"""Detection of faults that show only in a log's values: zero-filled rows, jumps and dropped rows."""

from collections.abc import Iterable

import numpy as np

from surefoot.logs.log import Log

MIN_JUMP = 0.05  # rad or m
NOISE_QUANTILE = 0.1
NOISE_MARGIN = 64  # times NOISE_QUANTILE of the absolute errors: 8 standard deviations of Gaussian noise
WIDESPREAD_FRACTION = 0.1  # of the transitions; a fault in more of them is systematic
OUTLIER_FACTOR = 4  # times the upper quartile of the errors
MIN_DROPPED_ROW_RATIO = 1.6  # of a displacement to the one that the velocities predict
# Displacements that dropped rows cannot explain, relative to the count of those above MIN_DROPPED_ROW_RATIO.
MAX_SHORT_FRACTION = 0.2
MAX_INTERMEDIATE_FRACTION = 0.5


def find_zero_filled_rows(log: Log, channels: Iterable[np.ndarray]) -> np.ndarray:
    """Return the (rows,) mask of runs of rows in which all `channels` jump to or from exactly 0.

    Near the zero pose, even a zero-filled row causes no jump. So if most runs have one, all are returned.
    """
    channels = list(channels)
    is_zero = np.ones(len(log), dtype=bool)
    has_zero = np.zeros(len(log), dtype=bool)
    for values in channels:
        is_zero &= (values == 0) | np.isnan(values)
        has_zero |= values == 0
    is_zero &= has_zero
    if not is_zero.any():
        return is_zero
    is_at_jump = np.zeros(len(log), dtype=bool)
    episode_indices = log.episode_indices
    for values in channels:
        rows = np.flatnonzero(~np.isnan(values))
        changes = np.abs(np.diff(values[rows]))
        is_in_episode = np.diff(episode_indices[rows]) == 0
        valid_changes = changes[is_in_episode & ~is_zero[rows[:-1]] & ~is_zero[rows[1:]]]
        threshold = 3 * np.quantile(valid_changes, 0.99) if len(valid_changes) else 0
        is_jump = is_in_episode & (changes > threshold)
        is_at_jump[rows[:-1][is_jump]] = True
        is_at_jump[rows[1:][is_jump]] = True
    run_ids = np.cumsum(~is_zero & np.any([~np.isnan(values) for values in channels], axis=0))
    jump_run_ids = np.unique(run_ids[is_zero & is_at_jump])
    if 2 * len(jump_run_ids) > len(np.unique(run_ids[is_zero])):
        return is_zero
    return is_zero & np.isin(run_ids, jump_run_ids)


def find_jumps(
    displacements: np.ndarray, expected: np.ndarray, tolerances: np.ndarray, is_continuous: np.ndarray
) -> np.ndarray:
    """Return where `displacements` differ from `expected` by more than `tolerances` plus the noise.

    The result and the three arrays are (rows - 1, dim). The noise is estimated from the smallest errors,
    since corrupted rows may affect most transitions. In that case some pass the test by chance, so outliers
    among the remaining errors are returned too.
    """
    errors = np.abs(displacements - expected)
    noise = NOISE_MARGIN * np.quantile(errors[is_continuous], NOISE_QUANTILE, axis=0)
    is_jump = is_continuous[:, None] & (errors > tolerances + noise + MIN_JUMP)
    is_corrupted_dim = is_jump.sum(axis=0) > WIDESPREAD_FRACTION * is_continuous.sum()
    is_valid = is_continuous & ~is_jump.any(axis=1)
    if is_corrupted_dim.any() and is_valid.any():
        is_outlier = errors > OUTLIER_FACTOR * np.quantile(errors[is_valid], 0.75, axis=0) + 1e-6
        is_jump |= is_continuous[:, None] & is_corrupted_dim & is_outlier
    return is_jump


def find_dropped_rows(
    displacements: np.ndarray, expected: np.ndarray, is_continuous: np.ndarray
) -> np.ndarray:
    """Return the (rows - 1,) mask of transitions that may span dropped rows, in a log with no timestamps.

    A dropped row makes a displacement an integer multiple of the `expected` one; both are (rows - 1, dim).
    Contacts lengthen a few displacements too, and vibration gives ratios between the integers. So the mask
    is empty unless many ratios are high, many are near 1, and few are anything else.
    """
    squared_norms = np.vecdot(expected, expected)
    ratios = np.vecdot(displacements, expected) / np.maximum(squared_norms, 1e-12)
    # At rest, the ratio is only noise.
    is_moving = is_continuous & (squared_norms > np.quantile(squared_norms[is_continuous], 0.9) / 100)
    is_consistent = is_moving & (np.abs(ratios - 1) < 0.2)
    long_count = np.sum(is_moving & (ratios > MIN_DROPPED_ROW_RATIO))
    short_count = np.sum(is_moving & (ratios < 2 - MIN_DROPPED_ROW_RATIO))
    intermediate_count = np.sum(is_moving & (np.abs(ratios - 1.5) < 0.2))
    is_vibrating = (
        short_count > MAX_SHORT_FRACTION * long_count
        or intermediate_count > MAX_INTERMEDIATE_FRACTION * long_count
    )
    if not is_vibrating and min(long_count, is_consistent.sum()) > WIDESPREAD_FRACTION * is_continuous.sum():
        return is_continuous & ~is_consistent
    return np.zeros_like(is_continuous)


def estimate_max_displacements(displacements: np.ndarray, is_continuous: np.ndarray) -> np.ndarray:
    """Return (rows - 1, dim) bounds on `displacements`, from the largest and the adjacent ones."""
    magnitudes = np.abs(displacements) * is_continuous[:, None]
    padded = np.pad(magnitudes, ((1, 1), (0, 0)))
    adjacent_magnitudes = np.maximum(padded[:-2], padded[2:])
    return 2 * np.maximum(np.quantile(magnitudes[is_continuous], 0.98, axis=0), adjacent_magnitudes)
