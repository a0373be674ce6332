"""Distributions of dynamics for training episodes, and the context that describes each to the policy."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from surefoot.worlds.base import World


class DynamicsSampler(Protocol):
    """A distribution of dynamics vectors, with their encoding as contexts."""

    @property
    def context_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of a context, each (context_dim,)."""

    def sample_dynamics(self, rng: np.random.Generator, num_envs: int, /) -> np.ndarray:
        """Return dynamics vectors (num_envs, dynamics_dim)."""

    def context(self, dynamics: np.ndarray) -> np.ndarray:
        """Return the contexts (num_envs, context_dim) of `dynamics` (num_envs, dynamics_dim)."""


@dataclass(frozen=True)
class CategoricalDynamicsSampler:
    """Samples uniformly from a list of dynamics. The context is the one-hot index into the list."""

    options: np.ndarray  # (num_options, dynamics_dim)

    @property
    def context_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(self.options), dtype=np.float32), np.ones(len(self.options), dtype=np.float32)

    def sample_dynamics(self, rng: np.random.Generator, num_envs: int) -> np.ndarray:
        return self.options[rng.integers(len(self.options), size=num_envs)]

    def context(self, dynamics: np.ndarray) -> np.ndarray:
        return (dynamics[:, None] == self.options).all(axis=-1).astype(np.float32)


@dataclass(frozen=True)
class UnconditionedDynamicsSampler:
    """Samples as `sampler` does, with an empty context."""

    sampler: DynamicsSampler

    @property
    def context_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(0, dtype=np.float32), np.zeros(0, dtype=np.float32)

    def sample_dynamics(self, rng: np.random.Generator, num_envs: int) -> np.ndarray:
        return self.sampler.sample_dynamics(rng, num_envs)

    def context(self, dynamics: np.ndarray) -> np.ndarray:
        return np.zeros((len(dynamics), 0), dtype=np.float32)


def create_constant_sampler(world: World) -> DynamicsSampler:
    """Return a sampler that always gives the dynamics of `world`, with an empty context."""
    return UnconditionedDynamicsSampler(CategoricalDynamicsSampler(world.dynamics[None]))
