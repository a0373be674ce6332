"""The trainable form of `BeliefEncoder`, and its training loop. A subclass defines the loss."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.common.settings import BeliefSettings
from surefoot.nn import Learner, Normalizer, SavedMembers, SavedModule, descend
from surefoot.policies.belief_encoder import TRANSITION_WEIGHT, BeliefEncoder
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.set_transformer import MODEL_DIM
from surefoot.training.belief.history_sampler import HistoryBatch, HistorySampler
from surefoot.training.belief.transformer import HistoryTransformer
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.worlds.base import World

NUM_CHANNELS = 128  # slots of the memory, over all heads
KEY_HIDDEN_SIZE = 96
ATTENTION_LOGIT_SCALE = 3.0  # so that the attention weights differ from the start
HISTORIES_PER_BATCH = 32
LEARNING_RATE = 3e-3
WARMUP_UPDATES = 50
NUM_NORMALIZER_SAMPLES = 65_536
MASKED_INPUT_SCALE = 1e12  # reduces an input to zero
NUM_CALIBRATION_BATCHES = 8
CALIBRATION_BATCH_SIZE = 256  # histories
IN_DISTRIBUTION_QUANTILE = 0.995  # of the training windows' scores, which is scaled to 1


class BeliefArchitecture(NamedTuple):
    """The sizes of a belief encoder. Its `NUM_CHANNELS` slots are divided among the heads."""

    num_heads: int
    value_hidden_sizes: tuple[int, ...]
    has_transformer: bool = False


# A robot needs few slots for each of many quantities.
DEFAULT_ARCHITECTURE = BeliefArchitecture(num_heads=32, value_hidden_sizes=(160, 128))


class BeliefTrainer(SavedModule, ABC):
    """An associative memory of transitions, with a decoder that reads it in training."""

    decoder: Learner
    num_queries: int  # in a training batch

    def __init__(
        self,
        world: World,
        architecture: BeliefArchitecture,
        context_dim: int,
        settings: BeliefSettings,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self._settings = settings
        self._num_heads = architecture.num_heads
        self._obs_dim = len(world.observation)
        self._action_dim = len(world.actions)
        self._key_input_dim = self._obs_dim + self._action_dim
        input_names = [*world.observation, *world.actions, *world.actions, *world.observation]
        self._is_masked_input = torch.from_numpy(~world.is_state_derived(input_names))
        self.normalizer = Normalizer(len(input_names))
        self.key_mlp = Learner([self._key_input_dim, KEY_HIDDEN_SIZE, NUM_CHANNELS], generator)
        has_transformer = architecture.has_transformer
        value_input_dim = len(input_names) + has_transformer * MODEL_DIM
        self.value_mlp = Learner(
            [value_input_dim, *architecture.value_hidden_sizes, self._num_heads], generator
        )
        self.transformer = HistoryTransformer(len(input_names), generator) if has_transformer else None
        self.context_bounds = nn.Buffer(torch.zeros(2, context_dim))
        self.channel_mean = nn.Buffer(torch.zeros(NUM_CHANNELS))
        self.channel_whitening = nn.Buffer(torch.zeros(NUM_CHANNELS, NUM_CHANNELS))

    def get_saved_members(self) -> SavedMembers:
        return {
            "inputs": self.normalizer,
            "keys": self.key_mlp,
            "values": self.value_mlp,
            "transformer": self.transformer,
            "reader": self.decoder,
            "bounds": self.context_bounds,
            "usual": self.channel_mean,
            "whitening": self.channel_whitening,
        }

    def fit(self, sampler: HistorySampler, rng: np.random.Generator, num_updates: int) -> dict[str, float]:
        """Train the networks, calibrate the out-of-distribution score, and return the metrics."""
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        indices = sampler.replay_buffer.sample_indices(rng, NUM_NORMALIZER_SAMPLES)
        self.normalizer.fit(sampler.get_transition_features(indices))
        self.normalizer.scale[self._is_masked_input] = MASKED_INPUT_SCALE
        learners = [module for module in self.modules() if isinstance(module, Learner)]
        losses = []
        for update_index in range(num_updates):
            loss = self._compute_loss(
                sampler, sampler.sample(rng, HISTORIES_PER_BATCH, self.num_queries), generator
            )
            schedule = min(1, (update_index + 1) / WARMUP_UPDATES, 2 * (1 - update_index / num_updates))
            descend(learners, loss, LEARNING_RATE * schedule)
            losses.append(loss.item())
        with torch.no_grad():
            batches = [
                sampler.sample(rng, CALIBRATION_BATCH_SIZE, 0, self._settings.window)
                for _ in range(NUM_CALIBRATION_BATCHES)
            ]
            channels = [
                self._encode_histories(self._compute_inputs(sampler, batch.indices), batch)[0]
                for batch in batches
            ]
            self._fit_channel_statistics(torch.cat(channels))
        return {"belief/loss": float(np.mean(losses[-100:]))}

    def export_encoder(self) -> BeliefEncoder:
        """Return the deployable encoder, which takes raw transition features."""
        whitening = self.channel_whitening.numpy().copy()
        context_low, context_high = self.context_bounds.numpy().copy()
        key_mlp = to_numpy_mlp(self.key_mlp.network, self.normalizer)
        return BeliefEncoder(
            key_mlp=key_mlp.with_output_transform(
                np.zeros(NUM_CHANNELS), ATTENTION_LOGIT_SCALE * np.eye(NUM_CHANNELS)
            ),
            value_mlp=to_numpy_mlp(self.value_mlp.network, self.normalizer),
            context_head=self._export_context_head(),
            novelty_head=self._export_channel_transform(whitening),
            context_low=context_low,
            context_high=context_high,
            window_length=self._settings.window,
            transformer=self.transformer.export_transformer(self.normalizer) if self.transformer else None,
        )

    @abstractmethod
    def _compute_loss(
        self, sampler: HistorySampler, batch: HistoryBatch, generator: torch.Generator
    ) -> Tensor:
        """Return the training loss of `batch`."""

    @abstractmethod
    def _export_context_head(self) -> NumpyMLP:
        """Return the network from the channels to the context."""

    def _export_channel_transform(self, matrix: np.ndarray) -> NumpyMLP:
        """Return the map `(channels - channel_mean) @ matrix`."""
        return NumpyMLP(((matrix, -self.channel_mean.numpy() @ matrix),))

    def _compute_inputs(self, sampler: HistorySampler, indices: np.ndarray) -> Tensor:
        """Return the normalized features of the transitions at `indices`."""
        return self.normalizer(sampler.get_transition_features(indices))

    def _compute_attention(self, inputs: Tensor) -> Tensor:
        """Return each transition's attention weights (num_transitions, num_heads, slots_per_head)."""
        logits = ATTENTION_LOGIT_SCALE * self.key_mlp(inputs[:, : self._key_input_dim])
        return logits.view(len(inputs), self._num_heads, -1).softmax(dim=-1)

    def _encode_histories(self, inputs: Tensor, batch: HistoryBatch) -> tuple[Tensor, Tensor]:
        """Return the channels and their precisions, each (num_histories, NUM_CHANNELS)."""
        history_ids = torch.from_numpy(batch.history_ids)
        attention = self._compute_attention(inputs)
        if self.transformer:
            inputs = torch.cat([inputs, self.transformer(inputs, batch.history_ids)], dim=1)
        weighted_values = attention * self.value_mlp(inputs)[0].tanh()[..., None]
        zeros = torch.zeros(batch.num_histories, NUM_CHANNELS)
        precisions = 1 + TRANSITION_WEIGHT * zeros.index_add(0, history_ids, attention.flatten(1))
        value_sums = zeros.index_add(0, history_ids, weighted_values.flatten(1))
        return TRANSITION_WEIGHT * value_sums / precisions, precisions

    def _fit_channel_statistics(self, channels: Tensor) -> None:
        """Set the mean and the whitening of the channels from those of training windows."""
        mean = channels.mean(0)
        variances, axes = torch.linalg.eigh(channels.double().T.cov())
        whitening = (axes / (variances + 1e-3 * variances.mean() + 1e-12).sqrt()).float()
        distances = ((channels - mean) @ whitening).norm(dim=1)
        self.channel_mean.copy_(mean)
        self.channel_whitening.copy_(whitening / (distances.quantile(IN_DISTRIBUTION_QUANTILE) + 1e-12))
