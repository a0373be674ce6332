"""Supervised training of the small MLPs in GAT, UGAT and PAD."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from surefoot.nn import Learner, Normalizer, descend, limit_training_threads
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.numpy_conversion import to_numpy_mlp

BATCH_SIZE = 256
LEARNING_RATE = 3e-3

LossFunction = Callable[[Tensor, Tensor], Tensor]  # of outputs and targets


def compute_mse_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean()


class MlpRegressor:
    """An MLP whose inputs are normalized by the statistics of `sample_inputs` (num_samples, input_dim).

    `layer_sizes` lists the hidden layers and the output layer.
    """

    def __init__(
        self,
        sample_inputs: np.ndarray,
        layer_sizes: Sequence[int],
        compute_loss: LossFunction,
        rng: np.random.Generator,
    ) -> None:
        input_dim = sample_inputs.shape[1]
        self._compute_loss = compute_loss
        self._rng = rng
        self._normalizer = Normalizer(input_dim)
        self._normalizer.fit(sample_inputs)
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        self._learner = Learner([input_dim, *layer_sizes], generator)

    def fit(
        self, inputs: np.ndarray, targets: np.ndarray, num_updates: int, learning_rate: float = LEARNING_RATE
    ) -> NumpyMLP:
        """Continue training from the current weights, and return a copy of the MLP that takes raw inputs."""
        input_tensor = self._normalizer(inputs)
        target_tensor = torch.from_numpy(targets)
        batches = torch.from_numpy(self._rng.integers(len(inputs), size=(num_updates, BATCH_SIZE)))
        with limit_training_threads():
            for update, batch in enumerate(batches):
                loss = self._compute_loss(self._learner(input_tensor[batch])[0], target_tensor[batch])
                descend([self._learner], loss, learning_rate * (1 - update / num_updates))
        return to_numpy_mlp(self._learner.network, self._normalizer)
