"""Simulated sensor noise, which policies that are compared share."""

from typing import NamedTuple

import numpy as np

from surefoot.policies.base import Policy


class SensorNoise(NamedTuple):
    """Gaussian noise on the observations of a batch of episodes. Equal seeds give equal noise."""

    seeds: np.ndarray  # (num_envs,)
    levels: np.ndarray  # (num_envs,): factors of a policy's `observation_noise`
    std: np.ndarray | None = None  # (obs_dim,): replaces a policy's `observation_noise`

    @staticmethod
    def sample(rng: np.random.Generator, num_envs: int) -> "SensorNoise":
        """Return noise at the nominal level. It does not advance the stream of `rng`."""
        return SensorNoise(rng.spawn(1)[0].integers(2**62, size=num_envs), np.ones(num_envs))

    def select_envs(self, env_indices: np.ndarray | slice) -> "SensorNoise":
        return self._replace(seeds=self.seeds[env_indices], levels=self.levels[env_indices])

    def generate_frames(self, policy: Policy, num_steps: int) -> np.ndarray | None:
        """Return the noise (num_steps + 1, num_envs, obs_dim), or None if `policy` declares none.

        A signal's noise does not depend on the order of the observation.
        """
        noise_std = policy.observation_noise if self.std is None else self.std
        if noise_std is None:
            return None
        unique_seeds, seed_indices = np.unique(self.seeds, return_inverse=True)
        shape = (num_steps + 1, len(noise_std))
        samples = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in unique_seeds]
        name_ranks = np.argsort(policy.require_world().observation).argsort()
        scale = np.outer(self.levels, noise_std).astype(np.float32)
        return np.stack(samples, axis=1)[..., name_ranks][:, seed_indices] * scale
