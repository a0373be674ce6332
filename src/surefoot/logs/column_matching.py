"""Application of a column map to the columns of one log."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.column_map import ARRAY_KEYS, ColumnMap, ColumnSource
from surefoot.logs.formats.ros import channel_names
from surefoot.logs.log import Log
from surefoot.logs.units import RANGE_UNITS, split_unit

_SLICE = re.compile(r"(.+)\[(\d*):(\d*)\]")


def apply_column_map(log: Log, column_map: ColumnMap) -> Log:
    """Return `log` with renamed and converted channels. A header's unit, as in `knee.pos (deg)`, applies too.

    An entry that binds a whole array gives the channels `KEY[i]`, which `resolve_channel_names` renames.
    """
    sources: dict[str, ColumnSource] = {}
    map_keys: dict[str, str] = {}
    for key, source in sorted(column_map.channels.items(), key=lambda entry: "*" not in entry[0]):
        matches = match_entry(log, key, source)
        _check_matches(log, key, source, matches)
        for name, (column,) in matches.items():
            if "*" not in key:  # an explicit key overrides a wildcard's channel, ignoring case
                sources = {
                    other_name: entry
                    for other_name, entry in sources.items()
                    if not _overrides_wildcard(name, other_name, map_keys)
                }
            sources[name] = source.model_copy(
                update={"column": column, "unit": source.unit or split_unit(column)[1]}
            )
            map_keys[name] = key
    map_keys = {name: map_keys[name] for name in sources}
    _check_distinct_columns(log, sources)
    default_sources, notes = _name_unmapped_columns(log, sources)
    sources |= default_sources
    log = replace(
        log,
        channels={
            name: source.convert_values(log.channels[source.column or name])
            for name, source in sources.items()
        },
        channels_with_units=frozenset(
            name.casefold() for name, source in sources.items() if source.unit or source.scale != 1
        ),
        map_keys=map_keys,
        range_offsets={name: source.offset for name, source in sources.items() if source.unit in RANGE_UNITS},
        max_gap=column_map.max_gap,
        notes=(*log.notes, *notes),
        file_stems=(),
    )
    return replace(log, period=column_map.period, time=None) if column_map.period else log


def match_entry(log: Log, key: str, source: ColumnSource) -> dict[str, list[str]]:
    """Return the columns of `log` that match one entry of a column map, by the channel that they define."""
    pattern = source.column or key
    if source.columns:
        elements = [
            match_entry(log, "element", ColumnSource(column=column)).get("element")
            for column in source.columns
        ]
        return {f"{_get_array_name(key)}[{index}]": columns or [] for index, columns in enumerate(elements)}
    candidates = {column: _remove_file_prefix(log, column) for column in log.channels}
    if matches := _match_pattern(key, pattern, candidates):
        return matches
    stem, pattern = split_file_prefix(pattern, log.file_stems)
    candidates = {column: name for column, name in candidates.items() if column.startswith(f"{stem}/")}
    return _match_pattern(key, pattern, candidates) if stem else {}


def split_file_prefix(pattern: str, stems: Collection[str]) -> tuple[str | None, str]:
    """Return the stem and the column in `state/q`, `state.q` or `state.csv:q`, else None and `pattern`."""
    for stem in sorted(stems, key=len, reverse=True):
        prefix = rf"(?:\./|/)?{re.escape(stem)}(?:\.(?:csv|tsv|txt|parquet|npz)(?:\.gz|\.bz2|\.xz|\.zst)?)?"
        if match := re.fullmatch(rf"{prefix}(?:::|[/.:])(.+)", pattern, re.IGNORECASE):
            return stem, match[1]
    return None, pattern


def _match_pattern(key: str, pattern: str, candidates: dict[str, str]) -> dict[str, list[str]]:
    """Return the columns for each channel. `candidates` gives each column's name without its file's stem."""
    start = 0
    stop = None
    if pattern not in candidates.values() and (bounds := _SLICE.fullmatch(pattern)):
        pattern = bounds[1]
        start = int(bounds[2] or 0)
        stop = int(bounds[3]) if bounds[3] else None
    expression = re.escape(pattern).replace(r"\*", "(.+)")
    matches: dict[str, list[str]] = {}
    if key.count("*") == pattern.count("*"):
        for column, text in _find_matches(f"{expression}()", candidates):
            name = f"{ARRAY_KEYS[key]}[0]" if key in ARRAY_KEYS else key.replace("*", text)
            matches.setdefault(name, []).append(column)
    if not matches and "*" not in pattern:
        for column, index in _find_matches(rf"{expression}\[(\d+)\]", candidates):
            if start <= int(index) and (stop is None or int(index) < stop):
                matches.setdefault(f"{_get_array_name(key)}[{int(index) - start}]", []).append(column)
    return matches


def _find_matches(expression: str, candidates: dict[str, str]) -> list[tuple[str, str]]:
    """Return each matching column with its first group. Case is ignored only if nothing matches exactly."""
    for flags in (re.NOFLAG, re.IGNORECASE):
        regex = re.compile(expression, flags)
        results = {
            column: regex.fullmatch(split_unit(name)[0]) or regex.fullmatch(name)
            for column, name in candidates.items()
        }
        if matches := [(column, match[1]) for column, match in results.items() if match]:
            return matches
    return []


def _get_array_name(key: str) -> str:
    return ARRAY_KEYS.get(key, key)


def _remove_file_prefix(log: Log, column: str) -> str:
    return column.partition("/")[2] if log.file_stems else column


def _overrides_wildcard(name: str, other_name: str, map_keys: dict[str, str]) -> bool:
    return "*" in map_keys[other_name] and other_name.casefold() == name.casefold()


def _check_matches(log: Log, key: str, source: ColumnSource, matches: dict[str, list[str]]) -> None:
    """Raise `SurefootError` for an entry that matches no column, or several columns for one channel."""
    pattern = source.column or list(source.columns) or key
    if not matches or not all(matches.values()):
        if (
            isinstance(pattern, str)
            and key.count("*") > pattern.count("*")
            and match_entry(log, "scalar", source).get("scalar")
        ):
            raise SurefootError(
                f"the column map's {key} needs one * in both the name and the column, or an array column, "
                f"but {pattern!r} has one value per row"
            )
        base_name = re.split(r"[\[*]", str(pattern))[0]
        causes = [note for note in log.notes if base_name and re.search(rf"\b{re.escape(base_name)}\b", note)]
        raise SurefootError(
            f"the column map takes {key} from {pattern!r}, but {log.name} has no numbers under that name; "
            + "; ".join([f"it has {format_names(_abbreviate_arrays(log.channels))}", *causes])
        )
    for columns in matches.values():
        if len(columns) > 1:
            if not str(pattern).endswith("]"):  # a whole array
                columns = [re.sub(r"\[\d+\]$", "", column) for column in columns]
            raise SurefootError(
                f"the column map takes {key} from {pattern!r}, which is ambiguous in {log.name}: it matches "
                f"{' and '.join(map(repr, columns))}; give the name in full"
                + (", as FILE/COLUMN" if log.file_stems else "")
            )


def _abbreviate_arrays(columns: Iterable[str]) -> list[str]:
    """Return the names with each array's elements as one, such as `q[0] to q[5]`."""
    groups: dict[str, list[str]] = {}
    for column in columns:
        groups.setdefault(re.sub(r"\[\d+\]$", "[]", column), []).append(column)
    return [group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}" for group in groups.values()]


def _check_distinct_columns(log: Log, sources: dict[str, ColumnSource]) -> None:
    """Raise `SurefootError` for a map that uses one column as both a measured position and a command."""
    positions = {source.column: name for name, source in sources.items() if is_position_channel(name)}
    for name, source in sources.items():
        if is_command_channel(name) and source.column in positions:
            raise SurefootError(
                f"the column map takes both {positions[source.column]} and {name} from {source.column!r} in "
                f"{log.name}; if they are in two files of one run, give their directory and write FILE/COLUMN"
            )


def is_position_channel(channel_name: str) -> bool:
    """Return whether a channel is a measured position, or an observation, which replaces one."""
    return bool(re.search(r"\.pos(_\w+|\[\d+\])?$|^(qpos|physics|obs)\[", channel_name, re.IGNORECASE))


def is_command_channel(channel_name: str) -> bool:
    """Return whether a channel is an actuator's command."""
    return bool(re.search(r"\.ctrl(\[\d+\])?$|^action\[", channel_name, re.IGNORECASE))


def _name_unmapped_columns(
    log: Log, mapped: dict[str, ColumnSource]
) -> tuple[dict[str, ColumnSource], list[str]]:
    """Return the channels for the columns that the map does not use, and notes on the ambiguous ones."""
    used_columns = {source.column for source in mapped.values()}
    mapped_names = {name.casefold() for name in mapped}
    headers = {
        column: _remove_file_prefix(log, column) for column in log.channels if column not in used_columns
    }
    headers = {column: header for column, header in headers.items() if header.casefold() not in mapped_names}
    mapped_headers = {
        name: _remove_file_prefix(log, source.column or name) for name, source in mapped.items()
    }
    ros_channels, notes = channel_names.select_channels(
        [split_unit(header)[0] for header in headers.values()], mapped_headers
    )
    header_counts = Counter(headers.values())
    sources: dict[str, ColumnSource] = {}
    for column, header in headers.items():
        name, unit = split_unit(header)
        source = ColumnSource(column=column, unit=unit)
        ros_name = ros_channels.get(name)
        if ros_name and not channel_names.is_joint_states_field(name):  # other fields also keep their header
            sources.setdefault(column, source)
        name = ros_name or name
        is_taken = (
            name.casefold() in mapped_names or name in sources or (name != header and name in header_counts)
        )
        sources.setdefault(column if is_taken or header_counts[header] > 1 else name, source)
    if duplicates := [header for header, count in header_counts.items() if count > 1]:
        notes.append(
            f"several files have {format_names(_abbreviate_arrays(duplicates))}, so those "
            "are named FILE/COLUMN; select one in the column map, or give each run its own directory"
        )
    return sources, notes
