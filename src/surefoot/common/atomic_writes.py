"""Atomic file writes: a reader gets the old contents or the new ones, never a partial file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors

from surefoot.common import locks
from surefoot.common.paths import PathLike, check_output_file


@contextmanager
def write_atomically(path: PathLike, force: bool = True) -> Iterator[Path]:
    """Yield a temporary path with the same name; it replaces `path` only if the block succeeds."""
    path = check_output_file(path, force)
    with locks.lock_file(path) as staging_directory:
        check_output_file(path, force)  # another writer may have finished first
        temporary_path = staging_directory / path.name
        with explain_write_errors(path):
            yield temporary_path
            sync_file(temporary_path)
        temporary_path.replace(path)


@contextmanager
def explain_write_errors(output: Path) -> Iterator[None]:
    """Name `output` in the errors that name no file, such as that of a full disk."""
    try:
        yield
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {output}: {error}") from error
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(output)
        raise


def sync_file(path: Path) -> None:
    """Flush the contents of the file `path` to disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
