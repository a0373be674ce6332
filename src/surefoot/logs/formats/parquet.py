"""Reader for Parquet files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surefoot.common import limits
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats.table import convert_table
from surefoot.logs.log import Log

if TYPE_CHECKING:
    import polars as pl


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `head` starts with Parquet's magic number."""
    return head.startswith(b"PAR1")


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return the log in a Parquet file. A list column `q` gives the channels `q[0]`, `q[1]`, ..."""
    return convert_table(str(path), "parquet", load_table(path, [path]), column_map)


def load_table(name: Path, files: Sequence[Path], columns: Sequence[str] | None = None) -> "pl.DataFrame":
    """Return the concatenated rows of `files`, after checking their size. `columns` defaults to all."""
    import polars as pl

    check_declared_size(name, files, columns)
    return pl.scan_parquet(list(files), glob=False).select(columns or pl.all()).collect()


def list_columns(path: Path) -> list[str]:
    """Return the names of the top-level columns."""
    return _read_metadata(path).schema.to_arrow_schema().names


def check_declared_size(name: Path, files: Sequence[Path], columns: Sequence[str] | None = None) -> None:
    """Raise `SurefootError` if the footers of `files` declare too many values in `columns`."""
    limits.check_declared_values(name, sum(count_declared_values(file, columns) for file in files), files)


def count_declared_values(path: Path, columns: Sequence[str] | None = None) -> int:
    """Return the number of values that the footer declares in `columns`, which defaults to all.

    Each list element counts as one value, and so do each 8 bytes of text.
    """
    metadata = _read_metadata(path)  # Polars reports the row count, but not the lengths of lists
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    prefixes = tuple(f"{column}." for column in columns or ())
    value_count = 0
    for index in range(metadata.num_columns):
        if prefixes and not f"{metadata.schema.column(index).path}.".startswith(prefixes):
            continue
        chunk_counts = []
        for row_group in row_groups:
            chunk = row_group.column(index)
            chunk_counts.append(
                max(0, row_group.num_rows, chunk.num_values, chunk.total_uncompressed_size // 8)
            )
        value_count += max(sum(chunk_counts), metadata.num_rows)
    return value_count


def _read_metadata(path: Path) -> Any:
    from pyarrow.parquet import read_metadata

    with path.open("rb") as file:  # given a path, PyArrow would also try it as the URI of a remote file
        return read_metadata(file)
