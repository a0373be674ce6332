"""The context stage: a belief that infers the dynamics context from the episode's transitions."""

from typing import TYPE_CHECKING

import numpy as np

from surefoot.policies.belief_encoder import (
    STALE_FLAG,
    TRANSITION_WEIGHT,
    BeliefEncoder,
    compute_transition_features,
)
from surefoot.policies.set_transformer import CONTEXT_LENGTH, MODEL_DIM

if TYPE_CHECKING:
    from surefoot.policies.onnx.builder import GraphBuilder


class ContextStage:
    """Accumulates the belief's evidence at every step, starting from `initial_evidence`.

    Its memory (num_envs, memory_dim) is zero at the start of an episode. The columns are the last
    observation, the last two actions, the accumulated evidence and a flag. The flag is 1 once the other
    columns are filled, and `STALE_FLAG` after an invalid observation, so that the transition across the gap
    is not counted as evidence.

    If the belief has a transformer, the evidence is followed by the last `CONTEXT_LENGTH` transitions, to
    which each new one attends. They are oldest first, and each is its features and then a 1.
    """

    def __init__(
        self, belief: BeliefEncoder, initial_evidence: np.ndarray, obs_dim: int, action_dim: int
    ) -> None:
        self._belief = belief
        self._evidence_dim = initial_evidence.shape[-1]
        self._token_dim = 2 * (obs_dim + action_dim) + 1
        self._window_dim = CONTEXT_LENGTH * self._token_dim if belief.transformer else 0
        empty_window = np.zeros((*initial_evidence.shape[:-1], self._window_dim), np.float32)
        self._initial_evidence = np.concatenate([initial_evidence, empty_window], axis=-1)
        self._section_dims = [obs_dim, action_dim, action_dim, self._initial_evidence.shape[-1], 1]
        self.memory_dim = sum(self._section_dims)

    def split_memory(self, memory: np.ndarray) -> list[np.ndarray]:
        """Return the five sections of the first `memory_dim` columns of `memory`."""
        return np.split(memory, np.cumsum(self._section_dims), axis=1)[:-1]

    def add_memory_sections(self, builder: "GraphBuilder", memory: str) -> list[str]:
        """Add `split_memory` to a graph, and return its outputs."""
        return builder.split_columns(memory, self._section_dims)

    def step(self, obs: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the context (num_envs, context_dim) and the evidence, after the transition to `obs`."""
        last_obs, second_last_action, last_action, evidence, flag = self.split_memory(memory)
        features = compute_transition_features(last_obs, second_last_action, last_action, obs)
        next_evidence = self._update_evidence(evidence, features)
        next_evidence = np.where(flag < STALE_FLAG, next_evidence, evidence)
        next_evidence = np.where(flag > 0, next_evidence, self._initial_evidence)
        return self.infer_context(next_evidence), next_evidence

    def infer_context(self, evidence: np.ndarray) -> np.ndarray:
        """Return the context (num_envs, context_dim) of the memory's section `evidence`."""
        return self._belief.infer_context(evidence[:, : self._evidence_dim])

    def _update_evidence(self, evidence: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the memory's section `evidence` after the transition with these `features`."""
        belief = self._belief
        evidence, window = np.hsplit(evidence, [self._evidence_dim])
        embeddings = None
        if belief.transformer:
            window = np.hstack([window[:, self._token_dim :], features, np.ones_like(features[:, :1])])
            tokens = window.reshape(len(window), CONTEXT_LENGTH, -1)
            embeddings = belief.transformer(tokens[..., :-1], tokens[..., -1])[:, -1]
        step_evidence = belief.compute_evidence(features, embeddings)
        step_evidence[np.isnan(step_evidence)] = 0  # otherwise one overflow would corrupt every later step
        return np.hstack([belief.evidence_decay * evidence + step_evidence, window])

    def to_onnx(self, builder: "GraphBuilder", obs: str, memory_sections: list[str]) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs."""
        last_obs, second_last_action, last_action, evidence, flag = memory_sections
        features = builder(
            "Concat", last_obs, last_action, second_last_action, builder("Sub", obs, last_obs), axis=1
        )
        next_evidence = self._add_evidence_update(builder, evidence, features)
        next_evidence = builder("Where", builder("Less", flag, STALE_FLAG), next_evidence, evidence)
        next_evidence = builder("Where", builder("Greater", flag, 0.0), next_evidence, self._initial_evidence)
        return self._add_context_inference(builder, next_evidence), next_evidence

    def _add_evidence_update(self, builder: "GraphBuilder", evidence: str, features: str) -> str:
        """Add `_update_evidence`."""
        belief = self._belief
        window_sections = []
        if belief.transformer:
            evidence, _, window = builder.split_columns(
                evidence, [self._evidence_dim, self._token_dim, self._window_dim - self._token_dim]
            )
            window = builder("Concat", window, features, builder.add_ones(features), axis=1)
            tokens = builder("Reshape", window, [-1, self._token_dim])
            embeddings = belief.transformer.to_onnx(
                builder, *builder.split_columns(tokens, [self._token_dim - 1, 1])
            )
            embeddings = builder("Reshape", embeddings, [-1, CONTEXT_LENGTH, MODEL_DIM])
            last_embeddings = builder("Gather", embeddings, np.array(-1, np.int64), axis=1)
            features = builder("Concat", features, last_embeddings, axis=1)
            window_sections = [window]
        decayed_evidence = builder("Mul", evidence, belief.evidence_decay)
        next_evidence = builder("Add", decayed_evidence, self._add_step_evidence(builder, features))
        return builder("Concat", next_evidence, *window_sections, axis=1)

    def _add_step_evidence(self, builder: "GraphBuilder", features: str) -> str:
        """Add `BeliefEncoder.compute_evidence`, with 0 for NaN. `features` end with any embedding."""
        belief = self._belief
        (key_input,) = builder.split_columns(features, [belief.key_mlp.input_dim])
        values = builder("Unsqueeze", builder("Tanh", builder.add_mlp(belief.value_mlp, features)), [2])
        num_heads = belief.value_mlp.output_dim
        logits = builder("Reshape", builder.add_mlp(belief.key_mlp, key_input), [0, num_heads, -1])
        weights = builder("Mul", builder("Softmax", logits), TRANSITION_WEIGHT)
        evidence = builder("Flatten", builder("Concat", weights, builder("Mul", weights, values), axis=1))
        return builder("Where", builder("IsNaN", evidence), 0.0, evidence)

    def _add_context_inference(self, builder: "GraphBuilder", total_evidence: str) -> str:
        """Add `BeliefEncoder.infer_context`."""
        belief = self._belief
        num_channels = belief.key_mlp.output_dim
        weights, weighted_values = builder.split_columns(total_evidence, [num_channels, num_channels])
        channels = builder("Div", weighted_values, builder("Add", weights, 1.0))
        outputs = builder.add_mlp(belief.context_head, channels)
        (context,) = builder.split_columns(outputs, [belief.context_dim])
        return builder.add_clip(context, belief.context_low, belief.context_high)
