"""Conversion of a Polars table, from any file format, to a log."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.column_map import ColumnMap, MissingTimeColumnError, resolve_header
from surefoot.logs.formats import time_column
from surefoot.logs.formats.list_cells import parse_list_cells
from surefoot.logs.formats.standard_arrays import split_into_channels
from surefoot.logs.formats.timestamp_repair import repair_timestamps
from surefoot.logs.log import Channels, Log
from surefoot.logs.units import split_unit

if TYPE_CHECKING:
    import polars as pl

EPISODE_HEADERS = ("episode", "episode_index", "episode_id")
DONE_HEADERS = ("terminals", "terminal", "done", "timeouts")
TRUE_STRINGS = ["1", "1.0", "true", "t", "yes", "y"]
FALSE_STRINGS = ["0", "0.0", "false", "f", "no", "n", "nan", ""]
MIN_REGULAR_FRACTION = 0.8  # of the lists in a column, that must have one length


class NoNumericColumnsError(SurefootError):
    """A table has only text besides its time, as a list of events does."""


def convert_table(name: str, format: str, table: "pl.DataFrame", column_map: ColumnMap) -> Log:
    """Return a log with a channel for each numeric column, except the time, episode and done columns."""
    time_header = time_column.find_time_column(name, table.columns, column_map.time)
    inference_notes = []
    if time_header is None and not column_map.period:
        table = time_column.combine_stamp_columns(table)
        time_header = time_column.find_time_column(name, table.columns, column_map.time)
        time_header = time_header or time_column.infer_time_column(table, column_map)
        if time_header is None and column_map.time.unit:
            raise MissingTimeColumnError(
                f"the column map gives a unit for time, but {name} has no time column; name it, as in time = "
                f'{{ column = "NAME", unit = "{column_map.time.unit}" }}, from: {format_names(table.columns)}'
            )
        inference_notes = [f"the column {time_header} was read as the time"] if time_header else []
    episode_header = find_episode_column(name, table.columns, column_map)
    done_headers = [header for header in table.columns if header.lower() in DONE_HEADERS]
    channels, notes = _extract_channels(
        [column for column in table if column.name not in (time_header, episode_header, *done_headers)]
    )
    if not channels:
        raise NoNumericColumnsError(f"{name} has no numeric columns, only {format_names(table.columns)}")

    terminals = np.arange(len(table)) == len(table) - 1
    if episode_header:
        terminals[:-1] |= np.diff(table[episode_header].forward_fill().rle_id().to_numpy()) != 0
    for header in done_headers:
        terminals |= _parse_done_flags(name, table[header])
    log = Log(name, format, channels, terminals, np.zeros_like(terminals), notes=tuple(notes))
    if time_header is None or column_map.period:
        return log
    time, origin_ns, unit_notes = time_column.convert_to_seconds(
        name, table[time_header], column_map.time.unit
    )
    notes += inference_notes + unit_notes
    return repair_timestamps(replace(log, time=time, time_origin_ns=origin_ns, notes=tuple(notes)))


def find_episode_column(name: str, headers: list[str], column_map: ColumnMap) -> str | None:
    """Return the episode ID header that `column_map` names, else a standard one, else None."""
    if column_map.episode_column is not None:
        return resolve_header(f"episode column in {name}:", column_map.episode_column, headers)
    return next((header for header in headers if header.lower() in EPISODE_HEADERS), None)


def _parse_done_flags(name: str, column: "pl.Series") -> np.ndarray:
    """Return a column of booleans in any common spelling as a (rows,) mask."""
    strings = column.cast(str).str.strip_chars().str.to_lowercase().fill_null("")
    for row in (~strings.is_in(TRUE_STRINGS + FALSE_STRINGS)).arg_true().head(1):
        raise SurefootError(
            f"{name}: {column.name} is {column[row]!r} in row {row}; write true or false, or 1 or 0, "
            "or rename the column if it does not mark the ends of episodes"
        )
    return strings.is_in(TRUE_STRINGS).to_numpy()


def _extract_channels(columns: "list[pl.Series]") -> tuple[Channels, list[str]]:
    """Return a channel for each numeric column or list element, and notes on what was dropped."""
    import polars as pl

    channels: Channels = {}
    text_names = []
    ragged_cells = []
    for column in columns:
        if column.dtype == pl.String:
            column = parse_list_cells(column)
        if column.dtype == pl.List and (lengths := column.list.len()).max():
            length = lengths.drop_nulls().mode().sort()[-1]
            limits.check_table_size(column.name, len(column), length)
            if length and (lengths == length).sum() > MIN_REGULAR_FRACTION * lengths.count():
                ragged_cells += [f"{column.name} in row {row}" for row in (lengths != length).arg_true()]
                column = pl.select(pl.when(lengths == length).then(column)).to_series().list.to_array(length)
        if isinstance(column.dtype, pl.Array) and column.dtype.inner.is_numeric():
            array_name, unit = split_unit(column.name)
            suffix = f" ({unit})" if unit else ""
            elements = split_into_channels(array_name, column.to_numpy())
            channels |= {name + suffix: values for name, values in elements.items()}
        elif column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            channels[column.name] = column.cast(float).to_numpy()
        else:
            text_names.append(column.name)
    infinite_names = [name for name, values in channels.items() if np.isinf(values).any()]
    channels |= {name: np.where(np.isinf(channels[name]), np.nan, channels[name]) for name in infinite_names}
    blank_names = [name for name, values in channels.items() if np.isnan(values).all()]
    causes = {
        "dropped columns that are not numbers": text_names,
        "lists with another length than the column's others are read as blanks": ragged_cells,
        "dropped columns that are blank or NaN throughout": blank_names,
        "infinite values are read as blanks in": infinite_names,
    }
    notes = [f"{cause}: {format_names(names)}" for cause, names in causes.items() if names]
    return {name: values for name, values in channels.items() if name not in blank_names}, notes
