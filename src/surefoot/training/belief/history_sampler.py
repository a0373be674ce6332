"""The training data of a belief encoder: short histories, and query transitions with the same dynamics.

The only assumption is that the rows of one episode share their dynamics.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.common.settings import BeliefSettings
from surefoot.policies.belief_encoder import MAX_HISTORY_WINDOWS, compute_transition_features
from surefoot.training.off_policy.replay_buffer import ReplayBuffer

EPISODE_START_PROBABILITY = 0.2  # that a history starts with its episode, as an online policy's does
BLOCK_SIZE = 256  # a batch is a multiple of this, since each new shape of a product compiles a kernel

# Given candidate rows and the segment of each, returns the positions of those to keep.
RowFilter = Callable[[np.ndarray, np.ndarray], np.ndarray]


class HistoryBatch(NamedTuple):
    """Indices into a replay buffer, and the history that each belongs to."""

    num_histories: int
    indices: np.ndarray  # the transitions of all the histories, shuffled
    history_ids: np.ndarray
    query_indices: np.ndarray
    query_history_ids: np.ndarray
    episode_start_indices: np.ndarray  # (num_histories,): of each history's first segment
    is_spliced: np.ndarray  # (num_histories,): its segments are from several episodes


class HistorySampler:
    """Samples each history as one segment of an episode. Nothing may be added to the buffer afterwards."""

    def __init__(self, replay_buffer: ReplayBuffer, settings: BeliefSettings) -> None:
        self.replay_buffer = replay_buffer
        self._settings = settings
        remaining_steps = replay_buffer.remaining_steps[: len(replay_buffer)]
        self._is_episode_start = np.roll(remaining_steps == 0, 1)
        self._episode_starts = np.flatnonzero(self._is_episode_start & (remaining_steps > 0))

    def sample(
        self, rng: np.random.Generator, num_histories: int, num_queries: int, length: int | None = None
    ) -> HistoryBatch:
        """Return histories of `length` transitions, or of random lengths, and `num_queries` queries."""
        segment_indices = self._sample_segment_indices(rng, num_histories)
        segments_per_history = segment_indices.shape[1]
        episode_ids = np.searchsorted(self._episode_starts, segment_indices, "right") - 1
        episode_starts = self._episode_starts[episode_ids]
        episode_lengths = self.replay_buffer.remaining_steps[episode_starts]
        max_length = MAX_HISTORY_WINDOWS * self._settings.window
        lengths = np.minimum(
            episode_lengths, length or 1 + (max_length * rng.random((num_histories, 1))).astype(int)
        )
        segment_starts = np.where(
            rng.random((num_histories, 1)) < EPISODE_START_PROBABILITY,
            episode_starts,
            np.minimum(segment_indices, episode_starts + episode_lengths - lengths),
        )
        filter_rows = self._sample_row_filter(rng, num_histories)

        segment_ids = np.arange(segment_indices.size).repeat(lengths.ravel())
        offsets = np.arange(len(segment_ids)) - (lengths.cumsum() - lengths.ravel())[segment_ids]
        indices = segment_starts.ravel()[segment_ids] + offsets
        selected = rng.permutation(filter_rows(indices, segment_ids))
        selected = selected[: len(selected) // BLOCK_SIZE * BLOCK_SIZE or None]

        # The surplus makes up for the candidates that the filter rejects.
        num_candidates = segments_per_history * num_queries * 9 // 8 + BLOCK_SIZE
        query_segment_ids = rng.integers(segment_indices.size, size=num_candidates)
        query_offsets = rng.integers(episode_lengths.ravel()[query_segment_ids])
        query_indices = episode_starts.ravel()[query_segment_ids] + query_offsets
        selected_queries = np.resize(filter_rows(query_indices, query_segment_ids), num_queries)
        return HistoryBatch(
            num_histories=num_histories,
            indices=indices[selected],
            history_ids=segment_ids[selected] // segments_per_history,
            query_indices=query_indices[selected_queries],
            query_history_ids=query_segment_ids[selected_queries] // segments_per_history,
            episode_start_indices=episode_starts[:, 0],
            is_spliced=np.ptp(episode_starts, axis=1) > 0,
        )

    def get_transition_features(self, indices: np.ndarray) -> np.ndarray:
        """Return the belief encoder's inputs for the transitions that start at `indices`."""
        buffer = self.replay_buffer
        world = buffer.world
        obs_dim = len(world.observation)
        previous_actions = world.denormalize_actions(buffer.actions.take(indices - 1, axis=0))
        return compute_transition_features(
            buffer.critic_observations.take(indices, axis=0)[:, :obs_dim],
            previous_actions * ~self._is_episode_start[indices, None],
            world.denormalize_actions(buffer.actions.take(indices, axis=0)),
            buffer.critic_observations.take(indices + 1, axis=0)[:, :obs_dim],
        )

    def _sample_segment_indices(self, rng: np.random.Generator, num_histories: int) -> np.ndarray:
        """Return one buffer index in each segment, as (num_histories, segments_per_history)."""
        rng.random(num_histories)  # unused, but it is part of the random stream that a seed reproduces
        return self.replay_buffer.sample_indices(rng, num_histories)[:, None]

    def _sample_row_filter(self, rng: np.random.Generator, num_histories: int) -> RowFilter:
        """Return the filter of a batch's candidate rows. This base class keeps them all."""
        self.replay_buffer.sample_indices(rng, num_histories)  # unused, as in `_sample_segment_indices`
        return lambda indices, segment_ids: np.arange(len(indices))
