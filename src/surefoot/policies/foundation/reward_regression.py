"""Ridge regression of rewards on features, projected onto the latent sphere of radius sqrt(latent_dim)."""

from dataclasses import dataclass

import numpy as np

from surefoot.common.settings import RewardFeatures

RIDGE = 1e-3  # the L2 penalty, relative to the mean variance of a feature


@dataclass(frozen=True)
class RegressionMoments:
    """The sufficient statistics of least squares. Those of several data sets combine by a weighted sum."""

    gram: np.ndarray  # (latent_dim, latent_dim): E[phi phi^T]
    cross: np.ndarray  # (..., latent_dim): E[phi r], for one reward or a batch

    @staticmethod
    def from_samples(
        features: np.ndarray, rewards: np.ndarray, offset: float | np.ndarray
    ) -> "RegressionMoments":
        """Return the moments of `features` (num_samples, latent_dim) and `rewards` (..., num_samples).

        `offset` is subtracted from the rewards, which does not change the optimal policy.
        """
        centered_rewards = (rewards - offset).astype(np.float32)
        gram = (features.T @ features).astype(float) / len(features)
        return RegressionMoments(gram, centered_rewards @ features / len(features))

    def add_weighted(self, other: "RegressionMoments", weight: float) -> "RegressionMoments":
        """Return `self + weight * other`."""
        return RegressionMoments(self.gram + weight * other.gram, self.cross + weight * other.cross)

    def solve(self) -> np.ndarray:
        """Return the ridge regression coefficients, (..., latent_dim)."""
        penalty = RIDGE * np.trace(self.gram) / len(self.gram)
        return np.linalg.solve(self.gram + penalty * np.eye(len(self.gram)), self.cross.T).T


def compute_reward_features(
    kind: RewardFeatures, embeddings: np.ndarray, next_embeddings: np.ndarray
) -> np.ndarray:
    """Return the features whose dot product with a latent is that latent's reward for a transition."""
    return next_embeddings - embeddings if kind == "difference" else next_embeddings


def project_to_sphere(latents: np.ndarray) -> np.ndarray:
    """Return `latents` (..., latent_dim) scaled to the norm sqrt(latent_dim), as float32."""
    norms = np.maximum(np.linalg.norm(latents, axis=-1, keepdims=True), 1e-12)
    return (latents * np.sqrt(latents.shape[-1]) / norms).astype(np.float32)


def regress_latents(features: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Return the latents (..., latent_dim) of `rewards` (..., num_samples), in training and in prompting."""
    moments = RegressionMoments.from_samples(features, rewards, rewards.mean(axis=-1, keepdims=True))
    return project_to_sphere(moments.solve())


def compute_held_out_r2(features: np.ndarray, rewards: np.ndarray) -> float:
    """Return the R^2 of the regression of `rewards` (num_samples,), by two-fold cross-validation."""
    offset = rewards.mean()
    is_first_half = np.arange(len(rewards)) < len(rewards) // 2
    residuals = []
    for is_train in (is_first_half, ~is_first_half):
        coefficients = RegressionMoments.from_samples(features[is_train], rewards[is_train], offset).solve()
        residuals.append(features[~is_train] @ coefficients + offset - rewards[~is_train])
    return float(1 - np.mean(np.concatenate(residuals) ** 2) / rewards.var())
