"""Paired closed-loop rollouts of any policies in the twin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefoot.adaptation.acceptance import AcceptanceTest, compare_policies
from surefoot.common.commands import CommandSchedule
from surefoot.evaluation.rollout import Rollout, collect_rollout
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.identification.twin import Twin
from surefoot.policies.base import Policy
from surefoot.worlds.base import World
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward

ACCEPTANCE_EPISODES = 12
COMMAND_EPISODE_FACTOR = 3  # multiplies every episode count, so that an estimate covers the ranges
HARDWARE_ACCEPTANCE_STEPS = 16_000  # limits the number of episodes, since a long one covers many commands


class EpisodeConditions(NamedTuple):
    """Everything but the policy that determines a batch of episodes."""

    initial_states: np.ndarray  # (num_envs, state_dim)
    dynamics: np.ndarray  # (num_envs, dynamics_dim)
    commands: CommandSchedule
    sensor_noise: SensorNoise

    def select_envs(self, env_indices: np.ndarray) -> "EpisodeConditions":
        return EpisodeConditions(
            self.initial_states[env_indices],
            self.dynamics[env_indices],
            self.commands.select_envs(env_indices),
            self.sensor_noise.select_envs(env_indices),
        )

    def tile_envs(self, num_copies: int) -> "EpisodeConditions":
        return self.select_envs(np.tile(np.arange(len(self.dynamics)), num_copies))

    def run_policy(self, world: World, policy: Policy, num_steps: int) -> Rollout:
        return collect_rollout(
            world.with_dynamics(self.dynamics),
            policy,
            self.initial_states,
            num_steps,
            commands=self.commands,
            sensor_noise=self.sensor_noise,
        )


class TwinEvaluator:
    """Evaluates policies on `reward` in `twin`, with dynamics sampled from its uncertainty.

    The policies in one call share initial states, dynamics, commands and sensor noise, so their differences
    are paired. `original` is the policy before any adaptation, in its nominal world.
    """

    def __init__(self, twin: Twin, reward: Reward, original: Policy, rng: np.random.Generator) -> None:
        self._twin = twin
        self._reward = reward
        self._original = original
        self._rng = rng
        self._world = enable_reward_signals(twin.world, reward)
        self._episode_factor = COMMAND_EPISODE_FACTOR if reward.commands else 1
        self.simulator_steps = 0

    def sample_conditions(self, num_envs: int) -> EpisodeConditions:
        """Return the conditions of `num_envs` episodes."""
        world = self._twin.world
        return EpisodeConditions(
            world.sample_initial_states(self._rng, num_envs),
            self._rng.choice(self._twin.plausible, num_envs),
            CommandSchedule.sample(
                self._reward.commands, self._rng, num_envs, world.episode_steps, world.period
            ),
            SensorNoise.sample(self._rng, num_envs),
        )

    def sample_deployment_conditions(self, num_envs: int) -> EpisodeConditions:
        """Return conditions that include commands at rest and quiet sensors, in which a policy may drift."""
        conditions = self.sample_conditions(num_envs)
        for values in conditions.commands.values:
            values[:] = self._reward.commands.sample_operator_commands(self._rng, num_envs)
        conditions.sensor_noise.levels[:] = self._rng.random(num_envs)
        return conditions

    def run_policy(self, policy: Policy, conditions: EpisodeConditions, num_steps: int) -> Rollout:
        """Return the rollout of `policy` in the twin, and count its steps."""
        self.simulator_steps += num_steps * len(conditions.dynamics)
        return conditions.run_policy(self._world, policy, num_steps)

    def run_acceptance_test(self, baseline: Policy, candidate: Policy) -> AcceptanceTest:
        """Compare two policies on new initial states, which removes the selection bias of `candidate`."""
        num_steps = self._world.episode_steps
        num_envs = ACCEPTANCE_EPISODES * self._episode_factor
        is_for_hardware = baseline.observation_noise is not None
        if is_for_hardware:
            num_envs = min(num_envs, max(ACCEPTANCE_EPISODES, HARDWARE_ACCEPTANCE_STEPS // num_steps))
            conditions = self.sample_deployment_conditions(num_envs)
        else:
            conditions = self.sample_conditions(num_envs)
        self.simulator_steps += 2 * num_envs * num_steps
        baseline_rollout, candidate_rollout = self._collect_paired_rollouts([baseline, candidate], conditions)
        return compare_policies(
            self._reward,
            self._original,
            self._world.with_dynamics(conditions.dynamics),
            baseline_rollout,
            candidate_rollout,
            conditions.commands,
            conditions.sensor_noise,
        )

    def _collect_paired_rollouts(
        self, policies: Sequence[Policy], conditions: EpisodeConditions
    ) -> list[Rollout]:
        """Return each policy's full episodes, with physical signals."""
        world = self._world.with_physical_signals()
        return [conditions.run_policy(world, policy, world.episode_steps) for policy in policies]
