"""A simulator fitted to a log, with what changed and how well it predicts unseen rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.common.paths import PathLike
from surefoot.common.storage import Record
from surefoot.identification.model_extensions import ModelExtensions
from surefoot.identification.uncertainty import ParameterChange
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco.simulator import Simulator


@dataclass(frozen=True, eq=False)
class Twin:
    """The result of system identification.

    Attributes:
        world: The simulator with the fitted dynamics.
        changes: The parameters that differ from nominal, each with a 95% confidence interval.
        undetermined: The parameters that the log cannot identify. They keep their nominal values.
        horizon: The length of a shooting window, in seconds.
        error_before: The nominal model's RMS position error (rad, m) at `horizon`, on held-out windows.
        error_after: The same error for the twin.
        unexplained: `error_after` as a fraction of the motion in those windows.
        doubt: The reason why the twin failed validation; empty if it passed.
        notes: Assumptions and warnings about the logs and the fit.
        seconds: The duration of the fit.
        simulator_steps: The number of control steps that the fit simulated.
        plausible: Dynamics vectors sampled from the fit's uncertainty, (samples, dynamics_dim).
        traces: The measured, nominal and fitted states of a few held-out windows.
        extensions: The edits to the MJCF that `world` includes.
    """

    world: Simulator = field(repr=False)
    changes: tuple[ParameterChange, ...]
    undetermined: tuple[str, ...]
    horizon: float
    error_before: float
    error_after: float
    unexplained: float
    doubt: str
    notes: tuple[str, ...]
    seconds: float
    simulator_steps: int
    plausible: np.ndarray = field(repr=False)
    traces: Record = field(repr=False)
    extensions: ModelExtensions = field(repr=False)

    @property
    def trusted(self) -> bool:
        """Whether the twin passed validation."""
        return not self.doubt

    def bind_to_world(self, world: World) -> "Twin":
        """Return this twin with the observation, initial states and tasks of `world`, the same robot."""
        simulator = require_simulator(world, "a twin")
        expected = self.world.dynamics_parameters
        actual = simulator.dynamics_parameters
        if actual.names != expected.names or (actual.nominal != expected.nominal).any():
            raise SurefootError(
                f"this twin was fitted to another MJCF than {world.name}'s; identify that one"
            )
        return replace(self, world=self.extensions.extend_world(simulator).with_dynamics(self.world.dynamics))

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write a plain MJCF file that stock MuJoCo loads.

        Args:
            path: The output file.
            force: Overwrite an existing file.
        """
        self.world.write(path, force)

    def to_json(self) -> Record:
        """Return the record that `identify --json` prints."""
        return {
            "changes": [change.to_json() for change in self.changes],
            "undetermined": self.undetermined,
            "horizon": self.horizon,
            "error_before": self.error_before,
            "error_after": self.error_after,
            "unexplained": self.unexplained,
            "doubt": self.doubt,
            "notes": self.notes,
            "seconds": self.seconds,
            "simulator_steps": self.simulator_steps,
            "trusted": self.trusted,
        }

    def format_findings(self) -> list[str]:
        """Return the lines that list the changes and the held-out error."""
        heading = "What changed [95% interval]:" if self.changes else "Nothing changed that the log can show."
        errors = f"{self.error_before:.3g} before, {self.error_after:.3g} after"
        check = f"Position error {self.horizon:.2g} s ahead on held-out rows: {errors}"
        return [heading, *(f"  {change}" for change in self.changes), check]

    def __str__(self) -> str:
        lines = self.format_findings()
        if self.undetermined:
            lines.append(f"Not determined by this log, so left nominal: {format_names(self.undetermined)}")
        lines += [f"Note: {note}" for note in self.notes]
        if not self.trusted:
            lines.append(f"Warning: {self.doubt}")
        return "\n".join([*lines, f"The fit took {self.seconds:.2f} s."])
