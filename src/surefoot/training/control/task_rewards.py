"""The task's part of the training reward, which the learned features of a latent define."""

from collections.abc import Mapping

import numpy as np

from surefoot.policies.foundation.task_prior import normalize_signals
from surefoot.policies.stages.latent import LatentStage
from surefoot.worlds.base import World

KERNEL_WIDTH = 0.8  # of a training task's reward, on signals that are scaled to [-1, 1]
SHARP_WIDTH = 0.15  # of the narrow term of `compute_rewards`, in units of the kernel's width


def compute_cauchy_reward(errors: np.ndarray, widths: np.ndarray | float = KERNEL_WIDTH) -> np.ndarray:
    """Return a reward that is 1 where `errors` are 0. Its heavy tail has a gradient everywhere."""
    return 1 / (1 + np.square(errors / widths))


class LatentRewards:
    """The latents of the tasks "hold each signal at a setpoint", and the rewards that they define."""

    def __init__(self, world: World, stage: LatentStage, weights_by_signal: Mapping[str, float]) -> None:
        self._world = world
        self._stage = stage
        weights = np.array([weights_by_signal.get(name, 1.0) for name in world.ranges])
        self._weights = weights / weights.sum()
        # The regression of each signal's kernel at each grid point, on the features of the whole grid.
        num_signals, num_points, latent_dim = stage.features.shape
        features = stage.features - stage.features.mean(axis=1, keepdims=True)
        solver = np.linalg.pinv(features.reshape(-1, latent_dim), rcond=0.03).T
        kernels = compute_cauchy_reward(stage.grid[:, None] - stage.grid)
        kernels -= kernels.mean(axis=1, keepdims=True)
        self._kernel_latents = kernels @ solver.reshape(num_signals, num_points, latent_dim)

    def infer_latents(self, setpoints: np.ndarray) -> np.ndarray:
        """Return the latents (num_tasks, latent_dim) of scaled `setpoints` (num_tasks, num_signals)."""
        signal_indices = np.arange(setpoints.shape[1])
        return self._kernel_latents[signal_indices, self._find_grid_indices(setpoints)].sum(axis=1)

    def compute_reward_tables(self, latents: np.ndarray) -> np.ndarray:
        """Return the weighted rewards (num_tasks, num_signals, num_points) of `latents` on the grid.

        Along each signal, this is an increasing function of `features . latent` that has a cusp at its
        maximum, since a smooth peak gives no incentive for precision.
        """
        profiles = self._stage.compute_profiles(latents)
        deficits = profiles.max(axis=-1, keepdims=True) - profiles
        distances = np.sqrt(deficits / deficits.max(axis=-1, keepdims=True))
        return (1 - distances + np.exp(-distances / SHARP_WIDTH)) / 2 * self._weights[:, None]

    def compute_rewards(self, tables: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the rewards (num_tasks,) in [0, 1] at the raw signal `values` (num_tasks, num_signals)."""
        indices = self._find_grid_indices(normalize_signals(self._world, values))
        return np.take_along_axis(tables, indices[..., None], axis=-1).sum(axis=(1, 2))

    def _find_grid_indices(self, scaled_values: np.ndarray) -> np.ndarray:
        grid = self._stage.grid
        positions = (np.nan_to_num(scaled_values) - grid[0]) / (grid[1] - grid[0])
        return np.clip(np.rint(positions), 0, len(grid) - 1).astype(int)
