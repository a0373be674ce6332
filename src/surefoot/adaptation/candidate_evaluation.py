"""Estimates of candidate policies' returns, from closed-loop rollouts in the twin.

A candidate is a vector (latent_dim + context_dim,): a latent followed by a context.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from surefoot.adaptation.coarse_simulator import find_coarse_simulator
from surefoot.adaptation.problem import Problem
from surefoot.adaptation.twin_evaluation import EpisodeConditions, TwinEvaluator
from surefoot.evaluation.rollout import MAX_NUM_ENVS, Rollout
from surefoot.policies.base import Policy
from surefoot.policies.latent_policy import LatentPolicy

NUM_COARSENING_STATES = 64
NEAR_OPTIMAL_FRACTION = 0.97  # of the way from the minimum possible return to the maximum
NUM_BOUND_COMMANDS = 32  # over which the minimum and maximum possible returns are averaged


class CandidateEvaluator(TwinEvaluator):
    """A `TwinEvaluator` of `problem`, which runs the policies of one actor as a batch."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(problem.twin, problem.reward, problem.prompt, rng)
        self._problem = problem
        possible_returns = _compute_sample_rewards(problem, rng) * problem.model.world.episode_steps
        self.min_return = possible_returns.min(axis=1).mean()
        return_range = np.ptp(possible_returns, axis=1).mean()
        self.near_optimal_return = self.min_return + NEAR_OPTIMAL_FRACTION * return_range

    @contextmanager
    def use_coarse_simulator(self) -> Iterator[None]:
        """Run the block's episodes with the longest physics timestep that stays accurate."""
        exact_world = self._world
        # The model's states, because a log may have too little motion to reveal integration errors.
        states = self._rng.choice(self._problem.model.sample.next_states, NUM_COARSENING_STATES)
        self._world = find_coarse_simulator(exact_world, self._problem.prompt, states)
        try:
            yield
        finally:
            self._world = exact_world

    def make_policy(self, candidate: np.ndarray) -> LatentPolicy:
        """Return the policy of one candidate, or of a batch with one candidate per environment."""
        latent, context = np.split(candidate.astype(np.float32), [len(self._problem.prompt.latent)], axis=-1)
        return self._problem.policy(latent, context)

    def evaluate_candidates(
        self, candidates: np.ndarray, num_episodes: int, max_steps: int, use_nominal_dynamics: bool = False
    ) -> np.ndarray:
        """Return the episode returns (num_candidates, num_episodes) of `candidates`.

        For a task with commands, each return is the mean of `COMMAND_EPISODE_FACTOR` episodes.
        """
        conditions = self._sample_episode_conditions(num_episodes)
        episodes_per_candidate = len(conditions.dynamics)
        conditions = conditions.tile_envs(len(candidates))
        if use_nominal_dynamics:
            conditions.dynamics[:] = self._problem.model.world.dynamics
        candidates = candidates.repeat(episodes_per_candidate, axis=0)
        batches = np.array_split(np.arange(len(candidates)), math.ceil(len(candidates) / MAX_NUM_ENVS))
        returns = [
            self._estimate_returns(
                self.make_policy(candidates[batch]), conditions.select_envs(batch), max_steps
            )
            for batch in batches
        ]
        return np.concatenate(returns).reshape(-1, num_episodes, self._episode_factor).mean(axis=2)

    def evaluate_policies(
        self, policies: Sequence[LatentPolicy], num_episodes: int, max_steps: int
    ) -> np.ndarray:
        """Return the returns (num_policies, num_episodes) of policies whose actors may differ."""
        if (candidates := self._stack_candidates(policies)) is not None:  # one batch is faster
            return self.evaluate_candidates(candidates, num_episodes, max_steps)
        conditions = self._sample_episode_conditions(num_episodes)
        returns = np.stack([self._estimate_returns(policy, conditions, max_steps) for policy in policies])
        return returns.reshape(-1, num_episodes, self._episode_factor).mean(axis=2)

    def _stack_candidates(self, policies: Sequence[Policy]) -> np.ndarray | None:
        """Return the candidates of `policies`, or None if any has another actor or stages than the prompt."""
        prompt = self._problem.prompt
        candidates = [
            np.append(policy.latent, policy.context)
            for policy in policies
            if isinstance(policy, LatentPolicy)
            and policy.actor is prompt.actor
            and policy.stages is prompt.stages
        ]
        return np.stack(candidates) if len(candidates) == len(policies) else None

    def _collect_paired_rollouts(
        self, policies: Sequence[Policy], conditions: EpisodeConditions
    ) -> list[Rollout]:
        if (candidates := self._stack_candidates(policies)) is None:
            return super()._collect_paired_rollouts(policies, conditions)
        world = self._world.with_physical_signals()
        batched_policy = self.make_policy(candidates.repeat(len(conditions.dynamics), axis=0))
        rollout = conditions.tile_envs(len(policies)).run_policy(world, batched_policy, world.episode_steps)
        return rollout.split_envs(len(policies))

    def _sample_episode_conditions(self, num_episodes: int) -> EpisodeConditions:
        """Return the conditions of `num_episodes` episodes, or more for a task with commands."""
        return self.sample_conditions(num_episodes * self._episode_factor)

    def _estimate_returns(
        self, policy: LatentPolicy, conditions: EpisodeConditions, max_steps: int
    ) -> np.ndarray:
        """Return episode returns (num_envs,). Steps after `max_steps` get the last third's mean reward."""
        world = self._world
        num_steps = min(max_steps, world.episode_steps)
        rewards = self.run_policy(policy, conditions, num_steps).compute_rewards(self._problem.reward)
        final_reward = rewards[2 * num_steps // 3 :].mean(axis=0)
        return rewards.sum(axis=0) + (world.episode_steps - num_steps) * final_reward


def _compute_sample_rewards(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """Return the rewards (num_commands, sample_size) on the model's sample; one row without commands."""
    reward = problem.reward
    if not reward.commands:
        return problem.model.compute_sample_rewards(reward)[None]
    commands = reward.commands.sample_stratified(rng, NUM_BOUND_COMMANDS)
    return np.stack(
        [reward.fix_commands(command)(problem.model.embedded_sample.signals) for command in commands]
    )
