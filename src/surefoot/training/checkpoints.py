"""The output directory of a training run, with its checkpoint and metrics under `training/`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from surefoot.common import locks, storage
from surefoot.common.arguments import format_argument
from surefoot.common.atomic_writes import write_atomically
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.training.metrics import is_metrics_file

TRAINING_DIRECTORY_NAME = "training"
METRICS_DIRECTORY_NAME = "metrics"
START_RECORD_NAME = ".surefoot-start.json"  # exists from the start of a run until its first checkpoint


class RunDirectory:
    """The output directory of a training run, as `open_run_directory` yields it."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self.training_directory = output_directory / TRAINING_DIRECTORY_NAME
        self.metrics_directory = self.training_directory / METRICS_DIRECTORY_NAME
        self._start_path = self.training_directory / START_RECORD_NAME

    def has_checkpoint(self) -> bool:
        """Return whether the latest run has a checkpoint. One from before a forced restart does not count."""
        return self._has_any_checkpoint() and not self._start_path.exists()

    def read_start_record(self) -> storage.Record | None:
        """Return the record of a run that ended before its first checkpoint, if there is one."""
        return json.loads(self._start_path.read_bytes()) if self._start_path.exists() else None

    def read_latest_record(self) -> storage.Record | None:
        """Return the record of the run that a resume would continue, if it has one."""
        return (
            storage.read_manifest(self.training_directory)
            if self.has_checkpoint()
            else self.read_start_record()
        )

    @contextmanager
    def start_run(self, record: storage.Record) -> Iterator[None]:
        """Store `record` for a resume, run the block that prepares the trainer, and remove old metrics."""
        with write_atomically(self._start_path) as temporary_path:
            temporary_path.write_text(json.dumps(record), encoding="utf-8")
        try:
            yield
        except SurefootError:  # a rejected run leaves nothing, and does not hide an earlier checkpoint
            self._start_path.unlink()
            with suppress(OSError):
                self.training_directory.rmdir()
            raise
        for file in filter(is_metrics_file, self.metrics_directory.glob("*")):
            file.unlink()

    def save_checkpoint(self, record: storage.Record, arrays: storage.Arrays) -> None:
        storage.save_artifact(self.training_directory, "checkpoint", record, arrays, force=True)
        self._start_path.unlink(missing_ok=True)

    def check_usable(self, kind: str, resume: bool, force: bool) -> None:
        """Raise SurefootError unless a run that saves an artifact of `kind` may start or resume here."""
        has_unsaved_run = self._has_unsaved_run()
        has_run = self._has_any_checkpoint() or self._start_path.exists()
        if resume and not (has_run or has_unsaved_run):
            raise SurefootError(
                f"{self.output_directory} has no checkpoint to resume; "
                f"start the run without {format_argument('resume', True)}"
            )
        if has_run and not (resume or force or has_unsaved_run):
            raise SurefootError(
                f"{self.output_directory} already holds a run; continue it with "
                f"{format_argument('resume', True)}, or overwrite it with {format_argument('force', True)}"
            )
        storage.check_artifact_directory(self.output_directory, force or resume or has_unsaved_run, kind)
        storage.check_artifact_directory(self.training_directory, True, "checkpoint")

    def _has_any_checkpoint(self) -> bool:
        return (self.training_directory.expanduser() / storage.MANIFEST_NAME).exists()

    def _has_unsaved_run(self) -> bool:
        """Return whether a run started here, and there is no model or checkpoint to overwrite."""
        if self._has_any_checkpoint() or (self.output_directory / storage.MANIFEST_NAME).exists():
            return False
        if self._start_path.exists():
            return True
        directories = (self.output_directory, self.training_directory, self.metrics_directory)
        return self.training_directory.is_dir() and all(
            path in directories or locks.is_work_directory(path) or is_metrics_file(path)
            for directory in directories
            for path in directory.glob("*")
        )


@contextmanager
def open_run_directory(
    output_directory: PathLike, kind: str, resume: bool, force: bool
) -> Iterator[RunDirectory]:
    """Yield `output_directory`, locked against other writers until the block ends."""
    run_directory = RunDirectory(storage.check_artifact_directory(output_directory, True, kind))
    with locks.lock_directory(run_directory.output_directory, locks.START_TIMEOUT):
        run_directory.check_usable(kind, resume, force)
        yield run_directory


def remove_checkpoint(output_directory: Path) -> None:
    """Delete the checkpoint of a run that will not be resumed. Its metrics are kept."""
    storage.remove_artifact(output_directory / TRAINING_DIRECTORY_NAME)
