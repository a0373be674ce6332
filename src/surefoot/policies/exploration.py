"""Stochastic policies for data collection."""

from typing import Any

import numpy as np

from surefoot.common.commands import CommandLike
from surefoot.policies.base import Policy
from surefoot.worlds.base import World


class NoisyPolicy(Policy):
    """Wraps `policy` with Gaussian action noise or, for discrete actions, epsilon-greedy exploration.

    `noise` is a scalar or (num_envs, 1). It is the standard deviation, as a fraction of each actuator's half
    range, or the probability of a uniformly random discrete action.
    """

    world: World

    def __init__(self, policy: Policy, noise: float | np.ndarray, rng: np.random.Generator) -> None:
        self.world = policy.require_world()
        self._policy = policy
        self._noise = noise
        self._rng = rng

    @property
    def observes_images(self) -> bool:
        return self._policy.observes_images

    @property
    def observation_noise(self) -> np.ndarray | None:
        return self._policy.observation_noise

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        actions, memory = self._policy.step(obs, memory, reset)
        if self.world.is_discrete:
            is_random = self._rng.random((len(actions), 1)) < self._noise
            scores = np.where(is_random, self._rng.random(actions.shape), actions)
            return self.world.project_actions(scores), memory
        perturbation = self._noise * self._rng.standard_normal(actions.shape, np.float32)
        normalized_actions = np.clip(self.world.normalize_actions(actions) + perturbation, -1, 1)
        return self.world.denormalize_actions(normalized_actions), memory


class CorrelatedRandomPolicy(Policy):
    """Random actions: the tanh of an AR(1) process with unit variance, which is the policy's memory.

    Unlike white noise, temporally correlated noise also excites slow joints.
    """

    world: World

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.world = world
        self._rng = rng

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        innovation = self._rng.standard_normal((len(obs), len(self.world.actions)), np.float32)
        noise = innovation if memory is None else 0.8 * memory + 0.6 * innovation
        return self.world.project_actions(self.world.denormalize_actions(np.tanh(noise))), noise
