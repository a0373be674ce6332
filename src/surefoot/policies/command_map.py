"""The stage of a policy that maps a run-time command to an offset of its latent."""

from dataclasses import dataclass

import numpy as np

from surefoot.common.commands import CommandSpec
from surefoot.policies.numpy_mlp import NumpyMLP


@dataclass(frozen=True)
class CommandMap:
    """Maps a command, clipped to its range, to an offset of the latent or of a `GoalPlanner`'s goal.

    It gives an offset, so that an adapter that changes the policy's latent changes it for every command.
    """

    spec: CommandSpec
    mlp: NumpyMLP  # from (command_dim,) in the commands' own units to (latent_dim,)

    def __call__(self, commands: np.ndarray) -> np.ndarray:
        """Return the offsets (num_envs, latent_dim) of `commands` (num_envs, command_dim)."""
        return self.mlp(np.clip(commands, self.spec.low, self.spec.high))
