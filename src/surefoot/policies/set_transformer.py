"""The trained transformer of a belief encoder, in NumPy and ONNX.

It has no positional encoding, so permuting its inputs permutes its outputs. Its layers are pre-norm.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import softmax

from surefoot.common import storage
from surefoot.policies.numpy_mlp import NumpyMLP, normalize_rms

if TYPE_CHECKING:
    from surefoot.policies.onnx.builder import GraphBuilder

CONTEXT_LENGTH = 100  # transitions that attend to each other, as in the Belief-FB paper
NUM_LAYERS = 2
NUM_HEADS = 2
MODEL_DIM = 32
HEAD_DIM = MODEL_DIM // NUM_HEADS
NORM_EPSILON = 1e-6
MASKED_LOGIT = -1e4  # finite, so that a set of only padding has finite outputs


class TransformerLayer(NamedTuple):
    """The networks of one layer."""

    input_projection: NumpyMLP  # to the queries, the keys and the values
    output_projection: NumpyMLP
    feedforward: NumpyMLP


@dataclass(frozen=True)
class SetTransformer:
    """Self-attention among transitions, from their features to embeddings of `MODEL_DIM` values."""

    embedding: NumpyMLP
    layers: tuple[TransformerLayer, ...]

    def __call__(self, features: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the embeddings of `features` (..., set_size, feature_dim). `mask` is 0 for padding."""
        hidden = self.embedding(features)
        logit_offsets = (MASKED_LOGIT * (1 - mask[..., None, None, :])).astype(np.float32)
        for layer in self.layers:
            projections = layer.input_projection(normalize_rms(hidden, NORM_EPSILON))
            heads = projections.reshape(*hidden.shape[:-1], -1, HEAD_DIM).swapaxes(-2, -3)
            queries, keys, values = np.split(heads, 3, axis=-3)
            attended = softmax(queries * HEAD_DIM**-0.5 @ keys.mT + logit_offsets, axis=-1) @ values
            hidden = hidden + layer.output_projection(attended.swapaxes(-2, -3).reshape(hidden.shape))
            hidden = hidden + layer.feedforward(normalize_rms(hidden, NORM_EPSILON))
        return normalize_rms(hidden, NORM_EPSILON)

    def embed_history(self, features: np.ndarray) -> np.ndarray:
        """Return the embeddings of a history of any length, (num_transitions, ..., feature_dim).

        A history that is longer than `CONTEXT_LENGTH` is split into interleaved sets.
        """
        num_sets = math.ceil(len(features) / CONTEXT_LENGTH)
        embeddings = np.empty((*features.shape[:-1], MODEL_DIM), np.float32)
        for index in range(num_sets):
            members = np.moveaxis(features[index::num_sets], 0, -2)
            embeddings[index::num_sets] = np.moveaxis(self(members, np.ones(members.shape[:-1])), -2, 0)
        return embeddings

    def to_onnx(self, builder: "GraphBuilder", features: str, mask: str) -> str:
        """Add `__call__` to a graph, for `features` (batch_size * CONTEXT_LENGTH, feature_dim).

        `mask` has as many entries as `features` has rows, and the output has the same rows.
        """

        def add_normalization(tensor: str) -> str:
            mean_square = builder(
                "MatMul", builder("Mul", tensor, tensor), np.full((MODEL_DIM, 1), 1 / MODEL_DIM)
            )
            return builder("Div", tensor, builder("Sqrt", builder("Add", mean_square, NORM_EPSILON)))

        padding = builder("Reshape", builder("Sub", 1.0, mask), [-1, 1, 1, CONTEXT_LENGTH])
        logit_offsets = builder("Mul", padding, MASKED_LOGIT)
        hidden = builder.add_mlp(self.embedding, features)
        for layer in self.layers:
            projections = builder.add_mlp(layer.input_projection, add_normalization(hidden))
            queries, keys, values = (
                builder(
                    "Transpose",
                    builder("Reshape", part, [-1, CONTEXT_LENGTH, NUM_HEADS, HEAD_DIM]),
                    perm=axes,
                )
                for part, axes in zip(
                    builder.split_columns(projections, [MODEL_DIM] * 3),
                    ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]),
                    strict=True,
                )
            )
            logits = builder("MatMul", builder("Mul", queries, HEAD_DIM**-0.5), keys)
            attended = builder("MatMul", builder("Softmax", builder("Add", logits, logit_offsets)), values)
            attended = builder("Reshape", builder("Transpose", attended, perm=[0, 2, 1, 3]), [-1, MODEL_DIM])
            hidden = builder("Add", hidden, builder.add_mlp(layer.output_projection, attended))
            hidden = builder("Add", hidden, builder.add_mlp(layer.feedforward, add_normalization(hidden)))
        return add_normalization(hidden)

    def to_arrays(self) -> storage.Arrays:
        arrays = storage.add_prefix("embedding", self.embedding.to_arrays())
        for index, layer in enumerate(self.layers):
            for name, network in layer._asdict().items():
                arrays |= storage.add_prefix(f"{name}{index}", network.to_arrays())
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "SetTransformer":
        def read_mlp(prefix: str) -> NumpyMLP:
            return NumpyMLP.from_arrays(storage.select_by_prefix(prefix, arrays))

        layers = tuple(
            TransformerLayer(*(read_mlp(f"{name}{index}") for name in TransformerLayer._fields))
            for index in range(NUM_LAYERS)
        )
        return SetTransformer(read_mlp("embedding"), layers)
