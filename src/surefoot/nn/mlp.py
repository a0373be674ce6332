"""The multilayer perceptron, and its two initializations."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from surefoot.nn.precision import get_compute_dtype


class EnsembleLinear(nn.Module):
    """Independent linear layers, evaluated as one batched product in the device's compute dtype.

    `weight` is (ensemble_size, input_dim, output_dim) and `bias` is (ensemble_size, 1, output_dim). Both
    are initialized uniformly within 1 / sqrt(input_dim), as in `torch.nn.Linear`.
    """

    def __init__(
        self, input_dim: int, output_dim: int, generator: torch.Generator, ensemble_size: int = 1
    ) -> None:
        super().__init__()
        self.ensemble_size = ensemble_size
        self._is_scalar = output_dim == 1

        def create_parameter(num_rows: int) -> nn.Parameter:
            uniform = torch.rand(ensemble_size, num_rows, output_dim, generator=generator)
            return nn.Parameter((2 * uniform - 1) / input_dim**0.5)

        self.weight = create_parameter(input_dim)
        self.bias = create_parameter(1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return (ensemble_size, batch_size, output_dim) for ([ensemble_size,] batch_size, input_dim)."""
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if self._is_scalar:
            # A value estimate needs more digits than bfloat16 has. On a CPU, this is also twice as fast
            # as a batched product with one column.
            return (inputs.to(weight) * weight.mT).sum(dim=-1, keepdim=True) + bias
        if (dtype := get_compute_dtype(weight.device)) != weight.dtype:
            weight = weight.to(dtype)
            bias = bias.to(dtype)
        inputs = inputs.to(weight)
        if inputs.ndim < 3:
            inputs = inputs.expand(self.ensemble_size, -1, -1)
        return torch.baddbmm(bias, inputs, weight)


Linear = nn.Linear | EnsembleLinear


class MLP(nn.Sequential):
    """Linear layers with an activation after all but the last. The output is float32.

    Args:
        sizes: The input dimension, the hidden sizes and the output dimension.
        create_linear: Returns a layer, given its input and output dimensions.
        create_activation: Returns an activation.
        layer_norm: Whether LayerNorm follows the first layer, which keeps a critic from diverging.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        create_linear: Callable[[int, int], Linear],
        create_activation: Callable[[], nn.Module],
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.linear_layers = tuple(itertools.starmap(create_linear, itertools.pairwise(sizes)))
        for index, layer in enumerate(self.linear_layers[:-1]):
            self.append(layer)
            if layer_norm and index == 0:
                self.append(nn.LayerNorm(sizes[1], elementwise_affine=False))
            self.append(create_activation())
        self.append(self.linear_layers[-1])

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = super().forward(inputs)
        return outputs if outputs.dtype == torch.float32 else outputs.float()


def create_ensemble_mlp(
    sizes: Sequence[int], generator: torch.Generator, ensemble_size: int = 1, layer_norm: bool = False
) -> MLP:
    """Return a mixed-precision ReLU MLP, whose output is (ensemble_size, batch_size, output_dim)."""
    create_linear = functools.partial(EnsembleLinear, generator=generator, ensemble_size=ensemble_size)
    return MLP(sizes, create_linear, functools.partial(nn.ReLU, inplace=True), layer_norm)


def create_orthogonal_mlp(sizes: Sequence[int], output_gain: float = 1.0) -> MLP:
    """Return a SiLU MLP with orthogonal weights and zero biases, from PyTorch's global generator."""
    network = MLP(sizes, nn.Linear, nn.SiLU)
    for layer in network.linear_layers:
        nn.init.orthogonal_(layer.weight, output_gain if layer is network.linear_layers[-1] else 1.0)
        nn.init.zeros_(layer.bias)
    return network
