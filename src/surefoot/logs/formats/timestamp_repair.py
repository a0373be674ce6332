"""Handling of missing, decreasing and duplicate timestamps in a table."""

from dataclasses import replace

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.logs.log import Log

MAX_DECREASING_FRACTION = 0.25  # of the rows; more means that the table is unsorted
MAX_OVERWRITTEN_FRACTION = 0.2  # of a channel's samples, that merging duplicate timestamps may discard


def repair_timestamps(log: Log) -> Log:
    """Return `log` with finite times that strictly increase within each episode, and notes on changes."""
    return _merge_duplicate_times(_split_at_time_resets(_drop_untimed_rows(log)))


def _drop_untimed_rows(log: Log) -> Log:
    """Drop the rows with no time, and those in which a logger wrote 0 for the time and every channel."""
    assert log.time is not None
    has_time = np.isfinite(log.time)
    is_zero = log.time <= 0
    for values in log.channels.values():
        is_zero[is_zero] = values[is_zero] == 0
    if is_zero.any() and (interval := log.compute_sample_interval(has_time & ~is_zero)):
        time_to_next = np.diff(log.time, append=np.inf)
        is_start_at_rest = (time_to_next > 0) & (time_to_next <= log.get_max_gap(interval))
        is_zero &= ~is_start_at_rest
    is_valid = has_time & ~is_zero
    if is_valid.all():
        return log
    if not is_valid.any():
        raise SurefootError(
            f"{log.name} has no row with a time; fill that column, or give period in the column map"
        )
    untimed_log = replace(log, time=None)  # the notes omit these rows' invalid times
    notes = [
        f"dropped rows that {cause}: {untimed_log.format_rows(np.flatnonzero(mask))}"
        for cause, mask in {"have no time": ~has_time, "are all zeros": is_zero}.items()
        if mask.any()
    ]
    terminals = np.diff(log.episode_indices[is_valid], append=-1) != 0
    return replace(
        log,
        channels={name: values[is_valid] for name, values in log.channels.items()},
        terminals=terminals,
        absorbing=np.zeros_like(terminals),
        time=log.time[is_valid],
        notes=(*log.notes, *notes),
    )


def _split_at_time_resets(log: Log) -> Log:
    """Start a new episode wherever the time decreases."""
    assert log.time is not None
    is_reset = (np.diff(log.time, append=np.inf) < 0) & ~log.terminals
    if is_reset.mean() > MAX_DECREASING_FRACTION:
        raise SurefootError(
            f"{log.name}: the time decreases in {is_reset.mean():.0%} of the rows; sort them by time"
        )
    if not is_reset.any():
        return log
    note = f"the time decreases, so an episode ends, after {log.format_rows(np.flatnonzero(is_reset))}"
    return replace(log, terminals=log.terminals | is_reset, notes=(*log.notes, note))


def _merge_duplicate_times(log: Log) -> Log:
    """Merge consecutive rows with equal times into one row that has each channel's last value."""
    assert log.time is not None
    is_last = (np.diff(log.time, append=np.inf) != 0) | log.terminals
    if is_last.all():
        return log
    duplicate_rows = np.flatnonzero(~is_last)
    merged_rows = np.cumsum(is_last) - is_last
    channels = {}
    for name, values in log.channels.items():
        is_measured = ~np.isnan(values)
        channels[name] = np.full(is_last.sum(), np.nan)
        channels[name][merged_rows[is_measured]] = values[is_measured]
        is_overwritten = channels[name][merged_rows[is_measured]] != values[is_measured]
        if is_overwritten.mean() > MAX_OVERWRITTEN_FRACTION:
            raise SurefootError(
                f"{log.name}: many rows have duplicate times, first {log.format_rows(duplicate_rows[:1])}; "
                "write the time with more digits, or give period in the column map"
            )
    return replace(
        log,
        channels=channels,
        terminals=log.terminals[is_last],
        absorbing=log.absorbing[is_last],
        time=log.time[is_last],
        notes=(*log.notes, f"merged rows with duplicate times: {log.format_rows(duplicate_rows)}"),
    )
