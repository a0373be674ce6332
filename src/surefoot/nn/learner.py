"""An MLP together with its optimizer and target network."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from surefoot.nn.mlp import create_ensemble_mlp
from surefoot.nn.optimizer import Adam, LearningRate, step_optimizers
from surefoot.nn.serialization import ConcatenatedTensors, EqualTensors, SavedMembers, SavedModule


class Learner(SavedModule):
    """A ReLU MLP, or an ensemble of them, with an Adam optimizer and a Polyak-averaged target network.

    Args:
        sizes: The input dimension, the hidden sizes and the output dimension.
        generator: The source of the initial weights.
        ensemble_size: The number of independent networks.
        layer_norm: Whether LayerNorm follows the first layer.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        generator: torch.Generator,
        ensemble_size: int = 1,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.network = create_ensemble_mlp(sizes, generator, ensemble_size, layer_norm)
        self.target_network = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = Adam(self.network)

    def get_saved_members(self) -> SavedMembers:
        states = self.optimizer.states
        return {
            "weights": ConcatenatedTensors(list(self.network.parameters())),
            "average": ConcatenatedTensors(list(self.target_network.parameters())),
            "adam.mean": ConcatenatedTensors([state.exp_avg for state in states]),
            "adam.square": ConcatenatedTensors([state.exp_avg_sq for state in states]),
            "adam.steps": EqualTensors([state.step for state in states]),
        }

    def forward(self, inputs: Tensor) -> Tensor:
        """Return float32 outputs (ensemble_size, batch_size, output_dim) for (batch_size, input_dim)."""
        return self.network(inputs)

    @torch.no_grad()
    def update_target_network(self, polyak_rate: float | Tensor) -> None:
        """Move the target network the fraction `polyak_rate` of the way to the trained network."""
        for target, source in zip(self.target_network.linear_layers, self.network.linear_layers, strict=True):
            target.weight.lerp_(source.weight, polyak_rate)
            target.bias.lerp_(source.bias, polyak_rate)


def descend(
    learners: Sequence[Learner], loss: Tensor, rate: LearningRate, polyak_rate: float | Tensor | None = None
) -> None:
    """Take one Adam step on `loss` for each learner.

    Args:
        learners: The networks to update.
        loss: A scalar that depends on each of them.
        rate: The learning rate.
        polyak_rate: The fraction by which each target network then moves to its trained network.
            None leaves the target networks unchanged.
    """
    step_optimizers([learner.optimizer for learner in learners], loss, rate)
    if polyak_rate is not None:
        for learner in learners:
            learner.update_target_network(polyak_rate)
