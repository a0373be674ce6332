"""A change of task in mid-episode, as a change of command causes in a robot's log."""

from typing import Any

import numpy as np

from surefoot.common.commands import CommandLike
from surefoot.policies.base import Policy
from surefoot.policies.latent_policy import LatentPolicy


class SwitchingPolicy(Policy):
    """Follows `first` before `switch_steps` (num_envs,), and then `second`, which has the same stages.

    Its memory is the step count and the memory of those stages. All episodes must start together.
    """

    def __init__(self, first: LatentPolicy, second: LatentPolicy, switch_steps: np.ndarray) -> None:
        self.world = first.world
        self._first = first
        self._second = second
        self._switch_steps = switch_steps

    @property
    def observation_noise(self) -> np.ndarray | None:
        return self._first.observation_noise

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        step_count, stage_memory = memory or (0, None)
        first_targets, first_memory = self._first.step(obs, stage_memory)
        second_targets, second_memory = self._second.step(obs, stage_memory)
        is_first = (step_count < self._switch_steps)[:, None]
        next_memory = (step_count + 1, np.where(is_first, first_memory, second_memory))
        return np.where(is_first, first_targets, second_targets), next_memory
