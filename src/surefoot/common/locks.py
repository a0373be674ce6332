"""Exclusive locks on outputs, and cleanup of the staged files of killed writers.

A writer owns a hidden work directory, which holds its lock file and its staged files. It is inside an output
that is a directory, and beside one that is a file. The operating system releases the lock of a process that
dies, so a work directory that can be locked has no live writer. Releasing a lock removes its work directory.
"""

import hashlib
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import filelock

from surefoot.common.errors import SurefootError

WORK_DIRECTORY_PREFIX = ".surefoot-incoming"
WRITE_TIMEOUT = 30.0  # seconds that a finished result waits for another writer
START_TIMEOUT = 2.0  # seconds that a command waits for another writer before it starts its work
_POLL_INTERVAL = 0.01  # seconds
_LOCK_NAME = "lock"

_held_locks: set[tuple[int, int, Path]] = set()  # process id, thread id, work directory


def lock_directory(directory: Path, timeout: float = WRITE_TIMEOUT) -> AbstractContextManager[Path]:
    """Return a reentrant lock on the output `directory`, which yields an empty staging directory in it."""
    return _lock_output(directory, directory / WORK_DIRECTORY_PREFIX, timeout)


def lock_file(path: Path, timeout: float = WRITE_TIMEOUT) -> AbstractContextManager[Path]:
    """Return a reentrant lock on the output file `path`, which yields an empty staging directory."""
    name_hash = hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:16]
    return _lock_output(path, path.with_name(f"{WORK_DIRECTORY_PREFIX}-{name_hash}"), timeout)


def check_unlocked(directory: Path) -> None:
    """Raise SurefootError if another writer holds the output `directory` for over START_TIMEOUT."""
    if (directory / WORK_DIRECTORY_PREFIX).is_dir():
        with lock_directory(directory, START_TIMEOUT):
            pass


def is_work_directory(path: Path) -> bool:
    """Return whether `path` has the name of a writer's hidden work directory."""
    return bool(re.fullmatch(rf"{re.escape(WORK_DIRECTORY_PREFIX)}(-[0-9a-f]{{16}})?", path.name))


@contextmanager
def _lock_output(output: Path, work_directory: Path, timeout: float) -> Iterator[Path]:
    """Lock `work_directory`, and yield a new staging directory in it. Errors name `output`."""
    work_directory = work_directory.parent.resolve() / work_directory.name
    with _remove_new_parents_if_empty(work_directory), _hold_lock(output, work_directory, timeout):
        _remove_abandoned_siblings(work_directory)
        staging_directory = work_directory / uuid.uuid4().hex
        staging_directory.mkdir()
        try:
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def _remove_new_parents_if_empty(path: Path) -> Iterator[None]:
    """On exit, remove the parents of `path` that the block created and left empty."""
    new_parents = list(takewhile(lambda parent: not parent.exists(), path.parents))
    try:
        yield
    finally:
        with suppress(OSError):
            for parent in new_parents:
                parent.rmdir()


@contextmanager
def _hold_lock(output: Path, work_directory: Path, timeout: float) -> Iterator[None]:
    owner = (os.getpid(), threading.get_ident(), work_directory)
    if owner in _held_locks:
        yield
        return
    lock = filelock.FileLock(work_directory / _LOCK_NAME)
    deadline = time.monotonic() + timeout
    while not _try_acquire(lock, work_directory):
        if time.monotonic() >= deadline:
            raise SurefootError(
                f"{output} is being written by another process; wait until it ends, or choose another name"
            )
        time.sleep(_POLL_INTERVAL)
    _held_locks.add(owner)
    try:
        _remove_staged_files(work_directory)
        yield
    finally:
        _held_locks.discard(owner)
        # The file is unlinked while still locked: filelock rejects a lock on a file that has no link.
        with suppress(OSError):
            (work_directory / _LOCK_NAME).unlink()
        lock.release()
        with suppress(OSError):  # the next writer already uses it
            work_directory.rmdir()


def _try_acquire(lock: filelock.BaseFileLock, work_directory: Path) -> bool:
    try:
        work_directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except (filelock.Timeout, FileNotFoundError, FileExistsError):
        # The last two occur when the previous writer removes `work_directory` during these calls.
        return False
    return True


def _remove_staged_files(work_directory: Path) -> None:
    for path in work_directory.iterdir():
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.name != _LOCK_NAME:
            path.unlink()


def _remove_abandoned_siblings(work_directory: Path) -> None:
    """Remove the work directories of killed writers of other outputs in the same directory."""
    for sibling in work_directory.parent.glob(f"{WORK_DIRECTORY_PREFIX}*"):
        if is_work_directory(sibling) and not sibling.is_symlink():
            # SurefootError means that its writer is alive, and PermissionError that another user owns it.
            with suppress(SurefootError, OSError), _hold_lock(sibling, sibling, timeout=0):
                pass
