"""Exploration with a foundation model's actor, conditioned on random latents."""

from typing import Any

import numpy as np

from surefoot.common.commands import CommandLike
from surefoot.policies.base import Policy
from surefoot.policies.foundation.model import Model
from surefoot.worlds.base import World

LATENT_POOL_SIZE = 1024


class RandomLatentPolicy(Policy):
    """Follows a latent from the task prior, resampled for each episode.

    Its memory is the policy of the current latents, and that policy's memory.
    """

    world: World

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.world = model.world
        self._model = model
        self._rng = rng
        self._latent_pool = model.sample_prior_latents(rng, LATENT_POOL_SIZE)

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        if memory is None:
            policy = self._model.policy(self._rng.choice(self._latent_pool, len(obs)))
            policy_memory = None
        else:
            policy, policy_memory = memory
            if reset is not None and reset.any():
                new_latents = self._rng.choice(self._latent_pool, len(obs))
                policy = self._model.policy(np.where(reset[:, None], new_latents, policy.latent))
        actions, policy_memory = policy.step(obs, policy_memory, reset)
        return actions, (policy, policy_memory)
