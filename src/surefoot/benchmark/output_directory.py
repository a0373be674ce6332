"""The files that `bench` writes in its output directory: finished cells, tables and plots."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from surefoot.benchmark.tables import INTRODUCTION_PREFIX, format_heading
from surefoot.common import locks, storage
from surefoot.common.atomic_writes import explain_write_errors, write_atomically
from surefoot.common.errors import SurefootError
from surefoot.common.paths import check_output_file

CELL_LOG_NAME = "cells.jsonl"
RESULT_SUFFIXES = (".json", ".md", ".png")


class OutputDirectory:
    """The directory `path`, as used by the grid `name`. Other grids may use it at the same time.

    Each line of the cell log is `[key, record]`: a finished cell, or the hash of a generated result file.
    """

    def __init__(self, path: Path, name: str, title: str) -> None:
        self._cells_path = path / CELL_LOG_NAME
        self._result_paths = {suffix: path / f"{name}{suffix}" for suffix in RESULT_SUFFIXES}
        self._name = name
        self._title = title

    def check_writable(self) -> None:
        """Raise SurefootError if a file cannot be written, or if that would change one of the user's."""
        if check_output_file(self._cells_path, force=True).exists():
            with self._cells_path.open("rb") as file:
                if not b'["'.startswith(file.read(64).lstrip()[:2]):
                    raise _make_user_file_error(self._cells_path)
        keys = self.read_records().keys()
        for path in self._result_paths.values():
            if not check_output_file(path, force=True).exists():
                continue
            if any(key.startswith(f"file:{path.name}:") for key in keys):
                is_generated = _compute_content_key(path, path.read_bytes()) in keys
            else:
                is_generated = self._has_generated_header(path)
            if not is_generated:
                raise _make_user_file_error(path)

    def read_records(self) -> dict[str, storage.Record]:
        records = {}
        for line in self._cells_path.read_bytes().splitlines() if self._cells_path.exists() else ():
            with suppress(ValueError, TypeError):  # the cell of a truncated line is run again
                key, record = json.loads(line)
                records[str(key)] = record
        return records

    def append_record(self, key: str, record: storage.Record) -> None:
        """Append a line that begins with its line break, so that a truncated one does not affect the next."""
        with (
            locks.lock_file(self._cells_path),
            explain_write_errors(self._cells_path),
            self._cells_path.open("ab") as file,
        ):
            file.write(f"\n{json.dumps([key, record])}".encode())
            file.flush()
            os.fsync(file.fileno())

    def write_results(self, contents: Mapping[str, bytes]) -> None:
        """Write the result files from `contents`, which has an entry for each of RESULT_SUFFIXES."""
        with locks.lock_file(self._result_paths[".json"]):  # all three come from one run
            self.check_writable()
            records = self.read_records()
            for suffix, path in self._result_paths.items():
                # Both hashes are recorded first, so the file is recognized if the write is interrupted.
                versions = [contents[suffix], *([path.read_bytes()] if path.exists() else [])]
                for key in sorted(
                    {_compute_content_key(path, content) for content in versions} - records.keys()
                ):
                    self.append_record(key, {})
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(contents[suffix])

    def _has_generated_header(self, path: Path) -> bool:
        """Return whether `path` begins as this grid's result does. For the plot, its table is read."""
        if path.suffix == ".json":
            header = f'{{\n "name": {json.dumps(self._name)},\n "title": '
        else:
            path = self._result_paths[".md"]
            header = f"{format_heading(self._title)}\n\n{INTRODUCTION_PREFIX}"
        return path.is_file() and path.read_text(encoding="utf-8", errors="replace").startswith(header)


def _compute_content_key(path: Path, content: bytes) -> str:
    return f"file:{path.name}:{hashlib.sha256(content).hexdigest()[:20]}"


def _make_user_file_error(path: Path) -> SurefootError:
    return SurefootError(
        f"{path} was not written by bench, or was edited since, so it is not overwritten; "
        "move it, or choose another output directory"
    )
