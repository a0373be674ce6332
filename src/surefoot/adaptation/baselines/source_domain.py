"""Shared inputs of GAT, UGAT and PAD: the zero-shot actor, and its transitions in the nominal simulator."""

from typing import NamedTuple

import numpy as np

from surefoot.adaptation.problem import Problem
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.evaluation.rollout import collect_transitions
from surefoot.policies.exploration import NoisyPolicy
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.worlds.base import World

NUM_SOURCE_STEPS = 10_000  # as for the GAT baseline in the Found-adapt paper
EPISODE_STEPS = 200
ACTION_NOISE_STD = 0.4  # makes each action's effect identifiable; a fraction of its half range


class ObservedTransitions(NamedTuple):
    """Transitions of the policy's observations, in float32."""

    obs: np.ndarray  # (num_transitions, obs_dim)
    actions: np.ndarray  # (num_transitions, action_dim), in [-1, 1]
    next_obs: np.ndarray  # (num_transitions, obs_dim)

    @staticmethod
    def from_episodes(episodes: Episodes, world: World) -> "ObservedTransitions":
        indices = episodes.transition_indices
        obs = episodes.observations.astype(np.float32)
        actions = world.normalize_actions(episodes.actions[indices]).astype(np.float32)
        return ObservedTransitions(obs[indices], actions, obs[indices + 1])


def build_prompted_actor(problem: Problem) -> NumpyMLP:
    """Return the zero-shot policy as an MLP from an observation to pre-tanh actions."""
    prompt = problem.prompt
    if prompt.stages:
        raise SurefootError(
            "gat, ugat and pad would bypass the rate limit of a policy for hardware; "
            "use search, belief or online"
        )
    problem.check_no_commands()
    if prompt.goal_planner or prompt.world.is_discrete:
        raise SurefootError(
            "gat, ugat and pad need continuous actions and a reward-conditioned model; use found or search"
        )
    obs_dim = len(prompt.world.observation)
    return prompt.actor.with_fixed_inputs(obs_dim, np.append(prompt.latent, prompt.context))


def collect_source_transitions(problem: Problem, rng: np.random.Generator) -> ObservedTransitions:
    """Run the zero-shot policy with action noise in the nominal simulator."""
    world = problem.model.world
    policy = NoisyPolicy(problem.prompt, ACTION_NOISE_STD, rng)
    episodes = collect_transitions(world, policy, NUM_SOURCE_STEPS, rng, EPISODE_STEPS)
    return ObservedTransitions.from_episodes(episodes, world)
