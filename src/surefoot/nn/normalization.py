"""Normalization of a network's inputs or targets to zero mean and unit variance."""

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.nn.serialization import SavedMembers, SavedModule

IGNORED_INPUT_SCALE = 1e6  # a scale that reduces an input to nearly zero
MIN_STD = 1e-4  # an input that varies less is treated as constant
VARIANCE_EPSILON = 1e-4
CLIP_LIMIT = 10.0  # standard deviations


class Normalizer(SavedModule):
    """Computes `(values - mean) / scale`, with statistics that are fitted to one sample."""

    def __init__(self, input_dim: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(input_dim))
        self.scale = nn.Buffer(torch.ones(input_dim))

    def get_saved_members(self) -> SavedMembers:
        return {"mean": self.mean, "scale": self.scale}

    def fit(self, values: np.ndarray) -> None:
        """Set the statistics from `values` (num_samples, input_dim). A constant input gets a scale of 1."""
        std = values.std(axis=0)
        self.mean.copy_(torch.from_numpy(values.mean(axis=0)))
        self.scale.copy_(torch.from_numpy(np.where(std > MIN_STD, std, 1.0)))

    def forward(self, values: np.ndarray | Tensor) -> Tensor:
        """Return `values` (..., input_dim) normalized, on their own device."""
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(values)
        return (values - self.mean.to(values.device)) / self.scale.to(values.device)


class RunningNormalizer(Normalizer):
    """A normalizer with the statistics of all the batches so far, which clips its output."""

    def __init__(self, input_dim: int) -> None:
        super().__init__(input_dim)
        self.mean = nn.Buffer(self.mean, persistent=False)
        self.scale = nn.Buffer(self.scale, persistent=False)
        self.moments = nn.Buffer(torch.stack([torch.zeros(input_dim), torch.ones(input_dim)]))  # E[x], E[x^2]
        self.count = nn.Buffer(torch.zeros(1))
        self.update_derived_state()

    def get_saved_members(self) -> SavedMembers:
        return {"moments": self.moments, "count": self.count}

    def update_derived_state(self) -> None:
        mean, mean_square = self.moments
        self.mean.copy_(mean)
        self.scale.copy_(((mean_square - mean**2).clamp(min=0) + VARIANCE_EPSILON).sqrt())

    def update(self, values: Tensor) -> None:
        """Add `values` (batch_size, input_dim) to the statistics."""
        self.count.add_(len(values))
        self.moments.lerp_(torch.stack([values, values**2]).mean(1), len(values) / self.count)
        self.update_derived_state()

    def forward(self, values: np.ndarray | Tensor) -> Tensor:
        return super().forward(values).clamp(-CLIP_LIMIT, CLIP_LIMIT)
