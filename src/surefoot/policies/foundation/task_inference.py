"""Task inference: how a foundation model turns a reward into a latent. There is one class for each method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from surefoot.common import storage
from surefoot.common.errors import SurefootError, format_names
from surefoot.policies.foundation import task_prior
from surefoot.policies.foundation.reward_regression import (
    compute_held_out_r2,
    project_to_sphere,
    regress_latents,
)
from surefoot.policies.foundation.transitions import EmbeddedTransitions
from surefoot.policies.goal_planner import MAX_SUBGOAL_DISTANCE, GoalPlanner
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.worlds.base import World
from surefoot.worlds.tasks import Reward

MIN_R2 = 0.5  # a prompt with a lower held-out R^2 gets a warning
MAX_WAYPOINTS = 512
GOAL_REWARD_TOLERANCE = 0.02  # goal states are within this fraction of the reward's range of its maximum
NUM_GOAL_NEIGHBORS = 4  # the sample states that estimate the reward at the goal


class InferredTask(NamedTuple):
    """The result of a prompt."""

    latent: np.ndarray  # (latent_dim,)
    evidence: storage.Record  # diagnostics, for the policy's `evidence`
    goal_planner: GoalPlanner | None = None


def is_constant(rewards: np.ndarray) -> np.ndarray:
    """Return the mask (...) of the `rewards` (..., sample_size) that do not vary over the sample."""
    return np.ptp(rewards, axis=-1) <= 1e-9 * np.abs(rewards).max(axis=-1)


def _normalize_rewards(rewards: np.ndarray) -> np.ndarray:
    """Return `rewards` (..., sample_size) with a mean of 0 and a range of 1."""
    return (rewards - rewards.mean(axis=-1, keepdims=True)) / np.ptp(rewards, axis=-1, keepdims=True)


def compute_sample_rewards(reward: Reward, sample: EmbeddedTransitions) -> np.ndarray:
    """Return `reward` on a model's `sample`, (sample_size,). Raise `SurefootError` if it is constant."""
    rewards = reward(sample.signals)
    if is_constant(rewards):
        raise SurefootError(
            f"the reward ({reward}) is constant ({rewards[0]:.3g}) on the model's sample of states, so it "
            "defines no task; make it vary, for instance with a wider margin"
        )
    return rewards


class TaskInference(ABC):
    """Base class. In every method, `sample` is the embedded sample of transitions saved with the model."""

    is_goal_conditioned: ClassVar[bool] = False  # whether a `GoalPlanner` recomputes the latent at each step
    uses_feature_differences: bool = False  # whether the features are phi(s') - phi(s) instead of phi(s')

    @abstractmethod
    def infer_latents(self, rewards: np.ndarray, sample: EmbeddedTransitions) -> np.ndarray:
        """Return the latents (..., latent_dim) of `rewards` (..., sample_size)."""

    def normalize_embeddings(self, encoder_outputs: np.ndarray) -> np.ndarray:
        """Return the embeddings phi (..., latent_dim) for the raw outputs of the encoder."""
        return encoder_outputs

    def compute_reward_offset(self, rewards: np.ndarray) -> np.ndarray:
        """Return the constant (..., 1) that `infer_latents` subtracts from `rewards` (..., sample_size)."""
        return rewards.mean(axis=-1, keepdims=True)

    def compute_regression_targets(
        self, reward: Reward, transitions: EmbeddedTransitions, sample: EmbeddedTransitions
    ) -> np.ndarray:
        """Return the values (num_transitions,) to regress on the features of `transitions` for `reward`."""
        if transitions is sample:
            return compute_sample_rewards(reward, sample)
        return reward(transitions.signals)

    def infer_task(
        self, reward: Reward, sample: EmbeddedTransitions, world: World, encoder: NumpyMLP
    ) -> InferredTask:
        """Return the latent of `reward`, and diagnostics of how well the model represents that reward."""
        rewards = _normalize_rewards(compute_sample_rewards(reward, sample))
        r2 = compute_held_out_r2(sample.features, rewards)
        notes = []
        if r2 < MIN_R2:
            notes.append(
                f"the features explain only {max(r2, 0):.0%} of this reward, so the policy may not follow it"
            )
        return InferredTask(self.infer_latents(rewards, sample), {"fit": r2, "notes": notes})

    def encode_rewards(self, rewards: np.ndarray, sample: EmbeddedTransitions) -> np.ndarray:
        """Return the vectors (num_rewards, latent_dim) of `infer_task` that a `CommandMap` interpolates.

        They are the latents of `rewards` (num_rewards, sample_size), or a goal-conditioned model's goals.
        """
        return self.infer_latents(_normalize_rewards(rewards), sample)

    def sample_prior_latents(
        self, rng: np.random.Generator, count: int, sample: EmbeddedTransitions, world: World
    ) -> np.ndarray:
        """Return `count` latents (count, latent_dim) from the distribution that the actor was trained on."""
        signals = task_prior.normalize_signals(world, sample.signals.stack([*world.ranges]))
        rewards = task_prior.sample_tasks(world, rng, count).compute_rewards(signals)
        return self.infer_latents(rewards, sample)


@dataclass(frozen=True)
class RegressionInference(TaskInference):
    """Successor features: the latent is the ridge regression of the reward on whitened features."""

    uses_feature_differences: bool = False

    def infer_latents(self, rewards: np.ndarray, sample: EmbeddedTransitions) -> np.ndarray:
        return regress_latents(sample.features, rewards)


@dataclass(frozen=True)
class BackwardInference(TaskInference):
    """Forward-backward representations: the latent is E[r(s) B(s)], with B(s) on the sphere."""

    def normalize_embeddings(self, encoder_outputs: np.ndarray) -> np.ndarray:
        return project_to_sphere(encoder_outputs)

    def compute_reward_offset(self, rewards: np.ndarray) -> np.ndarray:
        # With the minimum subtracted, the indicator reward of a goal gives B(goal).
        return rewards.min(axis=-1, keepdims=True)

    def infer_latents(self, rewards: np.ndarray, sample: EmbeddedTransitions) -> np.ndarray:
        return project_to_sphere((rewards - self.compute_reward_offset(rewards)) @ sample.features)


@dataclass(frozen=True)
class GoalInference(RegressionInference):
    """Goal-conditioned HILP: the highest-reward states are the goal, which a planner steers towards."""

    is_goal_conditioned: ClassVar[bool] = True
    uses_feature_differences: bool = True

    def compute_regression_targets(
        self, reward: Reward, transitions: EmbeddedTransitions, sample: EmbeddedTransitions
    ) -> np.ndarray:
        """Return each transition's progress towards the goal (hindsight relabeling)."""
        goal = _select_goal(compute_sample_rewards(reward, sample), sample)
        return _compute_goal_progress(transitions, goal)

    def infer_task(
        self, reward: Reward, sample: EmbeddedTransitions, world: World, encoder: NumpyMLP
    ) -> InferredTask:
        rewards = compute_sample_rewards(reward, sample)
        goal = _select_goal(rewards, sample)
        latent = self.infer_latents(_compute_goal_progress(sample, goal), sample)

        # The encoder ignores the privileged signals, so the planner can run on the observation alone.
        obs_dim = len(world.observation)
        obs_encoder = encoder.with_fixed_inputs(obs_dim, np.zeros(len(world.critic_observation) - obs_dim))
        planner = GoalPlanner(obs_encoder, goal, sample.embeddings[:MAX_WAYPOINTS], latent)

        neighbors = np.linalg.norm(sample.embeddings - goal, axis=1).argsort()[:NUM_GOAL_NEIGHBORS]
        notes = []
        if rewards[neighbors].mean() - rewards.mean() < (rewards.max() - rewards.mean()) / 3:
            notes.append(
                f"this model can only reach goals in {format_names(world.ranges)}, "
                "and the reward at the selected goal is low"
            )
        return InferredTask(latent, {"notes": notes}, planner)

    def encode_rewards(self, rewards: np.ndarray, sample: EmbeddedTransitions) -> np.ndarray:
        return np.stack([_select_goal(row, sample) for row in rewards])

    def sample_prior_latents(
        self, rng: np.random.Generator, count: int, sample: EmbeddedTransitions, world: World
    ) -> np.ndarray:
        return project_to_sphere(rng.normal(size=(count, sample.features.shape[1])))


def _select_goal(rewards: np.ndarray, sample: EmbeddedTransitions) -> np.ndarray:
    """Return the mean embedding (latent_dim,) of the largest cluster of the highest-reward states."""
    is_best = rewards >= rewards.max() - GOAL_REWARD_TOLERANCE * np.ptp(rewards)
    candidates = sample.embeddings[is_best][:MAX_WAYPOINTS]
    is_neighbor = np.linalg.norm(candidates[:, None] - candidates, axis=-1) < MAX_SUBGOAL_DISTANCE
    return candidates[is_neighbor[is_neighbor.sum(axis=1).argmax()]].mean(axis=0)


def _compute_goal_progress(transitions: EmbeddedTransitions, goal: np.ndarray) -> np.ndarray:
    """Return |phi(s) - goal| - |phi(s') - goal|, (num_transitions,)."""
    next_offsets = transitions.embeddings - goal
    return np.linalg.norm(next_offsets - transitions.features, axis=1) - np.linalg.norm(next_offsets, axis=1)


# The keys are the values of "reward_features" in a saved model's manifest.
TASK_INFERENCE_BY_KEY: dict[str, TaskInference] = {
    "state": RegressionInference(),
    "difference": RegressionInference(uses_feature_differences=True),
    "backward": BackwardInference(),
    "direction": GoalInference(),
}
KEY_BY_TASK_INFERENCE = {inference: key for key, inference in TASK_INFERENCE_BY_KEY.items()}
