"""Conversion between trainable ReLU MLPs and the NumPy MLPs that are deployed."""

from collections.abc import Sequence

import numpy as np
import torch

from surefoot.nn import MLP, Learner, Normalizer
from surefoot.policies.numpy_mlp import NumpyMLP


def to_numpy_mlp(network: MLP, normalizer: Normalizer | None = None, member_index: int = 0) -> NumpyMLP:
    """Return a copy of the linear layers of one member of an ensemble MLP. LayerNorm is left out.

    With a `normalizer`, the result takes raw inputs. It may read only the normalizer's first inputs.
    """
    layers = tuple(
        (
            layer.weight[member_index].numpy(force=True).copy(),
            layer.bias[member_index, 0].numpy(force=True).copy(),
        )
        for layer in network.linear_layers
    )
    numpy_mlp = NumpyMLP(layers)
    if normalizer is None:
        return numpy_mlp
    input_dim = numpy_mlp.input_dim
    return numpy_mlp.with_input_normalization(
        normalizer.mean.numpy()[:input_dim], normalizer.scale.numpy()[:input_dim]
    )


@torch.no_grad()
def load_numpy_mlps(learner: Learner, numpy_mlps: Sequence[NumpyMLP]) -> None:
    """Set the trained and target networks of `learner` from one NumPy MLP for each ensemble member."""
    for index, layer in enumerate(learner.network.linear_layers):
        weights, biases = zip(*(numpy_mlp.layers[index] for numpy_mlp in numpy_mlps), strict=True)
        layer.weight.copy_(torch.from_numpy(np.stack(weights)).view_as(layer.weight))
        layer.bias.copy_(torch.from_numpy(np.stack(biases)).view_as(layer.bias))
    learner.target_network.load_state_dict(learner.network.state_dict())
