"""Goal-FB: a forward-backward product that learns to reach every goal at once, for discrete actions.

It is this project's variant of FB (Touati and Ollivier, 2021). FB's target follows the one policy of a
row's latent. Here each state g of the batch is a goal, whose target follows the action that is best for it:

    F(s, a) . B(g)  ->  1 if s' = g,  else  discount * max_a' F'(s', a') . B'(g)

Settings: `dimensions` and `hidden` of `HilpSettings`, for B.

Departures from FB:
- F does not read the latent. One transition then trains every goal, and a goal's reward is exact, where
  FB's B(s) . B(g) has spurious maxima at which a greedy policy stops. Only a goal is then followed
  optimally: any other reward is treated as a weighted sum of goals.
- A transition that leaves the state unchanged has an extra discount.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.settings import PretrainSettings
from surefoot.nn import Learner
from surefoot.training.off_policy.critic_losses import TransitionBatch
from surefoot.training.off_policy.replay_buffer import NStepWindows, ReplayBuffer
from surefoot.training.pretraining.backward_features import compute_self_transition_discounts
from surefoot.training.pretraining.fb import FbObjective, compute_backward_pair
from surefoot.training.pretraining.method import Method
from surefoot.worlds.base import World


@dataclass(frozen=True)
class AllGoalsLoss:
    """Q-learning towards every next state of the batch. The one auxiliary learner is B."""

    output_dim: int
    auxiliary_learners: Sequence[Learner]
    uses_latent_input = False

    def compute_loss(
        self, predictions: Tensor, target_values: Tensor, batch: TransitionBatch, discount: float
    ) -> Tensor:
        (backward_map,) = self.auxiliary_learners
        select_goals = select_unique_goals if predictions.is_cpu else select_masked_goals
        goals, is_reached, weights = select_goals(batch.next_critic_obs)
        backward, target_backward = compute_backward_pair(backward_map, goals, (1 - discount) ** 0.5)
        targets = discount * (target_values @ target_backward.T).amax(dim=1) * ~batch.terminated[:, None]
        targets *= compute_self_transition_discounts(batch)[:, None]
        errors = predictions @ backward.T - targets.masked_fill(is_reached, 1.0)
        return (errors.square() * weights).mean()


class GoalBatch(NamedTuple):
    """The goals of a batch of transitions. Each distinct next state counts once."""

    observations: Tensor  # (num_goals, critic_obs_dim)
    is_reached: Tensor  # (batch_size, num_goals)
    weights: Tensor  # (num_goals,), with a mean of 1


def select_unique_goals(next_obs: Tensor) -> GoalBatch:
    """Return the unique rows of `next_obs`, on the CPU. Comparing bytes is faster than `axis=0`."""
    rows = next_obs.numpy()
    row_bytes = rows.view(f"V{rows[0].nbytes}").ravel()
    _, first_indices, goal_indices = np.unique(row_bytes, return_index=True, return_inverse=True)
    is_reached = torch.from_numpy(goal_indices[:, None] == np.arange(len(first_indices)))
    return GoalBatch(next_obs[first_indices], is_reached, torch.ones(len(first_indices)))


def select_masked_goals(next_obs: Tensor) -> GoalBatch:
    """Return all rows of `next_obs`, with no weight on duplicates. A CUDA graph needs these fixed shapes."""
    is_reached = (next_obs[:, None] == next_obs).all(dim=-1)
    is_first = (~is_reached.triu(1).any(dim=0)).float()
    return GoalBatch(next_obs, is_reached, is_first / is_first.mean())


class GoalFbObjective(FbObjective):
    """FB with `AllGoalsLoss`. Its latents are zero, since that loss trains on every goal."""

    def __init__(
        self, world: World, settings: PretrainSettings, seed: int, generator: torch.Generator
    ) -> None:
        super().__init__(world, settings, seed, generator)
        self._num_shared_latents = 0

    def create_critic_loss(self) -> AllGoalsLoss:
        if not self.world.is_discrete:
            raise SurefootError(
                f"Goal-FB needs discrete actions, and those of {self.world.name} are continuous; "
                f"use {format_argument('method', 'belief-fb')}"
            )
        return AllGoalsLoss(self.latent_dim, [self.backward_map])

    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        batch_size = len(contexts)
        return np.zeros((batch_size, self.latent_dim), np.float32), np.zeros((batch_size, 1, 0), np.float32)


GOAL_FB = Method(GoalFbObjective)
BELIEF_GOAL_FB = Method(GoalFbObjective, context="inferred")
