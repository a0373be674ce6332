"""Scores a map on held-out anchors, against the latents and actions of the controller's original encoder."""

from typing import NamedTuple

import numpy as np

from surefoot.policies.onnx.graph import OnnxGraph

MIN_DISCRETE_AGREEMENT = 0.5  # of an acceptable stitch, as a fraction of the gap from chance level to 1
MIN_CONTINUOUS_AGREEMENT = 0.9
NON_FINITE_AGREEMENT = -1e9  # sentinel for actions that are not finite
RELATIVE_STD_FLOOR = 0.01  # of an action dimension's largest magnitude
MIN_HELD_OUT_ANCHORS = 10


class StitchScore(NamedTuple):
    """How well a map reproduces the original encoder's actions and latents."""

    agreement: float  # discrete actions: the fraction that match; continuous ones: the worst dimension's R²
    latent_r2: float
    cosine_similarity: float

    def to_json(self) -> dict[str, float]:
        return {"agreement": self.agreement, "explained": self.latent_r2, "cosine": self.cosine_similarity}


class StitchScorer:
    """Compares mapped latents with `target_latents` (num_anchors, latent_dim), through `controller`.

    Actions count as discrete if `is_discrete` is true, or if they are integers or (log) probabilities.
    """

    def __init__(self, controller: OnnxGraph, target_latents: np.ndarray, is_discrete: bool) -> None:
        self._controller = controller
        self.target_latents = target_latents
        actions = self._compute_actions(target_latents)
        self.is_discrete = bool(is_discrete or _is_categorical(actions) or actions.dtype.kind != "f")
        self._target_actions = _to_action_indices(actions) if self.is_discrete else actions

    @property
    def is_informative(self) -> bool:
        """Whether the anchors are numerous and varied enough for agreement to be meaningful."""
        actions = self._target_actions
        return len(actions) >= MIN_HELD_OUT_ANCHORS and bool(np.ptp(actions, axis=0).any())

    @property
    def min_agreement(self) -> float:
        """The agreement below which a stitch is reported as poor."""
        if not self.is_discrete:
            return MIN_CONTINUOUS_AGREEMENT
        histograms = (np.unique(column, return_counts=True)[1] for column in self._target_actions.T)
        chance_level = np.mean([np.square(counts / counts.sum()).sum() for counts in histograms])
        return float(chance_level + MIN_DISCRETE_AGREEMENT * (1 - chance_level))

    def compute_score(self, mapped_latents: np.ndarray) -> StitchScore:
        actions = self._compute_actions(mapped_latents)
        if not np.isfinite(actions).all():
            agreement = NON_FINITE_AGREEMENT
        elif self.is_discrete:
            agreement = float(np.mean(_to_action_indices(actions) == self._target_actions))
        else:
            agreement = max(_compute_worst_r2(actions, self._target_actions), NON_FINITE_AGREEMENT / 2)
        similarities = compute_cosine_similarities(mapped_latents, self.target_latents)
        latent_r2 = compute_r2(mapped_latents, self.target_latents)
        return StitchScore(agreement, latent_r2, float(similarities.mean()))

    def get_sort_key(self, score: StitchScore) -> tuple[bool, float, float]:
        """Return a key that is larger for a better map.

        A map whose latent R² is not positive ranks last, unless its agreement exceeds `min_agreement` by
        more than sampling noise.
        """
        noise_margin = 1 / len(self._target_actions) ** 0.5 if self.is_discrete else 0.0
        is_above_chance = score.latent_r2 > 0 or score.agreement > self.min_agreement + noise_margin
        return is_above_chance, score.agreement, score.latent_r2

    def _compute_actions(self, latents: np.ndarray) -> np.ndarray:
        action_index = self._controller.outputs.index(self._controller.action_port)
        return self._controller(latents)[action_index].reshape(len(latents), -1)


def compute_r2(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Return the coefficient of determination, pooled over the columns of (num_rows, dim) arrays."""
    mean_squared_error = np.square(predictions - targets).mean(dtype=float)
    variance = targets.var(axis=0).mean(dtype=float)
    return float(1 - mean_squared_error / max(variance, 1e-10))


def compute_cosine_similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (num_rows,): the cosine similarity of each pair of rows."""
    norm_products = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
    return np.vecdot(first, second) / np.maximum(norm_products, 1e-20)


def _compute_worst_r2(actions: np.ndarray, targets: np.ndarray) -> float:
    """Return the lowest R² of any action dimension, so that a large dimension cannot mask a small one.

    The outputs may be logits or Q-values, so their deviations from the row's mean are scored too.
    """
    if targets.shape[1] > 1:
        actions = _append_row_centered(actions)
        targets = _append_row_centered(targets)
    variances = targets.var(axis=0) + np.square(RELATIVE_STD_FLOOR * np.abs(targets).max(axis=0)) + 1e-10
    return float(1 - (np.square(actions - targets).mean(axis=0) / variances).max())


def _append_row_centered(outputs: np.ndarray) -> np.ndarray:
    """Return (num_rows, 2 * dim): `outputs`, followed by `outputs` minus each row's mean."""
    return np.hstack([outputs, outputs - outputs.mean(axis=1, keepdims=True)])


def _is_categorical(outputs: np.ndarray) -> bool:
    """Return whether the rows of `outputs` are probabilities, or log probabilities, that sum to 1."""
    return outputs.shape[1] > 1 and any(
        (probabilities >= 0).all() and np.allclose(probabilities.sum(axis=1), 1, atol=1e-3)
        for probabilities in (outputs, np.exp(np.minimum(outputs, 1)))
    )


def _to_action_indices(outputs: np.ndarray) -> np.ndarray:
    """Return the argmax (num_rows, 1) of floating-point outputs. Integer outputs are already indices."""
    return outputs.argmax(axis=1)[:, None] if outputs.dtype.kind == "f" else outputs
