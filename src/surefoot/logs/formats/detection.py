"""Detection of a log's format from its content, and dispatch to that format's reader."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats import compression, csv, hdf5, lerobot, minari, npz, parquet
from surefoot.logs.formats.ros import bag, rostopic
from surefoot.logs.log import Log

HEAD_BYTES = 1 << 16
# In order of precedence. Each module defines `can_read(path, head)`, where `head` is the first HEAD_BYTES
# of a file and is empty for a directory, and `read_log(path, column_map)`.
READERS = (minari, lerobot, bag, npz, hdf5, parquet, rostopic, csv)
# In a directory, a file with one of these suffixes is never skipped, even if it is corrupted.
LOG_SUFFIXES = (".csv", ".tsv", ".npz", ".parquet", ".h5", ".hdf5", ".mcap", ".db3", ".bag")
SUPPORTED_FORMATS = (
    "CSV or TSV in UTF-8, .npz, Parquet, Minari, D4RL or d3rlpy HDF5, ExORL, OGBench, LeRobot or a ROS bag"
)


def find_reader(path: Path) -> ModuleType | None:
    """Return the module of `READERS` for the file or directory at `path`, or None."""
    try:
        head = b""
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES)
        return next((reader for reader in READERS if reader.can_read(path, head)), None)
    except OSError as error:
        raise SurefootError(f"{path} cannot be opened: {error.strerror}") from error


def is_log(path: Path) -> bool:
    """Return whether an entry of a directory is a log, by its suffix or its content."""
    has_log_suffix = path.is_file() and compression.remove_suffix(path).suffix.lower() in LOG_SUFFIXES
    return has_log_suffix or find_reader(path) is not None


def read_unmapped_log(path: Path, column_map: ColumnMap) -> Log:
    """Return the log at `path`, which may be compressed, with its channels named as in the file."""
    if not path.exists():
        raise SurefootError(f"the log {path} does not exist")
    plain_path = path
    try:
        with compression.decompress_file(path) as plain_path, np.errstate(all="ignore"):
            reader = find_reader(plain_path)
            if reader is None:
                is_empty = plain_path.is_file() and not plain_path.stat().st_size
                cause = "is empty, so it is" if is_empty else "is"
                raise SurefootError(f"{path} {cause} not a log that can be read; give {SUPPORTED_FORMATS}")
            log = reader.read_log(plain_path, column_map)
            limits.check_table_size(path, len(log), len(log.channels))
            return replace(log, name=str(path))
    except SurefootError as error:
        error.args = (str(error).replace(str(plain_path), str(path)),)
        raise
    except PermissionError as error:
        raise SurefootError(f"{path} cannot be opened: {error.strerror}") from error
    except BaseException as error:  # each format's library has different exceptions for a corrupted file
        is_polars_panic = type(error).__name__ == "PanicException"
        if not (isinstance(error, Exception) or is_polars_panic):
            raise
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise SurefootError(
            f"{path} is truncated, corrupted or in an unsupported layout ({cause}); write it again"
        ) from error
