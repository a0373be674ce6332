"""A trained MLP as NumPy arrays, so that acting, prompting and exporting need no PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class NumpyMLP:
    """Linear layers with ReLU between them. Input normalization is folded into the first layer."""

    # Each layer is a float32 weight (in_features, out_features) and a bias (out_features,).
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]

    @property
    def input_dim(self) -> int:
        return len(self.layers[0][0])

    @property
    def output_dim(self) -> int:
        return len(self.layers[-1][1])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the float32 outputs (..., output_dim) for the inputs `x` (..., input_dim)."""
        x = np.asarray(x, dtype=np.float32)
        for layer_index, (weight, bias) in enumerate(self.layers):
            x = (np.maximum(x, 0, out=x) if layer_index else x) @ weight
            x += bias
        return x

    def with_input_normalization(self, mean: np.ndarray, scale: np.ndarray) -> "NumpyMLP":
        """Return a copy that applies `(x - mean) / scale` to its first `len(mean)` inputs."""
        weight, bias = self.layers[0]
        weight = weight.copy()
        weight[: len(mean)] /= scale[:, None]
        return self._with_first_layer(weight, (bias - mean @ weight[: len(mean)]).astype(np.float32))

    def with_input_mask(self, mask: np.ndarray) -> "NumpyMLP":
        """Return a copy that ignores the inputs where `mask` (input_dim,) is False."""
        weight, bias = self.layers[0]
        return self._with_first_layer(weight * mask[:, None], bias)

    def with_fixed_inputs(self, start_index: int, values: np.ndarray) -> "NumpyMLP":
        """Return a copy with `len(values)` fewer inputs: those from `start_index` are fixed at `values`."""
        weight, bias = self.layers[0]
        fixed = slice(start_index, start_index + len(values))
        bias = (bias + values @ weight[fixed]).astype(np.float32)
        return self._with_first_layer(np.delete(weight, fixed, axis=0), bias)

    def with_output_transform(self, offset: np.ndarray, matrix: np.ndarray) -> "NumpyMLP":
        """Return a copy that applies `(y - offset) @ matrix` to its output."""
        weight, bias = self.layers[-1]
        weight = (weight @ matrix).astype(np.float32)
        bias = ((bias - offset) @ matrix).astype(np.float32)
        return NumpyMLP((*self.layers[:-1], (weight, bias)))

    def _with_first_layer(self, weight: np.ndarray, bias: np.ndarray) -> "NumpyMLP":
        return NumpyMLP(((weight, bias), *self.layers[1:]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{layer_index}.{key}": array
            for layer_index, layer in enumerate(self.layers)
            for key, array in zip(("weight", "bias"), layer, strict=True)
        }

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "NumpyMLP":
        num_layers = max(1, len(arrays) // 2)  # empty `arrays` must raise KeyError
        layers = ((arrays[f"{index}.weight"], arrays[f"{index}.bias"]) for index in range(num_layers))
        return NumpyMLP(tuple(layers))


def normalize_rms(vectors: np.ndarray, epsilon: float) -> np.ndarray:
    """Return `vectors` (..., dim) divided by the root of their mean square plus `epsilon`."""
    return vectors / np.sqrt(np.square(vectors).mean(axis=-1, keepdims=True) + epsilon)
