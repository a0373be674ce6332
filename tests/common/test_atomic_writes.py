"""Atomic writes of files and artifacts, under concurrent, failing and killed writers."""

import multiprocessing
import os
import signal
import sys
import threading

import numpy as np
import pytest

import surefoot as sf
from surefoot.common import locks, storage
from surefoot.common.atomic_writes import write_atomically

requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="starts its writers with fork")
WRITER_COUNT = 4
ALREADY_EXISTS_EXIT_CODE = 2


def save_value(path, value, force):
    storage.save_artifact(path, "example", {"value": value}, {"a": np.full(20_000, value)}, force)


def load_value(path):
    with storage.open_artifact(path, "example") as (record, arrays):
        assert (arrays["a"] == record["value"]).all()
        return record["value"]


def write_value(path, value, force):
    with write_atomically(path, force) as temporary_path:
        temporary_path.write_text(str(value))


def read_value(path):
    return int(path.read_text())


def start_writers(write):
    """Return the processes that call `write(index)` at the same moment."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(WRITER_COUNT)

    def run_writer(index):
        barrier.wait()
        try:
            write(index)
        except sf.SurefootError as error:
            sys.exit(ALREADY_EXISTS_EXIT_CODE if "already exists" in str(error) else 1)

    processes = [context.Process(target=run_writer, args=(index,)) for index in range(WRITER_COUNT)]
    for process in processes:
        process.start()
    return processes


def wait_for_exit_codes(processes):
    for process in processes:
        process.join(60)
    return [process.exitcode for process in processes]


@requires_fork
@pytest.mark.parametrize(("write", "read"), [(save_value, load_value), (write_value, read_value)])
def test_exactly_one_concurrent_writer_succeeds_without_force(tmp_path, write, read):
    path = tmp_path / "parent" / "output"
    exit_codes = wait_for_exit_codes(start_writers(lambda index: write(path, index, False)))
    assert sorted(exit_codes) == [0] + [ALREADY_EXISTS_EXIT_CODE] * (WRITER_COUNT - 1)
    assert read(path) == exit_codes.index(0)
    assert not list(tmp_path.rglob(".*"))


@requires_fork
@pytest.mark.parametrize(("write", "read"), [(save_value, load_value), (write_value, read_value)])
def test_output_stays_readable_under_concurrent_forced_writers(tmp_path, write, read):
    path = tmp_path / "output"
    write(path, 0, False)
    processes = start_writers(lambda index: [write(path, 10 * index + step, True) for step in range(10)])
    while any(process.is_alive() for process in processes):
        assert 0 <= read(path) < 10 * WRITER_COUNT
    assert wait_for_exit_codes(processes) == [0] * WRITER_COUNT
    assert read(path) % 10 == 9
    assert len(list(tmp_path.rglob("*"))) == (3 if path.is_dir() else 1)


@requires_fork
def test_partial_file_is_removed_only_after_its_writer_dies(tmp_path):
    context = multiprocessing.get_context("fork")
    started = context.Event()

    def write_forever():
        with write_atomically(tmp_path / "slow.txt") as temporary_path:
            temporary_path.write_text("partial")
            started.set()
            signal.pause()

    process = context.Process(target=write_forever)
    process.start()
    try:
        assert started.wait(60)
        write_value(tmp_path / "other.txt", 1, False)
        assert [file.read_text() for file in tmp_path.rglob("slow.txt")] == ["partial"]
    finally:
        process.kill()
        process.join()
    write_value(tmp_path / "other.txt", 2, True)
    assert list(tmp_path.iterdir()) == [tmp_path / "other.txt"]


def test_lock_is_reentrant_but_excludes_other_threads(tmp_path):
    errors = []

    def try_lock():
        with pytest.raises(sf.SurefootError) as error, locks.lock_directory(tmp_path, timeout=0):
            pass
        errors.append(str(error.value))

    with locks.lock_directory(tmp_path):
        save_value(tmp_path, 1, False)
        thread = threading.Thread(target=try_lock)
        thread.start()
        thread.join()
    assert "being written by another process" in errors[0]


def test_failed_write_leaves_no_new_directory(tmp_path):
    with pytest.raises(TypeError):
        storage.save_artifact(tmp_path / "a" / "b", "example", {"value": object()}, {"a": np.ones(3)})
    assert not list(tmp_path.iterdir())


def test_longest_file_name_is_writable(tmp_path):
    write_value(tmp_path / ("n" * 255), 1, False)
    assert read_value(tmp_path / ("n" * 255)) == 1


@requires_fork
def test_force_does_not_replace_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(sf.SurefootError, match="regular file"):
        write_value(tmp_path / "pipe", 1, True)
    assert (tmp_path / "pipe").is_fifo()
