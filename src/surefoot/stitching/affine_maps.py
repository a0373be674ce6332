"""Affine maps from the source encoder's latents X to the target encoder's latents Y, fitted on paired rows.

    naive   y = x
    saps    y = x R + b, with R = U V' from the SVD of the centered X'Y     (Ricciardi et al. 2025)
    ridge   y = x W + b, with W = (X'X + penalty I)^-1 X'Y

Departure from the paper: above `MAX_EXACT_DIM` dimensions, SAPS first projects X onto that many leading
directions.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from surefoot.policies.onnx.builder import GraphBuilder

MAX_EXACT_DIM = 1024
MAX_FLOAT64_VALUES = 2**24  # in X, for latents of more than MAX_EXACT_DIM dimensions
# Ridge penalties in decreasing order, relative to the mean eigenvalue of the Gram matrix.
FLOAT64_PENALTIES = 10.0 ** np.array([1, 0, -1, -2, -3, -4, -5, -6, -8])
FLOAT32_PENALTIES = 10.0 ** np.array([0, -1.5, -3])  # smaller ones are ill-conditioned in float32


@dataclass(frozen=True)
class AffineMap:
    """`(x - source_mean) @ factors[0] @ ... + target_mean`, applied to each frame of a stacked latent."""

    source_mean: np.ndarray  # (source_dim,)
    factors: tuple[np.ndarray, ...]  # their product is (source_dim, target_dim); empty for the identity
    target_mean: np.ndarray  # (target_dim,)

    def __call__(self, latents: np.ndarray) -> np.ndarray:
        """Map (batch, num_frames * source_dim) to (batch, num_frames * target_dim)."""
        centered = latents.reshape(-1, len(self.source_mean)) - self.source_mean
        mapped = functools.reduce(np.matmul, self.factors, centered) + self.target_mean
        return mapped.reshape(len(latents), -1)

    def add_to_graph(self, builder: GraphBuilder, latent: str, output_dim: int) -> str:
        """Add nodes that map the tensor `latent`, and return the name of the result (batch, output_dim)."""
        source_dim = len(self.source_mean)
        factors = self.factors
        if len(factors) > 1 and source_dim * len(self.target_mean) <= sum(factor.size for factor in factors):
            factors = (np.matmul(*factors),)  # the product has fewer weights than its factors
        latent = builder("Sub", builder("Reshape", latent, [-1, source_dim]), self.source_mean)
        for factor in factors:
            latent = builder("MatMul", latent, factor)
        return builder("Reshape", builder("Add", latent, self.target_mean), [-1, output_dim])


class AffineMapFitter:
    """Fits maps from `source` (num_rows, source_dim) to `target` (num_rows, target_dim).

    The Gram and cross-product matrices are computed once and shared by all fits.
    """

    def __init__(self, source: np.ndarray, target: np.ndarray) -> None:
        is_high_dimensional = max(source.shape[1], target.shape[1]) > MAX_EXACT_DIM
        is_large = min(source.shape) > MAX_EXACT_DIM or source.size > MAX_FLOAT64_VALUES
        dtype = np.float32 if is_high_dimensional and is_large else np.float64
        self._source_mean = source.mean(axis=0, dtype=np.float64).astype(dtype)
        self._target_mean = target.mean(axis=0, dtype=np.float64).astype(dtype)
        self._source = source - self._source_mean
        self._target = target - self._target_mean
        self._uses_dual_form = len(source) < source.shape[1]

    @functools.cached_property
    def _gram_matrix(self) -> np.ndarray:
        return self._source @ self._source.T if self._uses_dual_form else self._source.T @ self._source

    @functools.cached_property
    def _cross_product(self) -> np.ndarray:
        return self._source.T @ self._target

    def fit_naive(self) -> AffineMap:
        """Return the identity map."""
        return AffineMap(np.zeros_like(self._source_mean), (), np.zeros_like(self._target_mean))

    def fit_saps(self) -> AffineMap:
        """Return the orthogonal map with the least squared error."""
        source = self._source
        num_rows, source_dim = source.shape
        if source_dim <= MAX_EXACT_DIM:
            return AffineMap(self._source_mean, (_solve_procrustes(self._cross_product),), self._target_mean)
        directions = source.T
        if num_rows > MAX_EXACT_DIM:  # randomized range finder
            probes = np.random.default_rng(0).standard_normal((source_dim, MAX_EXACT_DIM), source.dtype)
            directions = source.T @ (source @ probes)
        basis = scipy.linalg.qr(directions, mode="economic", check_finite=False)[0]
        rotation = _solve_procrustes((source @ basis).T @ self._target)
        return AffineMap(self._source_mean, (basis, rotation), self._target_mean)

    def fit_ridge(self, penalty: float) -> AffineMap:
        """Return the ridge regression map. `penalty` is relative to the Gram matrix's mean eigenvalue."""
        gram = self._gram_matrix.copy()
        gram[np.diag_indices(len(gram))] += penalty * (np.trace(gram) / len(gram) or 1)
        cholesky = scipy.linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
        right_hand_side = self._target if self._uses_dual_form else self._cross_product
        solution = scipy.linalg.cho_solve(cholesky, right_hand_side, check_finite=False)
        factors = (self._source.T, solution) if self._uses_dual_form else (solution,)
        return AffineMap(self._source_mean, factors, self._target_mean)

    def select_ridge(self, compute_error: Callable[[AffineMap], float]) -> tuple[AffineMap, float]:
        """Lower the penalty until `compute_error` stops decreasing, and return that map and its penalty."""
        min_error = np.inf
        best = None
        for affine_map, penalty in self._iterate_ridge_path():
            error = compute_error(affine_map)
            if best and error >= min_error:
                break
            min_error = error
            best = (affine_map, penalty)
        assert best
        return best

    def _iterate_ridge_path(self) -> Iterator[tuple[AffineMap, float]]:
        penalties = FLOAT32_PENALTIES if self._source.dtype == np.float32 else FLOAT64_PENALTIES
        for penalty in penalties.tolist():
            try:
                yield self.fit_ridge(penalty), penalty
            except np.linalg.LinAlgError:  # the penalty is below the Gram matrix's rounding error
                return


def _solve_procrustes(cross_product: np.ndarray) -> np.ndarray:
    """Return the semi-orthogonal R that minimizes |X R - Y|, which is the polar factor of X'Y.

    `scipy.linalg.orthogonal_procrustes` requires equal dimensions. With `side="left"` the unused factor is
    (source_dim, source_dim), which MAX_EXACT_DIM bounds.
    """
    return scipy.linalg.polar(cross_product, side="left")[0]
