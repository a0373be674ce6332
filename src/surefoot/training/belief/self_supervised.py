"""The belief of Belief-FB ("Zero-Shot Adaptation of Behavioral Foundation Models to Unseen Dynamics").

With h = f(history) and a decoder g, there are two losses, and neither needs a label:

    next    |g(s, a, h~) - (s' - s)|^2 + beta KL(h~, N(0, I))    on the history's own transitions, h~ sampled
    others  |g(s, a, h) - (s' - s)|^2                            on other transitions of the same dynamics

Settings: `BeliefSettings`. Its `loss="next"` is the paper's.

Departures from the paper:
- The transformer's outputs are pooled by attention, and not averaged; see `BeliefEncoder`.
- The decoder reads h with the attention weights that wrote it. A decoder that takes all of h as input
  learns where a maze's walls are, but not its doors.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.common.settings import BeliefSettings
from surefoot.nn import Learner, SavedMembers
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.belief.base import NUM_CHANNELS, BeliefArchitecture, BeliefTrainer
from surefoot.training.belief.history_sampler import HistoryBatch, HistorySampler
from surefoot.training.belief.summary import HistorySummary
from surefoot.worlds.base import World

DECODER_HIDDEN_SIZES = (128, 128)
MEMORY_INPUT_GAIN = 6.0  # so that the decoder depends on the belief from the start
KL_WEIGHT = 1e-3
LOAD_BALANCING_WEIGHT = 0.005
CONTEXT_STD = 0.5  # of a context's entries
AGENT_SAMPLES_PER_HISTORY = 64


class SelfSupervisedBeliefTrainer(BeliefTrainer):
    """Learns from transitions alone. The context is the channels, centered and scaled, and any summary."""

    num_queries = 1024

    def __init__(
        self,
        world: World,
        architecture: BeliefArchitecture,
        settings: BeliefSettings,
        generator: torch.Generator,
    ) -> None:
        super().__init__(world, architecture, NUM_CHANNELS + settings.summary, settings, generator)
        self.decoder = Learner(
            [self._key_input_dim + self._num_heads, *DECODER_HIDDEN_SIZES, self._obs_dim], generator
        )
        self.context_gain = nn.Buffer(torch.ones(1))
        self.summary = HistorySummary(settings.summary, generator) if settings.summary else None

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {"gain": self.context_gain, "summary": self.summary}

    def sample_agent_batch(
        self, sampler: HistorySampler, rng: np.random.Generator, batch_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return replay buffer indices (batch_size,) for the agent, and the inferred context of each."""
        batch, contexts = self._sample_contexts(sampler, rng, batch_size, num_queries=batch_size)
        return batch.query_indices, contexts.numpy()[batch.query_history_ids]

    @torch.no_grad()
    def _sample_contexts(
        self, sampler: HistorySampler, rng: np.random.Generator, batch_size: int, num_queries: int
    ) -> tuple[HistoryBatch, Tensor]:
        """Return the histories for an agent's batch, and their contexts (num_histories, context_dim)."""
        batch = sampler.sample(rng, math.ceil(batch_size / AGENT_SAMPLES_PER_HISTORY), num_queries)
        channels, _ = self._encode_histories(self._compute_inputs(sampler, batch.indices), batch)
        contexts = (channels - self.channel_mean) * self.context_gain
        if self.summary:
            contexts = torch.cat([contexts, self.summary.compute_contexts(channels)], dim=1)
        return batch, contexts

    def _compute_loss(
        self, sampler: HistorySampler, batch: HistoryBatch, generator: torch.Generator
    ) -> Tensor:
        channels, precisions = self._encode_histories(self._compute_inputs(sampler, batch.indices), batch)
        indices = batch.query_indices
        history_ids = batch.query_history_ids
        penalty = torch.zeros(())
        if self._settings.loss == "next":
            indices = batch.indices[: self.num_queries]
            history_ids = batch.history_ids[: self.num_queries]
            penalty = KL_WEIGHT * (channels.square() + 1 / precisions + precisions.log()).mean() / 2
            channels = channels + torch.randn(channels.shape, generator=generator) / precisions.sqrt()
        if self.summary:
            channels = self.summary.complete_channels(channels)
        inputs = self._compute_inputs(sampler, indices)
        attention = self._compute_attention(inputs)
        memory = self._read_memory(attention, channels, history_ids)
        penalty = penalty + self._compute_attention_loss(sampler, indices, attention)
        decoder_inputs = torch.cat([inputs[:, : self._key_input_dim], MEMORY_INPUT_GAIN * memory], dim=1)
        predictions = self.decoder(decoder_inputs)[0]
        return (predictions - inputs[:, -self._obs_dim :]).square().mean() + penalty

    def _compute_attention_loss(
        self, sampler: HistorySampler, indices: np.ndarray, attention: Tensor
    ) -> Tensor:
        """Return the negative entropy of the slots' mean usage. Without it, most slots are never used."""
        usage = attention.mean(dim=0) + 1e-6
        return LOAD_BALANCING_WEIGHT * (usage * usage.log()).sum(dim=-1).mean()

    def _read_memory(self, attention: Tensor, channels: Tensor, history_ids: np.ndarray) -> Tensor:
        """Return each transition's attention-weighted read (num_transitions, num_heads) of its history."""
        slots = channels.index_select(0, torch.from_numpy(history_ids)).view_as(attention)
        return (attention * slots).sum(dim=-1)

    def _fit_channel_statistics(self, channels: Tensor) -> None:
        super()._fit_channel_statistics(channels)
        self.context_gain.copy_(CONTEXT_STD / (channels.var(0).mean() + 1e-12).sqrt())
        bounds = (torch.tensor([[-1.0], [1.0]]) - self.channel_mean) * self.context_gain
        if self.summary:
            bounds = torch.cat([bounds, self.summary.fit_statistics(channels, CONTEXT_STD)], dim=1)
        self.context_bounds.copy_(bounds)

    def _export_context_head(self) -> NumpyMLP:
        head = self._export_channel_transform(
            self.context_gain.item() * np.eye(NUM_CHANNELS, dtype=np.float32)
        )
        return self.summary.append_to_head(head) if self.summary else head
