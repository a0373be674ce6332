"""Segmentation of a log at gaps in its timestamps."""

from collections.abc import Iterable

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.logs.log import Log

DROPOUT_INTERVALS = 1.9  # sample intervals without a sample that imply a dropped one
MAX_TIME = 1e10  # seconds; beyond this, float64 cannot resolve microseconds
MAX_INTERPOLATED_FRACTION = 0.1  # of the transitions


def compute_monotonic_time(log: Log, period: float) -> tuple[np.ndarray, list[str]]:
    """Return (rows,) seconds that increase through the whole log, across episodes, and notes.

    `period` is the seconds between rows for a log with neither timestamps nor a period.
    """
    max_time = len(log) * (log.period or period) if log.time is None else np.abs(log.time).max()
    if max_time > MAX_TIME:
        raise SurefootError(
            f"{log.name} has a time of {max_time:.3g} s, over the limit of {MAX_TIME:g}; "
            "correct it, or give the time's unit or the period in the column map"
        )
    if log.time is None:
        notes = (
            [] if log.period else [f"there are no timestamps, so rows are assumed to be {period:g} s apart"]
        )
        return np.arange(len(log)) * (log.period or period), notes
    episode_offsets = np.where(log.terminals[:-1], 1 - np.diff(log.time), 0)  # 1 s between episodes
    return log.time - log.time[0] + compute_prefix_sums(episode_offsets), []


def compute_prefix_sums(increments: np.ndarray) -> np.ndarray:
    """Return the (rows, ...) cumulative sums of `increments` (rows - 1, ...), starting from 0."""
    return np.concatenate([np.zeros((1, *increments.shape[1:])), np.cumsum(increments, axis=0)])


def compute_segment_bounds(is_continuous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the first and the last row of its segment. Each array is (rows,)."""
    last_rows = np.flatnonzero(np.append(~is_continuous, True))
    lengths = np.diff(last_rows, prepend=-1)
    return np.repeat(last_rows - lengths + 1, lengths), np.repeat(last_rows, lengths)


def find_neighbor_samples(is_measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the measured row at or before it and the one at or after it.

    Each array is (rows,). Where a row has no sample on one side, the nearest sample is used.
    """
    measured_rows = np.flatnonzero(is_measured)
    previous_indices = np.cumsum(is_measured) - 1
    next_indices = np.minimum(previous_indices + ~is_measured, len(measured_rows) - 1)
    return measured_rows[np.maximum(previous_indices, 0)], measured_rows[next_indices]


def find_continuous_transitions(
    log: Log, time: np.ndarray, states: Iterable[np.ndarray], commands: Iterable[np.ndarray], period: float
) -> tuple[np.ndarray, list[str]]:
    """Return the (rows - 1,) mask of transitions at which no channel has a gap, and notes.

    Dropped control steps are interpolated across, unless they exceed `MAX_INTERPOLATED_FRACTION`.

    Args:
        log: The log whose episode boundaries and maximum gap apply.
        time: (rows,) seconds, from `compute_monotonic_time`.
        states: (rows,) channels that are interpolated, and so need a sample on both sides.
        commands: (rows,) channels that are held, and so need only an earlier sample.
        period: The control period in seconds.
    """
    rows = np.arange(len(log) - 1)
    episode_indices = log.episode_indices
    is_in_episode = ~log.terminals[:-1]
    is_continuous = is_in_episode.copy()
    is_dropout = np.zeros_like(is_in_episode)
    is_dropped_step = np.zeros_like(is_in_episode)
    masks = [(~np.isnan(values), False) for values in states]
    masks += [(~np.isnan(values), True) for values in commands]
    unique_masks = {(mask.tobytes(), is_command): (mask, is_command) for mask, is_command in masks}
    for is_measured, is_command in unique_masks.values():
        intervals = np.diff(time[is_measured])[np.diff(episode_indices[is_measured]) == 0]
        if not len(intervals):
            intervals = np.diff(time)
        if not is_measured.any() or not len(intervals):
            raise make_no_transitions_error(log)
        previous_rows, next_rows = find_neighbor_samples(is_measured)
        start_rows = previous_rows[:-1]
        end_rows = rows + 1 if is_command else next_rows[1:]
        durations = time[end_rows] - time[start_rows]
        median_interval = float(np.median(intervals))
        is_continuous &= (start_rows <= rows) & (end_rows > rows)
        is_continuous &= episode_indices[start_rows] == episode_indices[end_rows]
        is_continuous &= durations <= log.get_max_gap(median_interval)
        is_dropout |= durations > DROPOUT_INTERVALS * median_interval
        if not (is_command or log.max_gap) and np.quantile(intervals, 0.1) < 1.5 * period:
            is_dropped_step |= durations > DROPOUT_INTERVALS * period
    if (is_dropped_step & is_continuous).sum() > MAX_INTERPOLATED_FRACTION * is_continuous.sum():
        is_continuous &= ~is_dropped_step
    causes = {
        "split at gaps in the data": is_in_episode & ~is_continuous,
        "interpolated across short dropouts": is_dropout & is_continuous,
    }
    first_rows = {
        cause: np.flatnonzero(np.diff(mask, prepend=False) & mask) for cause, mask in causes.items()
    }
    notes = [
        f"{cause} after {log.format_rows(indices)}" for cause, indices in first_rows.items() if len(indices)
    ]
    return is_continuous, notes


def make_no_transitions_error(log: Log) -> SurefootError:
    """Return the error for a log with no segment of at least one control step."""
    return SurefootError(
        f"{log.name} has no continuous segment as long as one step; give a longer log, or if its channels "
        "are sampled unevenly, set gap in the column map to the maximum seconds between samples"
    )
