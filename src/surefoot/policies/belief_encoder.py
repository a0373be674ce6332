"""The trained belief encoder, in NumPy: it maps an unordered set of transitions to a dynamics context.

A transition's observation and action give attention weights over the channels, and the whole transition
gives a value for each attention head. A channel is the weighted mean of its values, shrunk towards zero
while its total weight is small. The sufficient statistics, called the evidence, are two running sums, so
a policy can update them at every step in constant time and memory.

With a transformer, a transition's value also reads its embedding, which depends on the other transitions.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from surefoot.common import storage
from surefoot.common.episodes import Episodes
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.set_transformer import SetTransformer

TRANSITION_WEIGHT = 8.0  # the attention weight of one transition; the shrinkage prior has weight 1
MAX_HISTORY_WINDOWS = 2  # the length of the longest training history, in windows
STALE_FLAG = 2.0  # an online policy's memory flag when an invalid observation has followed the stored one
MAX_LOG_ODDS = 20  # keeps exp() finite


def compute_transition_features(
    obs: np.ndarray, previous_action: np.ndarray, action: np.ndarray, next_obs: np.ndarray
) -> np.ndarray:
    """Return the encoder's input (..., feature_dim). `previous_action` makes actuation delay observable."""
    return np.concatenate([obs, action, previous_action, next_obs - obs], axis=-1, dtype=np.float32)


def extract_transition_features(episodes: Episodes) -> np.ndarray:
    """Return the features (num_transitions, feature_dim). An episode's first previous action is zero."""
    indices = episodes.transition_indices
    previous_actions = np.where(episodes.terminals[indices - 1, None], 0, episodes.actions[indices - 1])
    observations = episodes.observations
    return compute_transition_features(
        observations[indices], previous_actions, episodes.actions[indices], observations[indices + 1]
    )


def resize_contexts(contexts: np.ndarray, latent_dim: int) -> np.ndarray:
    """Return `contexts` (batch_size, context_dim), truncated or padded with zeros to `latent_dim` columns."""
    return contexts @ np.eye(contexts.shape[1], latent_dim)


@dataclass(frozen=True)
class BeliefEncoder:
    """Attention pooling over transitions, with output heads for the context and for novelty."""

    key_mlp: NumpyMLP  # (observation, action) to channel logits, for a softmax within each attention head
    value_mlp: NumpyMLP  # features, followed by any embedding, to one pre-tanh value for each attention head
    # Channels to the context. After supervised training, also to its log standard deviation and to the log
    # odds that the transitions are corrupted.
    context_head: NumpyMLP
    novelty_head: NumpyMLP  # channels to a vector whose norm is below 1 for nearly all training windows
    context_low: np.ndarray  # (context_dim,), the bounds of the contexts that the actor was trained on
    context_high: np.ndarray
    window_length: int  # the time constant of the online evidence, in transitions
    transformer: SetTransformer | None = None

    @property
    def context_dim(self) -> int:
        return len(self.context_low)

    @property
    def evidence_decay(self) -> float:
        """The factor by which an online policy multiplies its evidence at every step."""
        return 1 - 1 / self.window_length

    @property
    def empty_evidence(self) -> np.ndarray:
        """The evidence (2 * num_channels,) of no transitions."""
        return np.zeros(2 * self.key_mlp.output_dim, dtype=np.float32)

    def compute_evidence(self, features: np.ndarray, embeddings: np.ndarray | None = None) -> np.ndarray:
        """Return each transition's evidence (..., 2 * num_channels): weights, then weighted values.

        `embeddings` are the transformer's. By default, the first axis of `features` is one history.
        """
        if self.transformer:
            embeddings = self.transformer.embed_history(features) if embeddings is None else embeddings
            features = np.concatenate([features, embeddings], axis=-1)
        values = np.tanh(self.value_mlp(features))[..., None]
        logits = self.key_mlp(features[..., : self.key_mlp.input_dim]).reshape(*values.shape[:-1], -1)
        weights = np.float32(TRANSITION_WEIGHT) * softmax(logits, axis=-1)
        return np.concatenate([weights, weights * values], axis=-2).reshape(*features.shape[:-1], -1)

    def sum_evidence(self, evidence: np.ndarray) -> np.ndarray:
        """Sum `evidence` (num_transitions, ...), scaled down to at most the longest training history."""
        max_transitions = MAX_HISTORY_WINDOWS * self.window_length
        return evidence.sum(axis=0) * np.float32(min(1, max_transitions / len(evidence)))

    @staticmethod
    def compute_channel_means(total_evidence: np.ndarray) -> np.ndarray:
        """Return the shrunk weighted means (..., num_channels)."""
        weights, weighted_values = np.split(total_evidence, 2, axis=-1)
        return weighted_values / (1 + weights)

    def infer_context(self, total_evidence: np.ndarray) -> np.ndarray:
        """Return the context (..., context_dim), clipped to the training range."""
        outputs = self.context_head(self.compute_channel_means(total_evidence))
        return np.clip(outputs[..., : self.context_dim], self.context_low, self.context_high)

    def compute_context_std(self, total_evidence: np.ndarray) -> np.ndarray:
        """Return the context's standard deviation (..., context_dim); empty if training was unsupervised."""
        outputs = self.context_head(self.compute_channel_means(total_evidence))
        return np.exp(outputs[..., self.context_dim : 2 * self.context_dim])

    def compute_ood_scores(self, window_evidence: np.ndarray) -> np.ndarray:
        """Return a score (num_windows,) for each window's total evidence. Above 1 is out of distribution."""
        channels = self.compute_channel_means(window_evidence)
        corruption_log_odds = self.context_head(channels)[:, 2 * self.context_dim :]
        corruption_odds = np.exp(np.minimum(corruption_log_odds, MAX_LOG_ODDS))
        novelty = np.linalg.norm(self.novelty_head(channels), axis=-1)
        return np.column_stack([novelty, corruption_odds]).max(axis=1)

    def to_arrays(self) -> storage.Arrays:
        return {
            "low": self.context_low,
            "high": self.context_high,
            "window": np.array([self.window_length]),
            **storage.add_prefix("keys", self.key_mlp.to_arrays()),
            **storage.add_prefix("values", self.value_mlp.to_arrays()),
            **storage.add_prefix("head", self.context_head.to_arrays()),
            **storage.add_prefix("novelty", self.novelty_head.to_arrays()),
            **storage.add_prefix("transformer", self.transformer.to_arrays() if self.transformer else {}),
        }

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "BeliefEncoder":
        def read_mlp(prefix: str) -> NumpyMLP:
            return NumpyMLP.from_arrays(storage.select_by_prefix(prefix, arrays))

        transformer_arrays = storage.select_by_prefix("transformer", arrays)
        return BeliefEncoder(
            key_mlp=read_mlp("keys"),
            value_mlp=read_mlp("values"),
            context_head=read_mlp("head"),
            novelty_head=read_mlp("novelty"),
            context_low=arrays["low"],
            context_high=arrays["high"],
            window_length=int(arrays["window"][0]),
            transformer=SetTransformer.from_arrays(transformer_arrays) if transformer_arrays else None,
        )
