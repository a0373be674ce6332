"""A ring buffer of whole episodes. No sampled transition or window crosses an episode boundary."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefoot.common.episodes import Episodes
from surefoot.common.storage import Arrays
from surefoot.policies.foundation.transitions import Transitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.worlds.base import World

EMBEDDING_BATCH_SIZE = 4096
NO_LATENT = -1  # the latent index of a row that no training latent collected


@dataclass(frozen=True)
class Experience:
    """Episodes, with the values that training adds to each of their rows."""

    episodes: Episodes
    critic_observations: np.ndarray
    latent_indices: np.ndarray | int = NO_LATENT  # of the training latent that collected each row
    embeddings: np.ndarray | float = 0.0
    contexts: np.ndarray | float = 0.0
    num_diverged: int = 0  # episodes that ended because the physics diverged
    mirrored: tuple["Experience", ...] = ()  # reflections of the episodes, which were not simulated


class NStepWindows(NamedTuple):
    """Sequences of up to n consecutive transitions, as indices into a replay buffer."""

    start_indices: np.ndarray  # (batch_size,)
    next_indices: np.ndarray  # (batch_size, n): the row after each step; an episode's last row repeats
    step_mask: np.ndarray  # (batch_size, n): False past the end of the episode


class ReplayBuffer:
    """One row for each state. Each array attribute has `capacity` rows, of which `len(self)` are filled."""

    def __init__(self, world: World, capacity: int, embedding_dim: int, context_dim: int = 0) -> None:
        self.world = world
        self.capacity = capacity
        self.num_added = 0  # rows, overwritten ones included
        self.critic_observations = np.zeros((capacity, len(world.critic_observation)), dtype=np.float32)
        self.embeddings = np.zeros((capacity, embedding_dim), dtype=np.float16)
        self.contexts = np.zeros((capacity, context_dim), dtype=np.float16)
        self.states = np.zeros((capacity, sum(world.state_layout.values())), dtype=np.float32)
        self.actions = np.zeros((capacity, len(world.actions)), dtype=np.float32)  # in [-1, 1]
        self.remaining_steps = np.zeros(capacity, dtype=np.int32)  # to the end of the episode
        self.absorbing = np.zeros(capacity, dtype=bool)
        self.latent_indices = np.zeros(capacity, dtype=np.int32)

    def __len__(self) -> int:
        return min(self.num_added, self.capacity)

    def add(self, experience: Experience) -> None:
        """Append episodes. An old episode is overwritten from its start, so its remainder stays valid."""
        episodes = experience.episodes
        offsets = np.arange(len(episodes))
        indices = (self.num_added + offsets) % self.capacity
        self.critic_observations[indices] = experience.critic_observations
        self.embeddings[indices] = experience.embeddings
        self.contexts[indices] = experience.contexts
        self.states[indices] = episodes.states
        self.actions[indices] = self.world.normalize_actions(episodes.actions)
        self.remaining_steps[indices] = episodes.episode_end_indices - offsets
        self.absorbing[indices] = episodes.absorbing
        self.latent_indices[indices] = experience.latent_indices
        self.num_added += len(episodes)

    def recompute_embeddings(self, encoder: NumpyMLP) -> None:
        """Set each row's embedding to `encoder` of its critic observation."""
        for start in range(0, len(self), EMBEDDING_BATCH_SIZE):
            rows = slice(start, start + EMBEDDING_BATCH_SIZE)
            self.embeddings[rows] = encoder(self.critic_observations[rows])

    def sample_indices(self, rng: np.random.Generator, batch_size: int) -> np.ndarray:
        """Return indices sampled uniformly from the rows that have a next row."""
        indices = rng.integers(len(self), size=batch_size)
        while (is_last := self.remaining_steps[indices] == 0).any():
            indices[is_last] = rng.integers(len(self), size=is_last.sum())
        return indices

    def get_future_indices(self, indices: np.ndarray, num_steps: np.ndarray | int) -> np.ndarray:
        """Return the rows `num_steps` after `indices`, or the last rows of their episodes."""
        return (indices + np.minimum(num_steps, self.remaining_steps[indices])) % self.capacity

    def sample_future_indices(
        self, rng: np.random.Generator, indices: np.ndarray, mean_steps: float
    ) -> np.ndarray:
        """Return a later row of each episode, at a geometrically distributed offset from `indices`."""
        return self.get_future_indices(indices, rng.geometric(1 / max(mean_steps, 1), len(indices)))

    def get_windows(self, indices: np.ndarray, num_steps: int) -> NStepWindows:
        """Return the windows of `num_steps` transitions that start at `indices`."""
        offsets = np.arange(1, num_steps + 1)
        step_mask = offsets <= self.remaining_steps[indices, None]
        return NStepWindows(indices, self.get_future_indices(indices[:, None], offsets), step_mask)

    def get_transitions(self, indices: np.ndarray) -> Transitions:
        """Return the transitions that start at `indices`, with actions in the actuators' units."""
        actions = self.world.denormalize_actions(self.actions[indices])
        return Transitions(self.states[indices], actions, self.states[self.get_future_indices(indices, 1)])

    def to_arrays(self) -> Arrays:
        filled_columns = {name: column[: len(self)] for name, column in self._get_saved_columns().items()}
        return filled_columns | {"written": np.array([self.num_added])}

    def load_arrays(self, arrays: Arrays) -> None:
        self.num_added = int(arrays["written"][0])
        for name, column in self._get_saved_columns().items():
            column[: len(self)] = arrays[name]

    def _get_saved_columns(self) -> Arrays:
        """Return each array of the buffer by its name in a checkpoint."""
        return {
            "views": self.critic_observations,
            "embeddings": self.embeddings,
            "contexts": self.contexts,
            "states": self.states,
            "actions": self.actions,
            "remaining": self.remaining_steps,
            "absorbing": self.absorbing,
            "skills": self.latent_indices,
        }
