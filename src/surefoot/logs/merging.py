"""Merging of a run that was recorded in several files, such as one of states and one of commands."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.column_map import ROBOT_CHANNEL, ColumnMap
from surefoot.logs.column_matching import (
    is_command_channel,
    is_position_channel,
    match_entry,
    split_file_prefix,
)
from surefoot.logs.formats.ros import channel_names
from surefoot.logs.log import Log
from surefoot.logs.units import split_unit

MIN_OVERLAP = 0.5  # of the shorter file's duration
TIME_RESOLUTION = 1e-6  # seconds; closer times in different files are one row
_COMMAND_STEM = re.compile(r"cmd|command|control|ctrl|action|target|setpoint", re.IGNORECASE)


def is_single_run(logs: Mapping[str, Log], column_map: ColumnMap) -> bool:
    """Return whether unmapped `logs`, by file stem, belong to one run and are not independent runs."""
    for key, source in column_map.channels.items():
        has_file_prefix = any(
            split_file_prefix(column, logs)[0] for column in source.columns or [source.column or key]
        )
        if has_file_prefix and not any(any(match_entry(log, key, source).values()) for log in logs.values()):
            return True
    channels = [_get_robot_channels(log, column_map) for log in logs.values()]
    is_disjoint = all(left.keys().isdisjoint(right) for left, right in itertools.combinations(channels, 2))
    complete_file_count = sum(map(_has_positions_and_commands, channels))
    if complete_file_count:  # the other files can only add sensors, such as an IMU
        return complete_file_count == 1 and is_disjoint and all(channels)
    command_file_count = sum(bool(_COMMAND_STEM.search(stem)) for stem in logs)
    return (is_disjoint and sum(map(bool, channels)) > 1) or 0 < command_file_count < len(logs)


def _has_positions_and_commands(channels: dict[str, str]) -> bool:
    """Return whether a file has both positions and commands, in different columns."""
    position_columns = {column for name, column in channels.items() if is_position_channel(name)}
    command_columns = {column for name, column in channels.items() if is_command_channel(name)}
    return bool(position_columns and command_columns - position_columns)


def _get_robot_channels(log: Log, column_map: ColumnMap) -> dict[str, str]:
    """Return the column of each of a robot's channels that `log` has, by name or through the map."""
    mapped_channels = {
        name: columns[0]
        for key, source in column_map.channels.items()
        for name, columns in match_entry(log, key, source).items()
        if columns
    }
    columns = {
        split_unit(column)[0]: column for column in log.channels if column not in mapped_channels.values()
    }
    ros_channels, _ = channel_names.select_channels(columns, mapped_channels)
    channels = {ros_channels.get(header, header): column for header, column in columns.items()}
    channels = {name: column for name, column in channels.items() if ROBOT_CHANNEL.search(name)}
    return {name.casefold(): column for name, column in (channels | mapped_channels).items()}


def merge_files(name: str, logs: Mapping[str, Log]) -> Log:
    """Return one log on the union of the timestamps of `logs`, with channels named `STEM/column`."""
    first_log = next(iter(logs.values()))
    if all(log.time is not None for log in logs.values()):
        time, terminals, row_indices = _align_clocks(name, logs)
    elif all(log.time is None and len(log) == len(first_log) for log in logs.values()):
        time = None
        terminals = np.any([log.terminals for log in logs.values()], axis=0)
        row_indices = [np.arange(len(first_log))] * len(logs)
    else:
        untimed_stems = [stem for stem, log in logs.items() if log.time is None]
        raise SurefootError(
            f"{name}: {format_names(logs)} belong to one run, but cannot be aligned without a time column in "
            f"{format_names(untimed_stems)}; give every file a time column on one clock, "
            "or move unrelated files to another directory"
        )
    limits.check_table_size(name, len(terminals), sum(len(log.channels) for log in logs.values()))
    channels = {}
    for (stem, log), rows in zip(logs.items(), row_indices, strict=True):
        for column, values in log.channels.items():
            channels[f"{stem}/{column}"] = np.full(len(terminals), np.nan)
            channels[f"{stem}/{column}"][rows] = values
    notes = [f"{stem}: {note}" for stem, log in logs.items() for note in log.notes]
    return replace(
        first_log,
        name=name,
        channels=channels,
        terminals=terminals,
        absorbing=np.zeros_like(terminals),
        time=time,
        notes=(f"read {format_names(logs)} as one run", *notes),
        file_stems=tuple(logs),
    )


def _align_clocks(name: str, logs: Mapping[str, Log]) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the merged (rows,) time and terminals, and for each log the merged row of each of its rows."""
    origin_ns = next(iter(logs.values())).time_origin_ns
    times = [np.asarray(log.time) + (log.time_origin_ns - origin_ns) / 1e9 for log in logs.values()]
    episodes = [log.episode_indices for log in logs.values()]
    if len({episode[-1] for episode in episodes}) > 1:
        counts = [f"{stem} has {log.terminals.sum()}" for stem, log in logs.items()]
        raise SurefootError(
            f"{name}: the files of one run need equal numbers of episodes, but {format_names(counts)}; "
            "sort their rows by time, or give each episode its own directory"
        )
    overlap = min(time.max() for time in times) - max(time.min() for time in times)
    if overlap < MIN_OVERLAP * min(np.ptp(time) for time in times):
        time_ranges = [
            f"{stem} from {time.min() + origin_ns / 1e9:.3f} to {time.max() + origin_ns / 1e9:.3f} s"
            for stem, time in zip(logs, times, strict=True)
        ]
        raise SurefootError(
            f"{name}: the files of one run are not on one clock: {format_names(time_ranges)}; "
            "write their times with one origin"
        )
    time = np.concatenate(times)
    episode = np.concatenate(episodes)
    order = np.lexsort((time, episode))
    is_new_episode = np.diff(episode[order], prepend=-1) != 0
    is_new_row = is_new_episode | (np.diff(time[order], prepend=-np.inf) > TIME_RESOLUTION)
    row_indices = np.empty(len(time), int)
    row_indices[order] = np.cumsum(is_new_row) - 1
    terminals = np.append(is_new_episode[is_new_row][1:], True)
    return (
        time[order][is_new_row],
        terminals,
        np.split(row_indices, np.cumsum([len(time) for time in times])[:-1]),
    )
