"""The policies that act while anchors are collected."""

from typing import Any

import numpy as np

from surefoot.common.commands import CommandLike
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import Rollout
from surefoot.policies.base import Policy
from surefoot.worlds.base import World
from surefoot.worlds.policy_interface import override_observation

PERTURBATION_PROBABILITY = 0.008  # at each step
MAX_PERTURBATION_STEPS = 10


class PerturbedPolicy(Policy):
    """Interrupts `driver` with repeated random actions, so that anchors also cover off-policy states.

    With no driver, every action is random.
    """

    world: World

    def __init__(self, world: World, driver: Policy | None, rng: np.random.Generator) -> None:
        self._driver = driver and driver.bind_to_world(world)
        self._rng = rng
        self.world = (
            override_observation(world, self._driver.get_interface().observation) if self._driver else world
        )

    @property
    def observes_images(self) -> bool:
        return bool(self._driver and self._driver.observes_images)

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        num_envs = len(obs)
        normalized_actions = self._rng.uniform(-1, 1, (num_envs, len(self.world.actions)))
        sampled_actions = self.world.project_actions(self.world.denormalize_actions(normalized_actions))
        driver_memory, random_actions, remaining_steps = memory or (None, sampled_actions, np.zeros(num_envs))
        probability = PERTURBATION_PROBABILITY if self._driver else 1
        is_starting = (remaining_steps <= 0) & (self._rng.random(num_envs) < probability)
        random_actions = np.where(is_starting[:, None], sampled_actions, random_actions)
        durations = self._rng.integers(MAX_PERTURBATION_STEPS, size=num_envs) + 1
        remaining_steps = np.where(is_starting, durations, remaining_steps)
        actions = random_actions
        if self._driver:
            driver_actions, driver_memory = self._driver.step(obs, driver_memory, reset)
            actions = np.where(remaining_steps[:, None] > 0, random_actions, driver_actions)
        return actions, (driver_memory, random_actions, remaining_steps - 1)


class ActionReplayPolicy(Policy):
    """Repeats the actions of `rollout` open-loop. Its memory is the step index."""

    world: World

    def __init__(self, world: World, rollout: Rollout) -> None:
        self.world = world
        signals = Signals(rollout.world.signal_columns, rollout.signals[1:])
        self._actions = signals.stack(rollout.world.actions)

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        step_index = memory or 0
        return self._actions[step_index], step_index + 1
