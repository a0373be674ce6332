"""Histories that combine regions of several maze layouts.

The plane is split at a random point along each position axis, and each region takes its rows from another
episode. Thirty layouts then give many more, so the encoder cannot memorize them and must use local evidence.
"""

import numpy as np

from surefoot.common.settings import BeliefSettings
from surefoot.training.belief.history_sampler import HistorySampler, RowFilter
from surefoot.training.off_policy.replay_buffer import ReplayBuffer


def get_positions(replay_buffer: ReplayBuffer) -> np.ndarray:
    """Return the world's position signals (num_rows, num_axes) for each row of `replay_buffer`."""
    world = replay_buffer.world
    columns = [world.critic_observation.index(name) for name in world.position_signals]
    return replay_buffer.critic_observations[: len(replay_buffer)].take(columns, axis=1)


class PatchworkHistorySampler(HistorySampler):
    """A history has a segment for each region. In `settings.patchwork` of them, the episodes differ."""

    def __init__(self, replay_buffer: ReplayBuffer, settings: BeliefSettings) -> None:
        super().__init__(replay_buffer, settings)
        self.positions = get_positions(replay_buffer)
        self._num_regions = 2 ** self.positions.shape[1]

    def _sample_segment_indices(self, rng: np.random.Generator, num_histories: int) -> np.ndarray:
        is_patchwork = rng.random((num_histories, 1)) < self._settings.patchwork
        segment_indices = self.replay_buffer.sample_indices(rng, num_histories * self._num_regions)
        segment_indices = segment_indices.reshape(num_histories, self._num_regions)
        return np.where(is_patchwork, segment_indices, segment_indices[:, :1])

    def _sample_row_filter(self, rng: np.random.Generator, num_histories: int) -> RowFilter:
        split_points = self.positions[self.replay_buffer.sample_indices(rng, num_histories)]

        def select_rows_in_region(indices: np.ndarray, segment_ids: np.ndarray) -> np.ndarray:
            history_ids, segment_regions = np.divmod(segment_ids, self._num_regions)
            is_below = self.positions.take(indices, axis=0) < split_points.take(history_ids, axis=0)
            regions = sum(is_below_on_axis << axis for axis, is_below_on_axis in enumerate(is_below.T))
            return np.flatnonzero(regions == segment_regions)

        return select_rows_in_region
