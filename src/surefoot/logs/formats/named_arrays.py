"""Conversion of arrays with arbitrary names, from an .npz or HDF5 file, to a log."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from surefoot.common import limits
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.storage import Arrays
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats import time_column
from surefoot.logs.formats.standard_arrays import STANDARD_KEYS, has_required_keys
from surefoot.logs.formats.table import convert_table
from surefoot.logs.log import Log

_POSITIONAL_NAMES = {"actions": "action", "observations": "obs"}


def has_standard_layout(keys: Collection[str], column_map: ColumnMap) -> bool:
    """Return whether the arrays `keys` are laid out as by `Episodes.save`, with no other array in use."""
    if not has_required_keys(keys):
        return False
    has_time_array = not {"observations", "period"} & set(keys) and any(map(time_column.is_time_header, keys))
    used_keys = _get_mapped_keys(column_map) & set(keys)
    return not has_time_array and not used_keys - (set(STANDARD_KEYS) - set(_POSITIONAL_NAMES))


def convert_named_arrays(
    name: str,
    format: str,
    shapes: Mapping[str, tuple[int, ...] | None],
    load_arrays: Callable[[list[str]], Arrays],
    column_map: ColumnMap,
) -> Log:
    """Return the log in the arrays that have one row for each sample. An array `q` gives `q[0]`, `q[1]`, ...

    Args:
        name: The log's name.
        format: The log's format.
        shapes: The shape of each array in the file, or None if it does not hold numbers.
        load_arrays: Returns the arrays with the given keys, after checking their size.
        column_map: Selects the time array, and so the row count.
    """
    import polars as pl

    series_shapes = {key: shape for key, shape in shapes.items() if shape and len(shape) <= 2 and all(shape)}
    if not series_shapes:
        raise SurefootError(f"{name} has no array with rows of numbers; it has {format_names(shapes)}")
    mapped_keys = _get_mapped_keys(column_map)
    time_keys = [key for key in series_shapes if key == column_map.time.column]
    time_keys = time_keys or [key for key in series_shapes if time_column.is_time_header(key)]
    value_counts: Counter[int] = Counter()
    for key in time_keys or [key for key in series_shapes if key in mapped_keys] or series_shapes:
        value_counts[series_shapes[key][0]] += math.prod(series_shapes[key])
    row_count = value_counts.most_common(1)[0][0]

    arrays = load_arrays([key for key, shape in series_shapes.items() if shape[0] == row_count])
    limits.check_table_size(name, row_count, sum(array.size for array in arrays.values()) // row_count)
    columns = []
    for key, array in arrays.items():
        values = array.astype("int64" if array.dtype.kind in "iub" else "float64")
        is_scalar = key in time_keys and values.size == row_count
        column_name = key if key in mapped_keys else _POSITIONAL_NAMES.get(key, key)
        columns.append(pl.Series(column_name, values.ravel() if is_scalar else values))
    log = convert_table(name, format, pl.DataFrame(columns), column_map)
    ignored_labels = [
        key if shape is None else f"{key} {shape}" for key, shape in shapes.items() if key not in arrays
    ]
    notes = (
        [f"ignored arrays that are not {row_count:,} rows of numbers: {format_names(ignored_labels)}"]
        if ignored_labels
        else []
    )
    return replace(log, notes=(*notes, *log.notes))


def _get_mapped_keys(column_map: ColumnMap) -> set[str]:
    """Return the array names that the map refers to, without their indices."""
    sources = (column_map.time, *column_map.channels.values())
    columns = [column for source in sources for column in (source.column, *source.columns) if column]
    return {re.sub(r"\[.*\]$", "", column) for column in columns}
