"""The training loop: a budget, a progress bar, metrics, periodic checkpoints and deferred interrupts."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.progress import show_progress
from surefoot.training.metrics import MetricsWriter

CHECKPOINT_INTERVAL_SECONDS = 120.0


class Trainer(Protocol):
    """The interface of a learning algorithm, as `run_training_loop` calls it."""

    @property
    def num_updates(self) -> int:
        """The number of gradient updates so far."""

    @property
    def num_transitions(self) -> int:
        """The number of environment steps so far."""

    def run_iteration(self, progress: float = 0.0) -> dict[str, float]:
        """Train for about a second, and return the metrics. `progress` is the fraction of the budget used."""


@dataclass(frozen=True)
class TrainingBudget:
    """Limits on the time and the updates of a whole run, resumes included. The first one reached ends it."""

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for name, value in {"minutes": self.minutes, "steps": self.steps}.items():
            if value is not None and not 0 < value < math.inf:
                raise SurefootError(f"{format_argument(name)} must be a positive number, not {value}")

    def compute_progress(self, elapsed_seconds: float, num_updates: int) -> float:
        """Return the fraction of the budget that is used."""
        return max(elapsed_seconds / 60 / (self.minutes or math.inf), num_updates / (self.steps or math.inf))


def run_training_loop(
    trainer: Trainer,
    budget: TrainingBudget,
    elapsed_seconds: float,
    save_checkpoint: Callable[[float], None],
    metrics_directory: Path,
    verbose: bool,
) -> tuple[float, bool]:
    """Run iterations until `budget` is used or the process is interrupted.

    Args:
        trainer: The learning algorithm.
        budget: The limits of the whole run.
        elapsed_seconds: The time that the run had used before this call.
        save_checkpoint: Called with the elapsed time, periodically and after the last iteration.
        metrics_directory: Where to write the TensorBoard events.
        verbose: Whether to show a progress bar.

    Returns:
        The total elapsed time in seconds, and whether the run was interrupted.
    """
    start_time = time.perf_counter() - elapsed_seconds
    checkpoint_seconds = elapsed_seconds
    progress = budget.compute_progress(elapsed_seconds, trainer.num_updates)
    with (
        _defer_interrupts() as interrupted,
        closing(MetricsWriter(metrics_directory, trainer.num_updates + 1)) as writer,
        show_progress(verbose) as update_progress,
    ):
        while progress < 1 and not interrupted.is_set():
            metrics = trainer.run_iteration(progress)
            elapsed_seconds = time.perf_counter() - start_time
            progress = budget.compute_progress(elapsed_seconds, trainer.num_updates)
            _check_finite(metrics, trainer.num_updates)
            writer.write(metrics, trainer.num_updates)
            update_progress(progress, f"{trainer.num_updates:,} updates")
            if elapsed_seconds - checkpoint_seconds > CHECKPOINT_INTERVAL_SECONDS:
                save_checkpoint(elapsed_seconds)
                checkpoint_seconds = elapsed_seconds
        if elapsed_seconds > checkpoint_seconds:
            save_checkpoint(elapsed_seconds)
    return elapsed_seconds, interrupted.is_set()


def _check_finite(metrics: dict[str, float], num_updates: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise SurefootError(
                f"training diverged at update {num_updates:,} ({name} is {value}); any earlier checkpoint "
                "is unchanged. Check the physics, or lower the learning rate"
            )


@contextmanager
def _defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set. Off the main thread, their handlers are unchanged."""
    interrupted = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {
        number: signal.signal(number, lambda *_: interrupted.set()) for number in signal_numbers
    }
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
