"""The type of a path argument, and checks that an output can be written to a path."""

import os
import tempfile
from pathlib import Path

from surefoot.common import locks
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError

PathLike = str | os.PathLike[str]


def check_output_path(path: PathLike, force: bool) -> Path:
    """Return `path`, expanded, if an output can be written there. Call it before the computation.

    Without `force`, `path` must be absent or an empty directory.
    """
    path = Path(path).expanduser()
    if not force and os.path.lexists(path) and not is_empty_directory(path):
        raise SurefootError(
            f"{path} already exists; "
            f"choose another name, or overwrite it with {format_argument('force', True)}"
        )
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise SurefootError(f"{path} is a device, pipe or socket; give the name of a regular file")
    _check_writable(path)
    return path


def is_empty_directory(path: Path) -> bool:
    """Return whether `path` is a directory that holds at most the work directories of writers."""
    return path.is_dir() and all(map(locks.is_work_directory, path.iterdir()))


def _check_writable(path: Path) -> None:
    """Write a temporary file in the nearest existing directory: permission bits do not show every failure."""
    directory = path if path.is_dir() else next(filter(os.path.lexists, path.absolute().parents))
    if not directory.is_dir():
        raise SurefootError(f"cannot write {path}: {directory} is not a directory")
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise SurefootError(f"cannot write {path}: {error.strerror} (in {directory})") from error


def check_output_file(path: PathLike, force: bool) -> Path:
    """Return `path`, expanded, if a file can be written there."""
    if Path(path).expanduser().is_dir():
        raise SurefootError(f"{path} is a directory; give a file name")
    return check_output_path(path, force)
