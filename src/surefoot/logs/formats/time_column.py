"""Detection of a table's time column and its unit, and conversion to seconds."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.logs.column_map import (
    ROBOT_CHANNEL,
    ColumnMap,
    ColumnSource,
    MissingTimeColumnError,
    matches_wildcard,
    resolve_header,
)
from surefoot.logs.units import TIME_UNITS, normalize_unit, split_unit

if TYPE_CHECKING:
    import polars as pl

MAX_SAMPLE_INTERVAL = 0.5  # seconds; a longer interval means that the column has another unit
UNIX_TIME_RANGE = (1e9, 4e9)  # seconds since 1970, from 2001 to 2096
_STANDARD_HEADER = re.compile(
    r"(?:__time|%time|time|timestamp|stamp|t)(?:[ _]?[(\[]?(s|ms|us|ns)[)\]]?)?", re.IGNORECASE
)
_TIME_WORDS = {"t", "ts", "stamp", "elapsed", "clock", "date", "tick", "ticks", *TIME_UNITS}
_COUNTER_HEADER = re.compile(
    r"step|frame|index|idx|seq|row|count|sample|iter|\bid\b|^column \d", re.IGNORECASE
)
_SECONDS_HEADER = re.compile(r"(.*?)secs?", re.IGNORECASE)


def find_time_column(name: str, headers: Collection[str], source: ColumnSource) -> str | None:
    """Return the header that `source` names, else a standard time header, else None."""
    if source.column is not None:
        try:
            return resolve_header(f"time column in {name}:", source.column, headers)
        except SurefootError as error:
            raise MissingTimeColumnError(str(error)) from None
    candidates = filter(_STANDARD_HEADER.fullmatch, headers)
    return min(candidates, key=lambda header: "time" not in header.lower(), default=None)


def is_time_header(header: str) -> bool:
    """Return whether `header` has a word for time, or a unit of time, such as `elapsed` or `sim_ms`."""
    words = _split_words(header)
    has_time_word = "time" in header.lower() or not _TIME_WORDS.isdisjoint(words)
    return (
        has_time_word
        and not ROBOT_CHANNEL.search(split_unit(header)[0])
        and not re.search(r"(rad|deg|m)[/_]s\b", header)
    )


def infer_time_column(table: "pl.DataFrame", column_map: ColumnMap) -> str | None:
    """Return the column whose values look like timestamps, in a table that has no standard time header.

    That is a monotonic column with a time header, or else the first column if it increases uniformly.
    """
    patterns = [source.column or key for key, source in column_map.channels.items()]
    patterns += [column for source in column_map.channels.values() for column in source.columns]
    headers = [header for header in table.columns if is_time_header(header)]
    for header in (*headers, *table.columns[:1]):
        is_mapped = any(matches_wildcard(pattern, header) for pattern in patterns)
        if is_mapped or ROBOT_CHANNEL.search(split_unit(header)[0]) or table[header].dtype.is_nested():
            continue
        try:
            ticks, _ = _parse_timestamps(header, table[header])
        except SurefootError:  # the column holds text
            continue
        steps = ticks.cast(float).fill_nan(None).drop_nulls().diff().to_numpy()[1:]
        if len(steps) < 2 or (np.median(steps) == 1 and not _get_header_unit(header)):  # a row counter
            continue
        if _COUNTER_HEADER.search(header) and not is_time_header(header) and np.median(steps) >= 1:
            continue
        if is_time_header(header):
            smaller_fraction, larger_fraction = sorted([np.mean(steps > 0), np.mean(steps < 0)])
            if larger_fraction > 0.4 and smaller_fraction < 0.1:
                return header
        elif np.mean(np.abs(steps - np.median(steps)) < 0.5 * np.median(steps)) > 0.9 and len(steps) >= 20:
            return header
    return None


def combine_stamp_columns(table: "pl.DataFrame") -> "pl.DataFrame":
    """Return `table` with a pair of columns such as `stamp.sec` and `stamp.nanosec` as one, `stamp_ns`."""
    import polars as pl

    for match in filter(None, map(_SECONDS_HEADER.fullmatch, table.columns)):
        for suffix in ("nanosec", "nanosecs", "nsec", "nsecs"):
            headers = (match[0], match[1] + suffix)
            if all(header in table.columns and table[header].dtype.is_numeric() for header in headers):
                seconds, nanoseconds = (pl.col(header).cast(pl.Int64, strict=False) for header in headers)
                return table.with_columns(stamp_ns=seconds * 10**9 + nanoseconds).drop(headers)
    return table


def convert_to_seconds(name: str, column: "pl.Series", unit: str | None) -> tuple[np.ndarray, int, list[str]]:
    """Return the (rows,) times in seconds, NaN where blank, their origin in ns, and notes.

    The origin is the first timestamp for Unix times, and 0 otherwise. `unit` is the column map's, if any.
    """
    column, dtype_unit = _parse_timestamps(name, column)
    unit = dtype_unit or unit or _get_header_unit(column.name)
    median = float(np.nan_to_num(column.cast(float).fill_nan(None).median() or 0.0))  # type: ignore[arg-type]
    unix_unit = _find_unix_time_unit(median, [unit] if unit else TIME_UNITS)
    origin = 0
    if unix_unit:  # subtract before the cast, since float64 cannot represent Unix times in nanoseconds
        origin = column.filter((column > median / 2) & (column < 2 * median))[0]
        column = column - origin
    ticks = column.cast(float).to_numpy()
    steps = np.abs(np.diff(ticks[np.isfinite(ticks)]))
    step = np.median(steps[steps > 0]) if steps.any() else 0.0
    if not unit and step * TIME_UNITS[unix_unit or "s"] >= MAX_SAMPLE_INTERVAL:
        likely_unit = next(
            (candidate for candidate, scale in TIME_UNITS.items() if step * scale < MAX_SAMPLE_INTERVAL), "ns"
        )
        raise SurefootError(
            f"{name}: {column.name} advances by {step:g} per row, which cannot be seconds; if it is in "
            f'{likely_unit}, put time = {{ column = "{column.name}", unit = "{likely_unit}" }} '
            "in the column map"
        )
    notes = []
    if unix_unit and not unit:
        unit = unix_unit
        notes.append(f"{column.name} was read as {unix_unit} since 1970, and is counted from the first row")
    ticks_per_second = round(1 / TIME_UNITS[unit or "s"])
    return ticks / ticks_per_second, int(origin * (10**9 // ticks_per_second)), notes


def _find_unix_time_unit(timestamp: float, units: Collection[str]) -> str | None:
    """Return the one of `units` in which `timestamp` is a plausible Unix time, or None."""
    lower_bound, upper_bound = UNIX_TIME_RANGE
    return next((unit for unit in units if lower_bound < timestamp * TIME_UNITS[unit] < upper_bound), None)


def _split_words(header: str) -> list[str]:
    """Return the words of a header in lower case, with units of time in their canonical spelling."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))
    return [normalize_unit(word).lower() for word in words]


def _get_header_unit(header: str) -> str | None:
    if header == "%time":  # written by `rostopic echo -p`
        return "ns"
    if (match := _STANDARD_HEADER.fullmatch(header)) and match[1] and header.lower() != "ts":
        return match[1].lower()
    return next((word for word in reversed(_split_words(header)) if word in TIME_UNITS), None)


def _parse_timestamps(name: str, column: "pl.Series") -> tuple["pl.Series", str | None]:
    """Return a column of numbers, text or datetimes as numbers, and the unit if its dtype determines one."""
    import polars as pl

    if column.dtype == pl.String:
        text = column.str.strip_chars().replace("", None)
        if text.drop_nulls().head(1).str.contains(r"^\d{4}-\d\d-\d\d").any():
            column = text.str.to_datetime(time_unit="ns", time_zone="UTC", strict=False)
        elif (column := text.cast(pl.Int64, strict=False)).null_count() > text.null_count():
            column = text.cast(pl.Float64, strict=False)
        for row in (column.is_null() & text.is_not_null()).arg_true().head(1):
            raise SurefootError(
                f"{name}: {column.name} is {text[row]!r} in row {row}, which is not a number or an "
                "ISO 8601 time; correct or remove that row"
            )
    if column.dtype == pl.Duration:
        return column.dt.total_nanoseconds(), "ns"
    if column.dtype == pl.Datetime:
        return column.dt.epoch("ns"), "ns"
    return column.cast(pl.Int64 if column.dtype.is_integer() else pl.Float64), None
