"""The flat format of rollouts, data sets and preprocessed logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from surefoot.common import storage
from surefoot.common.atomic_writes import write_atomically
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike

COMMAND_PREFIX = "command."  # of a run-time command's array in a file, and of its channel in a log


def check_npz_suffix(path: PathLike) -> None:
    """Raise SurefootError if `path` has a file extension other than `.npz`."""
    if (suffix := Path(path).suffix.lower()) not in ("", ".npz"):
        raise SurefootError(f"a log is written as .npz, not as {suffix}; change the file extension")


@dataclass(frozen=True)
class Episodes:
    """Variable-length episodes, concatenated, with one row for each time step.

    Attributes:
        observations: (num_rows, obs_dim).
        actions: (num_rows, action_dim), in actuator units. Action t is taken in row t; the action in an
            episode's last row is unused.
        states: (num_rows, state_dim), the concatenated components of `state_layout`.
        terminals: (num_rows,), true in each episode's last row, whether terminated or truncated.
        absorbing: (num_rows,), true in a last row that is a terminal state and not a truncation.
        state_layout: The size of each component of the state, such as qpos, qvel and act.
        period: The time between rows, in seconds.
        notes: Messages for the user on what was estimated or dropped.
        commands: Each run-time command (num_rows,) by name. Row t has the command of action t.
    """

    observations: np.ndarray
    actions: np.ndarray
    states: np.ndarray
    terminals: np.ndarray
    absorbing: np.ndarray
    state_layout: Mapping[str, int]
    period: float
    notes: tuple[str, ...] = ()
    commands: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.terminals)

    @property
    def transition_indices(self) -> np.ndarray:
        """The indices of the rows that have a next row in the same episode."""
        return np.flatnonzero(~self.terminals)

    @property
    def episode_end_indices(self) -> np.ndarray:
        """For each row, the index of its episode's last row."""
        end_indices = np.flatnonzero(self.terminals)
        return np.repeat(end_indices, np.diff(end_indices, prepend=-1))

    @property
    def state_components(self) -> dict[str, np.ndarray]:
        """`states`, split into the components of `state_layout`."""
        components = np.split(self.states, np.cumsum([*self.state_layout.values()]), axis=1)
        return dict(zip(self.state_layout, components, strict=False))

    @property
    def command_channels(self) -> dict[str, np.ndarray]:
        """`commands`, by their names in a log."""
        return {COMMAND_PREFIX + name: values for name, values in self.commands.items()}

    def summary(self) -> storage.Record:
        """Return the numbers of transitions and episodes, the period and the notes, as a dictionary."""
        return {
            "steps": len(self.transition_indices),
            "episodes": int(self.terminals.sum()),
            "period": self.period,
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        heading = "{steps:,} steps of {period:g} s in {episodes:,} episodes".format(**self.summary())
        return "\n".join([heading, *(f"Note: {note}" for note in self.notes)])

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the episodes in the flat `.npz` format that `read_log` reads.

        Args:
            path: The output file.
            force: Whether to overwrite an existing file.
        """
        check_npz_suffix(path)
        arrays = {
            "observations": self.observations,
            "actions": self.actions,
            "terminals": self.terminals,
            "absorbing": self.absorbing,
            **self.command_channels,
        }
        arrays |= {name: values for name, values in self.state_components.items() if values.shape[1]}
        with write_atomically(path, force) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, period=self.period, **arrays)

    @staticmethod
    def concatenate(datasets: Sequence["Episodes"]) -> "Episodes":
        """Return the episodes of all `datasets`, which must have one period, with duplicate notes removed."""
        if not datasets:
            raise SurefootError("no log was given; at least one is required")
        periods = [dataset.period for dataset in datasets]
        if not np.allclose(periods, periods[0]):
            raise SurefootError(
                f"these episodes have different periods, from {min(periods):g} to {max(periods):g} s; "
                "resample them at one period"
            )
        return replace(
            datasets[0],
            observations=np.concatenate([dataset.observations for dataset in datasets]),
            actions=np.concatenate([dataset.actions for dataset in datasets]),
            states=np.concatenate([dataset.states for dataset in datasets]),
            terminals=np.concatenate([dataset.terminals for dataset in datasets]),
            absorbing=np.concatenate([dataset.absorbing for dataset in datasets]),
            notes=tuple(dict.fromkeys(note for dataset in datasets for note in dataset.notes)),
            commands={
                name: np.concatenate([dataset.commands[name] for dataset in datasets])
                for name in datasets[0].commands
                if all(name in dataset.commands for dataset in datasets)
            },
        )
