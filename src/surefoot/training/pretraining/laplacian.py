"""Laplacian features (Wu, Tucker and Nachum, 2019), with a successor-feature critic.

    loss = mean |phi(s) - phi(s')|^2 / 4 + orthonormality(phi)

The minimum spans the smoothest eigenfunctions of the graph of the data's transitions.

Settings: `dimensions`, `hidden`, `updates`, `fits` and `reward_features` of `HilpSettings`.

Departure from the paper: the features are centered and whitened before use.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from surefoot.common.settings import HilpSettings
from surefoot.nn import Learner, SavedMembers, SavedModule, descend
from surefoot.training.off_policy.replay_buffer import ReplayBuffer
from surefoot.training.pretraining.fb import compute_orthonormality_loss
from surefoot.training.pretraining.feature_objective import FeatureObjective, compute_encoder_learning_rate
from surefoot.training.pretraining.method import Method

BATCH_SIZE = 256
LEARNING_RATE = 2e-3


class LaplacianRepresentation(SavedModule):
    """The Laplacian features. See `Representation`."""

    def __init__(self, input_dim: int, settings: HilpSettings, generator: torch.Generator) -> None:
        super().__init__()
        self._num_updates = settings.updates
        self.encoder = Learner([input_dim, *settings.hidden, settings.dimensions], generator)

    def get_saved_members(self) -> SavedMembers:
        return {"encoder": self.encoder}

    def fit(
        self,
        replay_buffer: ReplayBuffer,
        normalize: Callable[[np.ndarray], Tensor],
        examples: np.ndarray,
        targets: Tensor,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        for update_index in range(self._num_updates):
            indices = replay_buffer.sample_indices(rng, BATCH_SIZE)
            rows = np.concatenate([indices, replay_buffer.get_future_indices(indices, 1)])
            inputs = normalize(replay_buffer.critic_observations[rows])
            features, next_features = self.encoder(inputs)[0].split(BATCH_SIZE)
            # At a weight of 1/4, no eigenvalue can outweigh the penalty and collapse its feature to zero.
            smoothness_loss = (features - next_features).square().sum(dim=1).mean() / 4
            learning_rate = compute_encoder_learning_rate(LEARNING_RATE, update_index, self._num_updates)
            descend([self.encoder], smoothness_loss + compute_orthonormality_loss(features), learning_rate)
        return {"features/roughness": smoothness_loss.item()}


LAP = Method(functools.partial(FeatureObjective, LaplacianRepresentation, successor_features=True))
