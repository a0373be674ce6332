"""What a critic predicts, and its loss. The agent owns the networks.

A critic has K outputs: 1 for a scalar value, or `latent_dim` for successor features, whose product with
the latent is the value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from surefoot.nn import Learner

# The reward at every step after a termination. Rewards have mean 0 and variance 1, so this is a penalty.
TERMINAL_REWARD = -1.0


class TransitionBatch(NamedTuple):
    """A batch of n-step windows. Critic observations are normalized, and start with the observation."""

    critic_obs: Tensor  # (batch_size, critic_obs_dim)
    actions: Tensor  # (batch_size, action_dim), in [-1, 1]
    latents: Tensor  # (batch_size, latent_dim)
    contexts: Tensor  # (batch_size, context_dim)
    rewards: Tensor  # (batch_size, K): the discounted sum of the window's rewards, or reward features
    discounts: Tensor  # (batch_size, 1): the discount of the value at the end of the window
    terminated: Tensor  # (batch_size,): the window ends in a termination, not at a time limit
    next_critic_obs: Tensor  # (batch_size, critic_obs_dim), after one step
    final_critic_obs: Tensor  # (batch_size, critic_obs_dim), at the end of the window


class CriticLoss(Protocol):
    """The loss of an agent's critics, which also sets their output dimension."""

    uses_latent_input: bool  # False if the latent only multiplies the networks' outputs

    @property
    def output_dim(self) -> int:
        """K, the number of a critic's outputs."""

    @property
    def auxiliary_learners(self) -> Sequence[Learner]:
        """The networks other than the critics that this loss trains."""

    def compute_loss(
        self, predictions: Tensor, target_values: Tensor, batch: TransitionBatch, discount: float
    ) -> Tensor:
        """Return the scalar loss.

        Args:
            predictions: The critics' outputs (ensemble_size, batch_size, K) for the batch's actions.
            target_values: The target critics' outputs (batch_size, num_candidates, K) for the actions that
                the policy could take at the end of each window.
            batch: The transitions.
            discount: The discount factor.
        """


def compute_value_directions(output_dim: int, latents: Tensor) -> Tensor:
    """Return the unit vectors (batch_size, K) whose product with a critic's outputs is the value."""
    return latents.new_ones(len(latents), 1) if output_dim == 1 else latents / output_dim**0.5


def _select_greedy_values(target_values: Tensor, value_directions: Tensor) -> Tensor:
    """Return the outputs (batch_size, K) of the candidate action that has the highest value."""
    if target_values.shape[1] == 1:
        return target_values[:, 0]
    best_actions = (target_values * value_directions[:, None]).sum(dim=-1).argmax(dim=1)
    return target_values.take_along_dim(best_actions[:, None, None], dim=1)[:, 0]


def sum_discounted_rewards(rewards: Tensor, step_mask: Tensor, discount: float) -> tuple[Tensor, Tensor]:
    """Return each window's discounted sum (batch_size, K), and its bootstrap discount (batch_size, 1).

    `rewards` is (batch_size, n, K), and `step_mask` (batch_size, n) is 0 past the end of the episode.
    """
    weights = step_mask * discount ** (step_mask.cumsum(1) - step_mask)
    return (rewards * weights[..., None]).sum(dim=1), discount ** step_mask.sum(1, keepdim=True)


def compute_bootstrap_values(
    target_values: Tensor, value_directions: Tensor, terminated: Tensor, discount: float
) -> Tensor:
    """Return the values (batch_size, K) at the end of each window.

    They are the greedy action's target values, also at a time limit. After a termination they are the
    discounted sum of `TERMINAL_REWARD`.
    """
    terminal_values = TERMINAL_REWARD / (1 - discount) * value_directions
    return torch.where(
        terminated[:, None], terminal_values, _select_greedy_values(target_values, value_directions)
    )


@dataclass(frozen=True)
class TemporalDifferenceLoss:
    """n-step TD on a scalar value or, with one output for each feature, on successor features."""

    output_dim: int = 1
    auxiliary_learners: Sequence[Learner] = ()
    uses_latent_input = True

    def compute_loss(
        self, predictions: Tensor, target_values: Tensor, batch: TransitionBatch, discount: float
    ) -> Tensor:
        directions = compute_value_directions(self.output_dim, batch.latents)
        bootstrap_values = compute_bootstrap_values(target_values, directions, batch.terminated, discount)
        returns = batch.rewards + batch.discounts * bootstrap_values
        return (1 - discount) * (predictions - returns).square().mean()
