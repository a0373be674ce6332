"""Access by name to a world's signals, the quantities from which rewards are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from surefoot.common.errors import make_unknown_name_error


@dataclass(frozen=True)
class Signals:
    """A view of an array's columns by name: `s.height`, `s.right_knee.pos` or `s["any name"]`."""

    columns: Mapping[str, int]  # each signal's index on the last axis of `values`
    values: np.ndarray  # (..., num_signals)
    # The run-time commands, which are read like signals. Each broadcasts against `values[..., 0]`.
    commands: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.commands:
            return self.commands[name]
        if name not in self.columns:
            raise make_unknown_name_error("signal", name, [*self.commands, *self.columns])
        return self.values[..., self.columns[name]]

    def __getattr__(self, name: str) -> "np.ndarray | Signals":
        """Return the signal `name`, or else the group of signals whose names begin with `name.`."""
        if name.startswith("__"):
            raise AttributeError(name)
        prefix = f"{name}."
        group = {
            key.removeprefix(prefix): index for key, index in self.columns.items() if key.startswith(prefix)
        }
        is_group = group and name not in self.columns and name not in self.commands
        return Signals(group, self.values) if is_group else self[name]

    def with_commands(self, commands: Mapping[str, np.ndarray]) -> "Signals":
        return Signals(self.columns, self.values, commands)

    def stack(self, names: Sequence[str]) -> np.ndarray:
        """Return the signals in `names` as one array, (..., len(names))."""
        return self.values.take([self.columns[name] for name in names], axis=-1)
