"""Parsing of a column map, which gives the column, unit, sign and offset of each channel."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from surefoot.common.config_parsing import read_toml
from surefoot.common.errors import SurefootError, make_unknown_name_error
from surefoot.common.paths import PathLike
from surefoot.common.validation import validate_input
from surefoot.logs.units import RANGE_UNITS, TIME_UNITS, UNITS, normalize_unit

IMU_CHANNELS = (
    *(f"imu.quat_{axis}" for axis in "wxyz"),
    *(f"imu.{quantity}_{axis}" for quantity in ("gyro", "accel") for axis in "xyz"),
)
# Keys that bind a whole array in the model's order, and the array's name among the channels.
ARRAY_KEYS = {
    "qpos": "qpos",
    "qvel": "qvel",
    "act": "act",
    "action": "action",
    "actions": "action",
    "ctrl": "action",
    "torque": "*.torque",
    "obs": "obs",
    "observations": "obs",
}
ROBOT_CHANNEL = re.compile(
    r"\.(pos|vel|ctrl|act|torque)(_\w+|\[\d+\])?$|^imu\.(quat|gyro|accel)_|^command\.|^reward$"
    r"|^(obs|action|qpos|qvel|act|physics)\[\d+\]$",
    re.IGNORECASE,
)
_SETTING_KEYS = ("time", "episode", "period", "gap")
_RESERVED_KEYS = (*_SETTING_KEYS, *ARRAY_KEYS)
_DURATION_HINTS = dict.fromkeys(("period", "gap"), "a positive number of seconds")
_ENTRY_HINTS = {"clip": "[min, max] in SI units", "column": "a header, or a list of headers"}
_Seconds = Annotated[float, pydantic.Field(strict=True, gt=0, allow_inf_nan=False)]

ColumnMapLike = Mapping[str, Any] | PathLike | None


class MissingTimeColumnError(SurefootError):
    """A file lacks the time column that the column map names."""


class ColumnSource(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """One entry of a column map: channel = clip(sign * scale * unit * column + offset).

    `offset` and `clip` are in SI units. The field names are keys of the user's TOML file.
    """

    column: str | None = None
    columns: tuple[str, ...] = ()  # instead of `column`: the elements of an array
    unit: str | None = None
    sign: Literal[1, -1] = 1
    scale: float = 1.0
    offset: float = 0.0
    clip: tuple[float, float] | None = None

    def convert_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values` in SI units, or for a percentage of a range in -1..1 and without `offset`."""
        if self.unit in RANGE_UNITS:
            center, half_width = RANGE_UNITS[self.unit]
            return self.sign * self.scale * (values.astype(float) - center) / half_width
        factor = self.sign * self.scale * UNITS[self.unit or "rad"]
        if (factor, self.offset) != (1, 0):
            values = factor * values.astype(float) + self.offset
        return values if self.clip is None else np.clip(values, *self.clip)


@dataclass(frozen=True)
class ColumnMap:
    """A validated column map. A * in a key of `channels` matches the same text as the * in its column."""

    channels: Mapping[str, ColumnSource] = field(default_factory=dict)
    time: ColumnSource = field(default_factory=ColumnSource)
    episode_column: str | None = None  # the column of episode IDs
    period: float | None = None  # seconds between rows; overrides any timestamps
    max_gap: float | None = None  # the maximum seconds between samples to interpolate across


def matches_wildcard(pattern: str, name: str) -> bool:
    """Return whether `name` matches `pattern`, ignoring case. A * matches one or more characters."""
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".+"), name, re.IGNORECASE))


def resolve_header(label: str, name: str, headers: Collection[str]) -> str:
    """Return the header equal to `name`, else its only case-insensitive match. `label` is for the error."""
    matches = [header for header in headers if header.casefold() == name.casefold()]
    if name not in matches and len(matches) != 1:
        raise make_unknown_name_error(label, name, headers)
    return name if name in matches else matches[0]


def load_column_map(columns: ColumnMapLike) -> ColumnMap:
    """Validate and return a column map, given as a mapping or as the path of a TOML file."""
    if columns is None or isinstance(columns, Mapping):
        entries = dict(columns or {})
    else:
        entries = read_toml(Path(columns).expanduser())
        if not entries:
            raise SurefootError(f"the column map {columns} is empty; add entries to it, or omit it")
    entries = {
        key.lower() if str(key).lower() in _SETTING_KEYS else key: entry for key, entry in entries.items()
    }
    durations = {key: entries.pop(key) for key in _DURATION_HINTS if key in entries}
    durations = validate_input(dict[str, _Seconds], durations, source="the column map", hints=_DURATION_HINTS)
    sources = {name: _parse_entry(name, entry) for name, entry in _flatten_entries(entries)}
    time = sources.pop("time", ColumnSource())
    episode = sources.pop("episode", ColumnSource())
    return ColumnMap(
        sources, time, episode.column, period=durations.get("period"), max_gap=durations.get("gap")
    )


def _flatten_entries(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key and its entry. TOML parses the unquoted key `knee.pos` as a nested table."""
    for key, entry in entries.items():
        name = f"{prefix}{key}"
        is_channel = prefix or "." in name or name in _RESERVED_KEYS
        if isinstance(entry, Mapping) and not (is_channel or entry.keys() & ColumnSource.model_fields):
            yield from _flatten_entries(entry, f"{name}.")
        else:
            yield name, entry


def _parse_entry(name: str, entry: Any) -> ColumnSource:
    """Validate and return the entry for the key `name`."""
    if isinstance(entry, int | float) and "." not in name and name not in _RESERVED_KEYS:
        raise make_unknown_name_error("setting in the column map:", name, _SETTING_KEYS)
    label = f"the column map's {name}"
    source = validate_input(ColumnSource, _normalize_entry(name, entry), source=label, hints=_ENTRY_HINTS)
    if source.unit in TIME_UNITS and name != "time":
        raise SurefootError(
            f"{label} has a unit of time, which only the key time takes; "
            f'write time = {{ column = "{source.column or name}", unit = "{source.unit}" }}'
        )
    valid_units = TIME_UNITS if name == "time" else [*UNITS, *RANGE_UNITS]
    if source.unit is not None and source.unit not in valid_units:
        raise make_unknown_name_error(f"unit for {name}:", source.unit, valid_units)
    if name == "time" and source.model_fields_set - {"column", "unit"}:
        raise SurefootError(f"{label} takes only a column and a unit")
    if source.scale == 0:
        raise SurefootError(f"{label} has scale = 0; it must be nonzero")
    if source.clip and not source.clip[0] < source.clip[1]:
        raise SurefootError(f"{label} has clip = {list(source.clip)}; it must be [min, max] with min < max")
    if source.unit in RANGE_UNITS and source.clip:
        raise SurefootError(f"{label} cannot have both clip and the unit {source.unit}")
    if not (source.column or name).count("*") <= name.count("*") <= 1:
        raise SurefootError(f"{label} needs one * in both the name and the column, or none")
    return source


def _normalize_entry(name: str, entry: Any) -> dict[str, Any]:
    """Return the fields of `ColumnSource` for an entry, with `file` and `index` merged into `column`."""
    fields = dict(entry) if isinstance(entry, Mapping) else {"column": entry}
    if isinstance(fields.get("unit"), str):
        fields["unit"] = normalize_unit(fields["unit"])
    if isinstance(fields.get("column"), list | tuple) and fields["column"]:
        fields["columns"] = fields.pop("column")
    elif isinstance(column := fields.get("column"), str):
        if "file" in fields:
            column = f"{fields.pop('file')}/{column}"
        if "index" in fields:
            column = f"{column}[{fields.pop('index')}]"
        is_whole_array = name.startswith("*.") or name in ARRAY_KEYS
        fields["column"] = column.removesuffix("[*]") if is_whole_array else column
    return fields
