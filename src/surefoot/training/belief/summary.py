"""An embedding of a belief's whole memory, from which the slots that its history has not written follow.

A slot holds only local evidence. The summary combines the slots, so it can recognize a training layout.
"""

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn

from surefoot.nn import Learner, SavedMembers, SavedModule
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.belief.base import NUM_CHANNELS
from surefoot.training.modules.numpy_conversion import to_numpy_mlp

HIDDEN_SIZE = 256
INPUT_GAIN = 4.0  # most channels are near 0


class HistorySummary(SavedModule):
    """An encoder from the channels to `dim` values, and a linear map from those back to the channels."""

    def __init__(self, dim: int, generator: torch.Generator) -> None:
        super().__init__()
        self.encoder = Learner([NUM_CHANNELS, HIDDEN_SIZE, dim], generator)
        self.decoder = Learner([dim, NUM_CHANNELS], generator)
        self.mean = nn.Buffer(torch.zeros(dim))
        self.gain = nn.Buffer(torch.ones(1))

    def get_saved_members(self) -> SavedMembers:
        return {"encoder": self.encoder, "decoder": self.decoder, "mean": self.mean, "gain": self.gain}

    def complete_channels(self, channels: Tensor) -> Tensor:
        """Return `channels` (num_histories, NUM_CHANNELS) plus the summary's prediction of what they lack."""
        return channels + self.decoder(self._encode_channels(channels))[0] / INPUT_GAIN

    def compute_contexts(self, channels: Tensor) -> Tensor:
        """Return the centered and scaled summaries (num_histories, dim)."""
        return (self._encode_channels(channels) - self.mean) * self.gain

    def fit_statistics(self, channels: Tensor, std: float) -> Tensor:
        """Give the contexts of `channels` the standard deviation `std`, and return their bounds (2, dim)."""
        summaries = self._encode_channels(channels)
        self.mean.copy_(summaries.mean(0))
        self.gain.copy_(std / (summaries.var(0).mean() + 1e-12).sqrt())
        return torch.stack(self.compute_contexts(channels).aminmax(dim=0))

    def append_to_head(self, head: NumpyMLP) -> NumpyMLP:
        """Return an MLP whose outputs are those of the linear `head`, and then `compute_contexts`."""
        ((head_weight, head_bias),) = head.layers
        (hidden_weight, hidden_bias), (weight, bias) = to_numpy_mlp(self.encoder.network).layers
        gain = self.gain.item()
        offset = np.ones(NUM_CHANNELS)  # keeps the channels positive at the ReLU
        layers = (
            (np.hstack([np.diag(offset), INPUT_GAIN * hidden_weight]), np.append(offset, hidden_bias)),
            (
                block_diag(head_weight, gain * weight),
                np.append(head_bias - offset @ head_weight, gain * (bias - self.mean.numpy())),
            ),
        )
        return NumpyMLP(
            tuple((weight.astype(np.float32), bias.astype(np.float32)) for weight, bias in layers)
        )

    def _encode_channels(self, channels: Tensor) -> Tensor:
        return self.encoder(INPUT_GAIN * channels)[0]
