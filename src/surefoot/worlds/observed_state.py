"""The base class of built-in worlds whose state is their observation, and whose actions are unitless."""

from collections.abc import Sequence

import numpy as np

from surefoot.common.signals import Signals
from surefoot.worlds.base import World


class ObservedStateWorld(World):
    """A world that never terminates. Subclasses set `actions` and `ranges` before calling the constructor.

    Args:
        name: The name of the built-in world.
        observation: The names of the state's entries.
        derived_signals: The names of further signals, which are functions of the observation.
    """

    action_rate_cost = 0.0
    has_terminal_states = False

    def __init__(self, name: str, observation: Sequence[str], derived_signals: Sequence[str] = ()) -> None:
        self.name = name
        self.observation = tuple(observation)
        self.critic_observation = tuple(dict.fromkeys([*observation, *self.ranges]))
        signal_names = [*observation, *derived_signals, *self.actions]
        self.signal_columns = {signal_name: index for index, signal_name in enumerate(signal_names)}
        self.state_layout = {"observation": len(observation)}
        self.units = {}
        self.posture = {}
        self.action_high = np.ones(len(self.actions), dtype=np.float32)
        self.action_low = np.zeros_like(self.action_high) if self.is_discrete else -self.action_high

    def _compute_derived_signals(self, observations: np.ndarray) -> np.ndarray:
        """Return the values of `derived_signals`, (batch_size, len(derived_signals))."""
        return observations[:, :0]

    def compute_signals(self, states: np.ndarray, actions: np.ndarray) -> Signals:
        blocks = [states, self._compute_derived_signals(states), actions]
        return Signals(self.signal_columns, np.concatenate(blocks, axis=1, dtype=np.float32))
