"""The transitions that task inference regresses on."""

from dataclasses import dataclass

import numpy as np

from surefoot.common import storage
from surefoot.common.episodes import Episodes
from surefoot.common.signals import Signals


@dataclass(frozen=True)
class Transitions:
    """A batch of (state, action, next state) tuples."""

    states: np.ndarray  # (num_transitions, state_dim)
    actions: np.ndarray  # (num_transitions, action_dim)
    next_states: np.ndarray  # (num_transitions, state_dim)

    @staticmethod
    def from_episodes(episodes: Episodes) -> "Transitions":
        indices = episodes.transition_indices
        return Transitions(episodes.states[indices], episodes.actions[indices], episodes.states[indices + 1])

    def to_arrays(self, include_states: bool = True) -> storage.Arrays:
        states = {"before": self.states} if include_states else {}
        return states | {"actions": self.actions, "after": self.next_states}

    @staticmethod
    def from_arrays(arrays: storage.Arrays) -> "Transitions":
        """Invert `to_arrays`. If `states` were not included, `next_states` substitute for them."""
        return Transitions(arrays.get("before", arrays["after"]), arrays["actions"], arrays["after"])


@dataclass(frozen=True)
class EmbeddedTransitions:
    """Transitions (s, a, s') passed through a model's encoder phi."""

    signals: Signals  # of s'
    embeddings: np.ndarray  # (num_transitions, latent_dim): phi(s')
    # (num_transitions, latent_dim): phi(s'), or phi(s') - phi(s). The reward of a latent z is features @ z.
    features: np.ndarray
