"""The trainable form of `SetTransformer`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.nn import Learner, Normalizer, SavedMembers, SavedModule
from surefoot.policies.set_transformer import (
    CONTEXT_LENGTH,
    HEAD_DIM,
    MODEL_DIM,
    NORM_EPSILON,
    NUM_LAYERS,
    SetTransformer,
    TransformerLayer,
)
from surefoot.training.modules.numpy_conversion import to_numpy_mlp

FEEDFORWARD_DIM = 64
LAYER_NETWORK_SIZES = (  # in the order of `TransformerLayer`
    (MODEL_DIM, 3 * MODEL_DIM),
    (MODEL_DIM, MODEL_DIM),
    (MODEL_DIM, FEEDFORWARD_DIM, MODEL_DIM),
)


class HistoryTransformer(SavedModule):
    """Self-attention among the transitions of each history in a batch."""

    def __init__(self, input_dim: int, generator: torch.Generator) -> None:
        super().__init__()
        self.embedding = Learner([input_dim, FEEDFORWARD_DIM, MODEL_DIM], generator)
        self._layers = [
            [Learner(sizes, generator) for sizes in LAYER_NETWORK_SIZES] for _ in range(NUM_LAYERS)
        ]
        self.layer_networks = nn.ModuleList(network for layer in self._layers for network in layer)

    def get_saved_members(self) -> SavedMembers:
        return {"embedding": self.embedding} | {
            f"{name}{index}": network
            for index, layer in enumerate(self._layers)
            for name, network in zip(TransformerLayer._fields, layer, strict=True)
        }

    def forward(self, inputs: Tensor, history_ids: np.ndarray) -> Tensor:
        """Return the embeddings (num_transitions, MODEL_DIM) of normalized transition features."""
        set_ids, positions = map(torch.from_numpy, assign_sets(history_ids))
        mask = torch.zeros(int(set_ids.max()) + 1, int(positions.max()) + 1, dtype=torch.bool)
        mask[set_ids, positions] = True
        padded_indices = set_ids * mask.shape[1] + positions
        hidden = self.embedding(inputs)[0]
        for input_projection, output_projection, feedforward in self._layers:
            projections = input_projection(_normalize_rms(hidden))[0]
            padded = projections.new_zeros(mask.numel(), 3 * MODEL_DIM).index_copy(
                0, padded_indices, projections
            )
            heads = padded.view(*mask.shape, -1, HEAD_DIM).transpose(1, 2)
            queries, keys, values = heads.chunk(3, dim=1)
            attended = functional.scaled_dot_product_attention(queries, keys, values, mask[:, None, None])
            attended = attended.transpose(1, 2).reshape(-1, MODEL_DIM).index_select(0, padded_indices)
            hidden = hidden + output_projection(attended)[0]
            hidden = hidden + feedforward(_normalize_rms(hidden))[0]
        return _normalize_rms(hidden)

    def export_transformer(self, normalizer: Normalizer) -> SetTransformer:
        """Return the deployable transformer, which takes raw transition features."""
        layers = tuple(
            TransformerLayer(*(to_numpy_mlp(learner.network) for learner in layer)) for layer in self._layers
        )
        return SetTransformer(to_numpy_mlp(self.embedding.network, normalizer), layers)


def assign_sets(history_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each transition's set and its position in it, as `SetTransformer.embed_history` splits them."""
    lengths = np.bincount(history_ids)
    ranks = np.argsort(np.argsort(history_ids, kind="stable")) - (lengths.cumsum() - lengths)[history_ids]
    set_counts = -(-lengths // CONTEXT_LENGTH)
    positions, offsets = np.divmod(ranks, set_counts[history_ids])
    return (set_counts.cumsum() - set_counts)[history_ids] + offsets, positions


def _normalize_rms(vectors: Tensor) -> Tensor:
    return functional.rms_norm(vectors, [MODEL_DIM], eps=NORM_EPSILON)
