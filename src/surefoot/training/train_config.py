"""The configuration of a run of `sf.train`."""

from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.common import storage
from surefoot.common.settings import TrainSettings
from surefoot.common.threads import get_core_count
from surefoot.training.loop import Trainer
from surefoot.training.run_config import RunConfig, format_command

DEFAULT_MINUTES = 5.0


@dataclass(frozen=True, kw_only=True)
class TrainConfig(RunConfig):
    """The saved arguments of `sf.train`."""

    pixels: bool | None
    reward: str | None
    settings: TrainSettings | None
    teacher: str | None = None  # a hash of its graph

    def describe_run(
        self, world_name: str, changes: Sequence[str], trainer: Trainer, elapsed_seconds: float
    ) -> storage.Record:
        """Return the trained policy's evidence. `changes` are the world's, each as "NAME=VALUE"."""
        return {
            "command": self._format_command(world_name, changes),
            "seed": self.seed,
            "updates": trainer.num_updates,
            "transitions": trainer.num_transitions,
            "seconds": elapsed_seconds,
            "cores": get_core_count(),
        }

    def _format_command(self, world_name: str, changes: Sequence[str]) -> str:
        """Return the command that repeats the run."""
        arguments: list[object] = ["train", world_name]
        arguments += ["--minutes", self.minutes] if self.minutes else ["--steps", self.steps]
        arguments += ["--seed", self.seed]
        if changes:
            arguments += ["--vary", *changes]
        if self.teacher:
            arguments += ["--teacher", "TEACHER"]
        elif self.pixels:
            arguments += ["--pixels"]
        if self.reward:
            arguments += ["--reward", self.reward]
        return format_command(arguments, self.settings or TrainSettings(), TrainSettings(), "AGENT")
