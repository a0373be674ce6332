"""A belief encoder that regresses the known context of a history, for a policy that was trained on it.

    loss = |mean - context|^2 + 0.002 * Gaussian NLL of the std + 0.02 * cross-entropy of "corrupted"

Settings: `window` and `updates` of `BeliefSettings`.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from surefoot.common.settings import BeliefSettings
from surefoot.nn import Learner
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.belief.base import NUM_CHANNELS, BeliefArchitecture, BeliefTrainer
from surefoot.training.belief.history_sampler import HistoryBatch, HistorySampler
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.worlds.base import World

DECODER_HIDDEN_SIZE = 128
NUM_CORRUPTED_HISTORIES = 4  # the first of each batch
NLL_WEIGHT = 0.002
CORRUPTION_LOSS_WEIGHT = 0.02
MIN_LOG_STD = -5


class SupervisedBeliefTrainer(BeliefTrainer):
    """The decoder outputs the context's mean, its log std, and the logit that the history is corrupted."""

    num_queries = 0

    def __init__(
        self,
        world: World,
        architecture: BeliefArchitecture,
        context_bounds: tuple[np.ndarray, np.ndarray],
        settings: BeliefSettings,
        generator: torch.Generator,
    ) -> None:
        context_dim = len(context_bounds[0])
        super().__init__(world, architecture, context_dim, settings, generator)
        self.decoder = Learner([NUM_CHANNELS, DECODER_HIDDEN_SIZE, 2 * context_dim + 1], generator)
        self.context_bounds.copy_(torch.from_numpy(np.stack(context_bounds)))

    def _compute_loss(
        self, sampler: HistorySampler, batch: HistoryBatch, generator: torch.Generator
    ) -> Tensor:
        inputs = self._compute_inputs(sampler, batch.indices)
        self._corrupt_actions(inputs, batch.history_ids, generator)
        channels, _ = self._encode_histories(inputs, batch)
        outputs = self.decoder(channels)[0]
        is_corrupted = (torch.arange(batch.num_histories) < NUM_CORRUPTED_HISTORIES).float()
        corruption_loss = functional.binary_cross_entropy_with_logits(outputs[:, -1], is_corrupted)

        mean, log_std = outputs[NUM_CORRUPTED_HISTORIES:, :-1].chunk(2, dim=1)
        contexts = sampler.replay_buffer.contexts[batch.episode_start_indices[NUM_CORRUPTED_HISTORIES:]]
        squared_errors = (mean - torch.from_numpy(contexts)).square()
        log_std = log_std.clamp(min=MIN_LOG_STD)
        # The errors are detached, since a large std would otherwise reduce the weight of the hard cases.
        negative_log_likelihood = squared_errors.detach() * (-2 * log_std).exp() / 2 + log_std
        context_loss = (squared_errors + NLL_WEIGHT * negative_log_likelihood).sum(dim=1).mean()
        return context_loss + CORRUPTION_LOSS_WEIGHT * corruption_loss

    def _corrupt_actions(self, inputs: Tensor, history_ids: np.ndarray, generator: torch.Generator) -> None:
        """In place, give the first histories the actions of other steps, or permuted and negated ones."""
        action_dim = self._action_dim
        # The action and the previous action.
        actions = inputs[:, self._obs_dim : self._obs_dim + 2 * action_dim].view(len(inputs), 2, action_dim)
        for history_id in range(NUM_CORRUPTED_HISTORIES):
            rows = torch.from_numpy(np.flatnonzero(history_ids == history_id))
            signs = 2 * torch.randint(2, (action_dim,), generator=generator) - 1
            permuted_actions = signs * actions[rows][..., torch.randperm(action_dim, generator=generator)]
            actions[rows] = permuted_actions if history_id % 2 else actions[rows.roll(1)]

    def _export_context_head(self) -> NumpyMLP:
        return to_numpy_mlp(self.decoder.network)
