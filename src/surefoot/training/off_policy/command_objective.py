"""The objective that fine-tunes a policy over the whole range of a task's run-time commands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from surefoot.common.signals import Signals
from surefoot.nn import Learner
from surefoot.policies.foundation.model import Model
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.training.off_policy.critic_losses import (
    CriticLoss,
    TransitionBatch,
    compute_bootstrap_values,
    compute_value_directions,
)
from surefoot.training.off_policy.objective import MAX_SCALED_REWARD, Objective
from surefoot.training.off_policy.replay_buffer import NStepWindows, ReplayBuffer
from surefoot.worlds.tasks import Reward

NUM_COMMANDS = 256
RELABEL_PROBABILITY = 0.5  # that a window is labeled with a random command, not the one that collected it
# The floor of a reward's std, relative to the mean over commands. Without it, a command that the model's
# sample rarely satisfies would get a scale that dominates the critic loss.
MIN_RELATIVE_STD = 0.5


@dataclass(frozen=True)
class ProjectedValueLoss:
    """n-step TD on a scalar reward, for critics whose value may be a product with the latent."""

    output_dim: int
    auxiliary_learners: Sequence[Learner] = ()
    uses_latent_input = True

    def compute_loss(
        self, predictions: Tensor, target_values: Tensor, batch: TransitionBatch, discount: float
    ) -> Tensor:
        directions = compute_value_directions(self.output_dim, batch.latents)
        bootstrap_values = compute_bootstrap_values(target_values, directions, batch.terminated, discount)
        returns = batch.rewards + batch.discounts * (bootstrap_values * directions).sum(dim=-1, keepdim=True)
        return (1 - discount) * (
            (predictions * directions).sum(dim=-1, keepdim=True) - returns
        ).square().mean()


class CommandObjective(Objective):
    """A sample of commands, each with `policy`'s latent. A row's embedding is its reward at each command.

    The rewards are in the units of pretraining, so the critics' values are valid from the first update.
    """

    def __init__(
        self,
        model: Model,
        policy: LatentPolicy,
        reward: Reward,
        critic_output_dim: int,
        window_steps: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(model.world, len(policy.latent), NUM_COMMANDS, window_steps)
        commands = reward.commands.sample_stratified(rng, NUM_COMMANDS)
        self._rewards = [reward.fix_commands(command) for command in commands]
        self._latents = policy.compute_command_latents(commands)
        self._critic_output_dim = critic_output_dim

        task_rewards = self._compute_rewards(model.embedded_sample.signals)
        latent_rewards = model.embedded_sample.features @ self._latents.T / self.latent_dim**0.5
        task_stds = task_rewards.std(axis=0)
        self._scales = latent_rewards.std(axis=0) / np.maximum(task_stds, MIN_RELATIVE_STD * task_stds.mean())
        self._offsets = task_rewards.mean(axis=0) - latent_rewards.mean(axis=0) / self._scales

    def _compute_rewards(self, signals: Signals) -> np.ndarray:
        """Return the unscaled rewards (num_rows, NUM_COMMANDS)."""
        return np.column_stack([reward(signals) for reward in self._rewards])

    def compute_embeddings(self, signals: Signals) -> np.ndarray:
        scaled_rewards = (self._compute_rewards(signals) - self._offsets) * self._scales
        return np.clip(scaled_rewards, -MAX_SCALED_REWARD, MAX_SCALED_REWARD)

    def get_training_latents(self) -> np.ndarray:
        return self._latents

    def create_critic_loss(self) -> CriticLoss:
        return ProjectedValueLoss(self._critic_output_dim)

    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        batch_size = len(contexts)
        command_indices = np.where(
            rng.random(batch_size) < RELABEL_PROBABILITY,
            rng.integers(NUM_COMMANDS, size=batch_size),
            replay_buffer.latent_indices[windows.start_indices],
        )
        rewards = replay_buffer.embeddings[windows.next_indices, command_indices[:, None]]
        return self._latents[command_indices], rewards[..., None].astype(np.float32)
