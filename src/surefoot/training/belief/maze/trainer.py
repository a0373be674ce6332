"""Self-supervised belief training in a maze: an auxiliary loss on the attention, and layout augmentation."""

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor

from surefoot.training.belief.base import NUM_CHANNELS, BeliefArchitecture
from surefoot.training.belief.history_sampler import HistorySampler
from surefoot.training.belief.maze.layout_augmentation import LayoutAugmentation
from surefoot.training.belief.maze.patchwork_sampler import PatchworkHistorySampler
from surefoot.training.belief.self_supervised import SelfSupervisedBeliefTrainer

# A maze needs many slots for one quantity: whether a move is blocked.
MAZE_ARCHITECTURE = BeliefArchitecture(num_heads=1, value_hidden_sizes=(64,))
NEXT_STATE_LOSS_WEIGHT = 0.05
LANDMARK_STRIDE = 50  # rows of the replay buffer between two candidate landmarks
SALIENCE_WEIGHT = 3.0  # the ratio of anchors sampled by salience to those sampled uniformly


class MazeBeliefTrainer(SelfSupervisedBeliefTrainer):
    """The self-supervised trainer for worlds that have position signals."""

    _augmentation: LayoutAugmentation | None = None
    _landmarks: np.ndarray | None = None

    @torch.no_grad()
    def sample_agent_batch(
        self, sampler: HistorySampler, rng: np.random.Generator, batch_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return indices and contexts, mostly near the transitions at which a layout is atypical."""
        if self._settings.unwitnessed == "own":
            return super().sample_agent_batch(sampler, rng, batch_size)
        batch, contexts = self._sample_contexts(sampler, rng, batch_size, num_queries=0)
        attention = self._compute_attention(self._compute_inputs(sampler, batch.indices))
        memory = self._read_memory(attention, contexts[:, :NUM_CHANNELS], batch.history_ids)
        salience = memory.double().norm(dim=1).numpy() ** 4
        weights = 1 + SALIENCE_WEIGHT * salience / (salience.mean() + 1e-12)
        anchors = rng.choice(len(weights), batch_size, p=weights / weights.sum())
        self._augmentation = self._augmentation or LayoutAugmentation(sampler.replay_buffer)
        indices = self._augmentation.sample_indices(batch, anchors, rng)
        history_ids = batch.history_ids[anchors]
        if self._settings.unwitnessed == "mixed":
            starts = batch.episode_start_indices[history_ids]
            own_indices = starts + rng.integers(sampler.replay_buffer.remaining_steps[starts])
            indices = np.where(batch.is_spliced[history_ids], indices, own_indices)
        return indices, contexts.numpy()[history_ids]

    def _compute_attention_loss(
        self, sampler: HistorySampler, indices: np.ndarray, attention: Tensor
    ) -> Tensor:
        """Add the cross-entropy of the attention as a classifier of the cell that an unblocked move ends in.

        Without it a slot covers several cells, and a collision in one of them hides a door in another.
        """
        loss = super()._compute_attention_loss(sampler, indices, attention)
        assert isinstance(sampler, PatchworkHistorySampler)
        positions = sampler.positions
        if self._landmarks is None:
            self._landmarks = np.unique(np.rint(positions[::LANDMARK_STRIDE]), axis=0)[::-1][:NUM_CHANNELS]
        has_moved = positions[indices] != positions[indices + 1]
        # A grid move is along one axis, and a blocked continuous one slides along the wall.
        is_discrete = sampler.replay_buffer.world.is_discrete
        moved_rows = np.flatnonzero(has_moved.any(axis=1) if is_discrete else has_moved.all(axis=1))
        landmark_ids, _ = vq(positions[indices[moved_rows] + 1], self._landmarks, check_finite=False)
        probabilities = attention[:, 0][torch.from_numpy(moved_rows), torch.from_numpy(landmark_ids)]
        return loss - NEXT_STATE_LOSS_WEIGHT * (probabilities + 1e-12).log().mean()
