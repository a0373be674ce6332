"""PPO (Schulman et al., 2017) for discrete actions, from state or from pixels.

    loss = -min(ratio * A, clip(ratio, 0.8, 1.2) * A) - entropy * H + (V - return)^2 / 2

A is the generalized advantage estimate (GAE).

Settings: `rate`, `horizon`, `entropy`, `reuse` (epochs) and `episodes` of `TrainSettings`.

Departures from the paper:
- An iteration collects complete episodes, so that a checkpoint needs no simulator state.
- The critic reads the world's state observation wherever there is one, even if the policy reads pixels.
"""

import math

import numpy as np
import torch
from torch import Tensor

from surefoot.common.settings import TrainSettings
from surefoot.nn import RunningNormalizer, SavedMembers, create_orthogonal_mlp
from surefoot.training.on_policy.collection import ActionSelector, RolloutBatch, sample_categorical
from surefoot.training.on_policy.network import HIDDEN_SIZE
from surefoot.training.on_policy.trainer import OnPolicyTrainer
from surefoot.worlds.base import World
from surefoot.worlds.tasks import Reward

BATCH_SIZE = 256
INFERENCE_BATCH_SIZE = 1024
CLIP_RANGE = 0.2
GAE_LAMBDA = 0.95


def compute_gae(
    rewards: np.ndarray, values: np.ndarray, lengths: np.ndarray, terminated: np.ndarray, discount: float
) -> np.ndarray:
    """Return the advantages (num_steps,), in the order of `values`.

    Args:
        rewards: The rewards (max_steps, num_envs).
        values: The value (num_steps,) before each step, concatenated episode by episode.
        lengths: The number of steps (num_envs,) in each episode.
        terminated: Whether each episode ended in a terminal state. One that reached a time limit
            bootstraps from the value of its last step.
        discount: The discount factor.
    """
    is_step = np.arange(len(rewards))[:, None] < lengths
    env_indices = np.arange(len(lengths))
    padded_values = np.zeros((len(rewards) + 1, len(env_indices)))
    padded_values[:-1].T[is_step.T] = values
    padded_values[lengths, env_indices] = np.where(terminated, 0, padded_values[lengths - 1, env_indices])
    advantages = (rewards + discount * padded_values[1:] - padded_values[:-1]) * is_step
    for step in reversed(range(lengths.max() - 1)):
        advantages[step] += discount * GAE_LAMBDA * advantages[step + 1]
    return advantages.T[is_step.T]


def compute_clipped_surrogate(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor) -> Tensor:
    """Return the objective that PPO maximizes, from tensors of shape (batch_size,)."""
    ratios = (log_probs - old_log_probs).exp()
    return torch.min(ratios * advantages, ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages).mean()


class PpoTrainer(OnPolicyTrainer):
    """Trains the policy network and a separate value network to maximize `reward`."""

    def __init__(
        self, world: World, uses_pixels: bool, settings: TrainSettings, seed: int, reward: Reward
    ) -> None:
        super().__init__(world, uses_pixels, settings, seed)
        self._reward = reward
        self.return_normalizer = RunningNormalizer(1)
        critic_input_dim = len(world.observation) or self.network.stacked_dim
        self.critic = create_orthogonal_mlp([critic_input_dim, HIDDEN_SIZE, HIDDEN_SIZE, 1])
        self.optimizer = self._create_optimizer()

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {"returns": self.return_normalizer, "critic": self.critic}

    def _create_action_selector(self, rng: np.random.Generator) -> ActionSelector:
        return lambda request: sample_categorical(request.compute_logits(), rng)

    def _run_updates(
        self, batch: RolloutBatch, learning_rate: float, rng: np.random.Generator
    ) -> dict[str, float]:
        rewards = batch.rollout.compute_rewards(self._reward)
        old_log_probs, advantages, value_targets = self._compute_targets(batch, rewards)
        num_epochs = math.ceil(self.settings.reuse)
        order = np.concatenate([rng.permutation(len(batch)) for _ in range(num_epochs)])
        for steps in np.array_split(order, max(1, len(order) // BATCH_SIZE)):
            log_probs, values = self._evaluate_steps(batch, steps)
            action_log_probs = log_probs.gather(1, batch.actions[steps, None])[:, 0]
            surrogate = compute_clipped_surrogate(action_log_probs, old_log_probs[steps], advantages[steps])
            entropy = -(log_probs.exp() * log_probs).sum(1).mean()
            value_loss = (values - value_targets[steps]).square().mean()
            update_index = self.num_updates
            self._take_gradient_step(
                value_loss / 2 - surrogate - self.settings.entropy * entropy, learning_rate
            )
            self.network.update_anchors(update_index)
        self.network.state_normalizer.update(batch.state_obs)
        return {
            "return": float(rewards.sum(axis=0).mean()),
            "entropy": entropy.item(),
            "value_error": value_loss.item(),
        }

    def _evaluate_steps(self, batch: RolloutBatch, steps: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the log probabilities (len(steps), num_actions), and the normalized values (len(steps),)."""
        network = self.network
        stacked_latents = network.encode_stacks(*batch.get_unique_frames(steps))
        critic_inputs = (
            network.state_normalizer(batch.state_obs[steps]) if self.world.observation else stacked_latents
        )
        values = self.critic(critic_inputs)[:, 0]
        return network.controller(stacked_latents).log_softmax(1), values

    @torch.no_grad()
    def _compute_targets(self, batch: RolloutBatch, rewards: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Return each step's action log probability, normalized advantage and normalized return."""
        steps = np.arange(len(batch))
        chunks = np.array_split(steps, 1 + len(batch) // INFERENCE_BATCH_SIZE)
        outputs = [self._evaluate_steps(batch, chunk) for chunk in chunks]
        log_probs, normalized_values = map(torch.cat, zip(*outputs, strict=True))
        values = normalized_values * self.return_normalizer.scale + self.return_normalizer.mean

        discount = 1 - 1 / (self.settings.horizon or 1)
        gae = compute_gae(rewards, values.numpy(), batch.rollout.lengths, batch.rollout.terminated, discount)
        advantages = torch.from_numpy(gae).float()
        returns = (values + advantages)[:, None]
        self.return_normalizer.update(returns)
        normalized_advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-6)
        return log_probs[steps, batch.actions], normalized_advantages, self.return_normalizer(returns)[:, 0]
