"""The life cycle of a training run: start or resume, train with checkpoints, and save the result."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.paths import PathLike
from surefoot.nn import limit_training_threads
from surefoot.training.checkpoints import RunDirectory
from surefoot.training.loop import Trainer, TrainingBudget, run_training_loop
from surefoot.training.run_config import RunConfig
from surefoot.worlds.base import World
from surefoot.worlds.factory import restore_saved_defaults


class ResumableTrainer(Trainer, Protocol):
    """A trainer whose state can be checkpointed."""

    def to_arrays(self) -> storage.Arrays:
        """Return all the state that an exact resume needs."""

    def load_arrays(self, arrays: storage.Arrays) -> None:
        """Restore what `to_arrays` returned."""


class Artifact(Protocol):
    """The result of a run: a model or a policy."""

    def save(self, path: PathLike, /, *, force: bool) -> object: ...


ConfigT = TypeVar("ConfigT", bound=RunConfig)
TrainerT = TypeVar("TrainerT", bound=ResumableTrainer)
ArtifactT = TypeVar("ArtifactT", bound=Artifact)


class Runner(ABC, Generic[ConfigT, TrainerT, ArtifactT]):
    """Runs a trainer in a run directory. A subclass creates the trainer and exports its result."""

    default_minutes: float  # the budget of a run that is given none
    config: ConfigT  # the requested arguments, completed from the saved run or the defaults
    trainer: TrainerT

    def __init__(
        self, world: World, requested_config: ConfigT, directory: RunDirectory, verbose: bool
    ) -> None:
        self.world = world
        self.requested_config = requested_config
        self.directory = directory
        self.verbose = verbose
        self._saved_artifact: ArtifactT | None = None

    def run(self, resume: bool) -> ArtifactT:
        """Train, and return the saved result. If interrupted, save it and then raise KeyboardInterrupt."""
        elapsed_seconds = 0.0
        is_restored = resume and self.directory.has_checkpoint()
        if is_restored:
            elapsed_seconds = self._load_checkpoint()
        else:
            self._start_run(self.directory.read_start_record() if resume else None)
        self._prepare_training(is_restored)
        with limit_training_threads():
            elapsed_seconds, interrupted = run_training_loop(
                self.trainer,
                TrainingBudget(self.config.minutes, self.config.steps),
                elapsed_seconds,
                self._save_checkpoint,
                self.directory.metrics_directory,
                self.verbose,
            )
            # A run that was already complete may have been killed between its checkpoint and its artifact.
            artifact = self._finalize_artifact(self._saved_artifact or self._export_artifact(elapsed_seconds))
        if artifact is not self._saved_artifact:
            artifact.save(self.directory.output_directory, force=True)
        if interrupted:
            raise KeyboardInterrupt(
                f"stopped at update {self.trainer.num_updates:,}; {self.directory.output_directory} is "
                f"saved, and {format_argument('resume', True)} continues it"
            )
        return artifact

    @abstractmethod
    def _create_trainer(self, checkpoint_record: storage.Record | None) -> TrainerT:
        """Return an untrained trainer for `self.config`. The record is None in a new run."""

    @abstractmethod
    def _export_artifact(self, elapsed_seconds: float) -> ArtifactT:
        """Return the deployable result of the training so far."""

    def _check_resume(self, record: storage.Record, has_checkpoint: bool) -> None:
        """Raise SurefootError if the run in `record` needs an input that was not given again."""

    def _apply_defaults(self, config: ConfigT) -> ConfigT:
        """Return the configuration of a new run."""
        minutes = config.minutes if config.has_budget else self.default_minutes
        return replace(config, seed=config.seed or 0, minutes=minutes)

    def _create_record(self, elapsed_seconds: float) -> storage.Record:
        """Return the manifest of a checkpoint."""
        return self.config.to_record(self.world, elapsed_seconds)

    def _initialize_trainer(self) -> None:
        """Do the slow preparation of a new run, from which an interrupted one restarts."""

    def _prepare_training(self, is_restored: bool) -> None:
        """Prepare the trainer, new or restored from a checkpoint, for its first iteration in this process."""

    def _finalize_artifact(self, artifact: ArtifactT) -> ArtifactT:
        """Return `artifact` with the components that are trained after the main loop."""
        return artifact

    def _start_run(self, start_record: storage.Record | None) -> None:
        if start_record:
            self.world = restore_saved_defaults(self.world, start_record["world"])
            self.config = self.requested_config.merge_with_saved(start_record, self.world)
            self._check_resume(start_record, has_checkpoint=False)
        else:
            self.config = self._apply_defaults(self.requested_config)
        self.trainer = self._create_trainer(None)
        with self.directory.start_run(self._create_record(0.0)):
            self._initialize_trainer()

    def _load_checkpoint(self) -> float:
        """Restore the configuration and the trainer, and return the run's elapsed time in seconds."""
        with storage.open_artifact(self.directory.training_directory, "checkpoint") as (record, arrays):
            self.world = restore_saved_defaults(self.world, record["world"])
            self.config = self.requested_config.merge_with_saved(record, self.world)
            self._check_resume(record, has_checkpoint=True)
            self.trainer = self._create_trainer(record)
            self.trainer.load_arrays(arrays)
            return record["seconds"]

    def _save_checkpoint(self, elapsed_seconds: float) -> None:
        self.directory.save_checkpoint(self._create_record(elapsed_seconds), self.trainer.to_arrays())
        self._saved_artifact = self._export_artifact(elapsed_seconds)
        self._saved_artifact.save(self.directory.output_directory, force=True)
