"""Loading of logs from paths: a file, a directory of runs, or a directory with the files of one run."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.common.paths import PathLike
from surefoot.logs import merging
from surefoot.logs.column_map import (
    ColumnMap,
    ColumnMapLike,
    ColumnSource,
    MissingTimeColumnError,
    load_column_map,
)
from surefoot.logs.column_matching import apply_column_map, split_file_prefix
from surefoot.logs.formats import compression, detection
from surefoot.logs.formats.table import NoNumericColumnsError
from surefoot.logs.log import Log

MAX_DEPTH = 3  # levels of subdirectories that are searched for logs
_MERGEABLE_FORMATS = ("csv", "plotjuggler", "rostopic", "parquet", "npz")


def load_log(path: PathLike, columns: ColumnMapLike = None) -> Log:
    """Return the one log at `path`. `columns` is a column map, or the TOML file that holds one."""
    log, *other_logs = itertools.islice(load_logs([path], columns), 2)
    if other_logs:
        raise SurefootError(f"{path} is a directory of logs, not one log; name one, such as {log.name}")
    return log


def load_logs(paths: Sequence[PathLike], columns: ColumnMapLike = None) -> Iterator[Log]:
    """Yield the logs at `paths`. Files of one directory that belong to one run are merged."""
    column_map = load_column_map(columns)
    expanded_paths = [Path(path).expanduser() for path in paths]
    for parent, group in itertools.groupby(
        expanded_paths, lambda path: None if _is_non_dataset_directory(path) else path.parent
    ):
        if parent is not None:
            yield from _read_runs(parent, list(group), column_map)
            continue
        for directory in group:
            yield from _read_directory(directory, column_map)


def _is_non_dataset_directory(path: Path) -> bool:
    """Return whether `path` is a directory that is not itself a dataset or a bag."""
    return path.is_dir() and detection.find_reader(path) is None


def _read_directory(directory: Path, column_map: ColumnMap) -> Iterator[Log]:
    log_paths, skipped_names = _list_directory(directory)
    logs: Iterator[Log]
    if _is_non_dataset_directory(log_paths[0]):
        logs = itertools.chain.from_iterable(_read_directory(path, column_map) for path in log_paths)
    else:
        logs = _read_runs(directory, log_paths, column_map)
    first_log = next(logs)
    if skipped_names:
        note = f"skipped in {directory}, as not in a supported format: {', '.join(skipped_names)}"
        first_log = replace(first_log, notes=(*first_log.notes, note))
    yield first_log
    yield from logs


def _list_directory(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the logs in `directory`, or else its subdirectories with logs, and the other entries' names."""
    entries = _list_entries(directory)
    log_paths = list(filter(detection.is_log, entries))
    log_paths = log_paths or [entry for entry in entries if _contains_logs(entry, MAX_DEPTH)]
    if not log_paths:
        raise SurefootError(
            f"the directory {directory} contains no logs, only "
            f"{format_names(entry.name for entry in entries)}; give {detection.SUPPORTED_FORMATS}"
        )
    skipped_entries = sorted(set(entries) - set(log_paths))
    return log_paths, [entry.name + (os.sep if entry.is_dir() else "") for entry in skipped_entries]


def _list_entries(directory: Path) -> list[Path]:
    try:
        return [entry for entry in sorted(directory.iterdir()) if not entry.name.startswith(".")]
    except OSError as error:
        raise SurefootError(f"{directory} cannot be opened: {error.strerror}") from error


def _contains_logs(path: Path, depth: int) -> bool:
    if not depth or not path.is_dir():
        return False
    return any(detection.is_log(entry) or _contains_logs(entry, depth - 1) for entry in _list_entries(path))


def _read_runs(directory: Path, paths: list[Path], column_map: ColumnMap) -> Iterator[Log]:
    """Yield the runs in `paths`, which are all in `directory`: one for each path, or one for them all."""
    if column_map.time.column and len(paths) > 1:
        _, time_column = split_file_prefix(column_map.time.column, list(map(_get_stem, paths)))
        column_map = replace(column_map, time=column_map.time.model_copy(update={"column": time_column}))
    logs = []
    text_only_names = []
    errors: list[SurefootError] = []  # ignored if the files belong to one run
    for path in paths:
        try:
            logs.append(detection.read_unmapped_log(path, column_map))
        except NoNumericColumnsError as error:
            errors.append(error)
            text_only_names.append(path.name)
        except MissingTimeColumnError as error:  # the files of a run may name their time columns differently
            errors.append(error)
            if len(errors) == len(paths):
                raise errors[0] from None
            logs.append(detection.read_unmapped_log(path, replace(column_map, time=ColumnSource())))
    logs_by_stem = {_get_stem(Path(log.name)): log for log in logs}
    is_mergeable = len(logs_by_stem) == len(logs) > 1 and all(
        log.format in _MERGEABLE_FORMATS for log in logs
    )
    if is_mergeable and merging.is_single_run(logs_by_stem, column_map):
        log = merging.merge_files(str(directory), logs_by_stem)
        notes = (
            [f"skipped files that have no numbers: {', '.join(text_only_names)}"] if text_only_names else []
        )
        logs = [replace(log, notes=(*log.notes, *notes))]
    elif errors:
        raise errors[0]
    for log in logs:
        with np.errstate(all="ignore"):  # `check_magnitudes` reports any overflow
            mapped_log = apply_column_map(log, column_map)
        yield mapped_log


def _get_stem(path: Path) -> str:
    return compression.remove_suffix(path).stem
