"""Training transitions for a maze history that agree with its layout only where it has evidence.

A few collisions identify one of thirty layouts. A policy that trains on the rest of a history's own layout
learns to recognize it, and then expects a door that a new layout lacks. Here a transition that the history
does not contain comes from any layout, so the policy can rely only on the history's evidence.
"""

import numpy as np

from surefoot.training.belief.history_sampler import HistoryBatch
from surefoot.training.belief.maze.patchwork_sampler import get_positions
from surefoot.training.off_policy.replay_buffer import ReplayBuffer

# The other transitions are sampled uniformly.
ANCHOR_PROBABILITY = 0.25
NEARBY_PROBABILITY = 0.4
NEARBY_STD = 0.6  # cells


class LayoutAugmentation:
    """An index of a replay buffer by grid cell, and by move, which is a cell and a direction."""

    def __init__(self, replay_buffer: ReplayBuffer) -> None:
        self._replay_buffer = replay_buffer
        coordinates = np.rint(get_positions(replay_buffer)).astype(int)
        self._coordinates = coordinates - coordinates.min(axis=0)
        self._grid_shape = self._coordinates.max(axis=0) + 1
        num_cells = self._grid_shape.prod()
        cell_ids = np.ravel_multi_index(tuple(self._coordinates.T), self._grid_shape)

        actions = replay_buffer.actions[: len(replay_buffer)]
        signed_actions = np.hstack([actions, -actions])
        num_directions = signed_actions.shape[1]
        self._move_ids = cell_ids * num_directions + signed_actions.argmax(axis=1)
        self._num_moves = num_cells * num_directions

        indices = np.flatnonzero(replay_buffer.remaining_steps[: len(replay_buffer)] > 0)
        self._indices_by_cell = indices[np.argsort(cell_ids[indices], kind="stable")]
        self._cell_offsets = np.searchsorted(cell_ids[self._indices_by_cell], np.arange(num_cells + 1))

    def sample_indices(
        self, batch: HistoryBatch, anchors: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a buffer index for each of `anchors`, which are positions in `batch.indices`.

        It is the anchor's transition, a nearby one or a random one. If the anchor's history contains the
        same move, it is replaced by the history's transition.
        """
        anchor_indices = batch.indices[anchors]
        uniform = rng.random(len(anchors))
        nearby_indices = self._sample_nearby_indices(anchor_indices, rng)
        indices = np.select(
            [uniform < ANCHOR_PROBABILITY, uniform < ANCHOR_PROBABILITY + NEARBY_PROBABILITY],
            [anchor_indices, nearby_indices],
            self._replay_buffer.sample_indices(rng, len(anchors)),
        )
        history_keys = batch.history_ids * self._num_moves + self._move_ids[batch.indices]
        sampled_keys = batch.history_ids[anchors] * self._num_moves + self._move_ids[indices]
        order = np.argsort(history_keys)
        matches = order.take(np.searchsorted(history_keys[order], sampled_keys), mode="clip")
        is_replaced = (history_keys[matches] == sampled_keys) & (indices != anchor_indices)
        return np.where(is_replaced, batch.indices[matches], indices)

    def _sample_nearby_indices(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a transition, of any layout, from a cell near that of each of `indices`."""
        offsets = np.rint(rng.normal(0, NEARBY_STD, (len(indices), len(self._grid_shape)))).astype(int)
        cell_ids = np.ravel_multi_index(
            tuple((self._coordinates[indices] + offsets).T), self._grid_shape, mode="clip"
        )
        cell_sizes = np.diff(self._cell_offsets)[cell_ids]
        positions = self._cell_offsets[cell_ids] + (cell_sizes * rng.random(len(indices))).astype(int)
        return self._indices_by_cell.take(positions, mode="clip")
