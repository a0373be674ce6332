"""Rotation-FB ("Zero-Shot Adaptation of Behavioral Foundation Models to Unseen Dynamics").

It is Belief-FB whose random latents are concentrated about the belief h:

    z ~ vMF(h / |h|, kappa)

Different dynamics then train different latents, and interfere less.

Settings: those of FB, and `FbSettings.kappa`.

Departures from the paper: the latent of a prompt is not rotated, and h is truncated or padded with zeros
to the dimension of z.
"""

import numpy as np

from surefoot.policies.belief_encoder import resize_contexts
from surefoot.training.pretraining.fb import FbObjective
from surefoot.training.pretraining.method import Method


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def sample_von_mises_fisher(
    mean_directions: np.ndarray, kappa: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a unit vector about each row of `mean_directions` (batch_size, D). SciPy takes only one row.

    Wood's (1994) rejection sampler samples about the first axis, which a Householder reflection then maps
    to the mean direction.
    """
    batch_size, dim = mean_directions.shape
    tangent_dim = dim - 1
    b = tangent_dim / (2 * kappa + np.hypot(2 * kappa, tangent_dim))  # Wood's b and x0
    x0 = (1 - b) / (1 + b)
    cosines = np.empty(batch_size)
    pending = np.arange(batch_size)
    while len(pending):
        beta = rng.beta(tangent_dim / 2, tangent_dim / 2, len(pending))
        proposals = (1 - (1 + b) * beta) / (1 - (1 - b) * beta)
        cosines[pending] = proposals
        log_acceptance = kappa * (proposals - x0) + tangent_dim * np.log((1 - x0 * proposals) / (1 - x0**2))
        pending = pending[log_acceptance < -rng.exponential(size=len(pending))]
    sines = np.sqrt(1 - cosines**2)[:, None]
    samples = np.column_stack([cosines, sines * _normalize_rows(rng.normal(size=(batch_size, tangent_dim)))])
    normals = _normalize_rows(np.eye(1, dim) - _normalize_rows(mean_directions))
    return samples - 2 * np.vecdot(samples, normals)[:, None] * normals


class RotationFbObjective(FbObjective):
    """FB whose random latents follow a von Mises-Fisher distribution about the context."""

    def sample_random_latents(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean_directions = resize_contexts(contexts, self.latent_dim)
        return sample_von_mises_fisher(mean_directions, self._settings.fb.kappa, rng)


ROTATION_FB = Method(RotationFbObjective, context="inferred")
