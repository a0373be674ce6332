"""PPO (Schulman et al., 2017) for continuous actions, with a privileged critic.

Departures from the paper:
- The exploration noise follows a schedule, and is not learned.
- A symmetric robot's actor is the mean of a network and its mirror image.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.nn import Learner, SavedMembers, SavedModule, descend, limit_torch_threads
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.control.env import TrainingEnv
from surefoot.training.control.mirror import ActorMirror
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.on_policy.ppo import compute_clipped_surrogate

ROLLOUT_STEPS = 24
NUM_EPOCHS = 4
NUM_MINIBATCHES = 6
UPDATES_PER_ROLLOUT = NUM_EPOCHS * NUM_MINIBATCHES
DISCOUNT = 0.96
GAE_LAMBDA = 0.9
MAX_GRAD_NORM = 1.0
OUTPUT_GAIN = 0.05  # scales the initial weights of the actor's last layer
POLYAK_RATE = 0.2  # for each rollout; the exported actor is this average of recent weights


class LearningRates(NamedTuple):
    """The step sizes of the two optimizers."""

    actor: float
    critic: float


class RolloutTensors(NamedTuple):
    """One rollout, flattened to (num_samples, ...)."""

    actor_inputs: Tensor
    critic_inputs: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


def _compute_log_probs(actions: Tensor, means: Tensor, std: float) -> Tensor:
    """Return the Gaussian log densities (batch_size,), up to a constant."""
    return (actions - means).square().sum(dim=-1) / (-2 * std**2)


def _iterate_minibatches(tensors: Sequence[Tensor], rng: np.random.Generator) -> Iterator[list[Tensor]]:
    """Yield `NUM_EPOCHS` random partitions of the rows of `tensors`, one minibatch at a time."""
    for _ in range(NUM_EPOCHS):
        for indices in torch.from_numpy(rng.permutation(len(tensors[0]))).chunk(NUM_MINIBATCHES):
            yield [tensor.index_select(0, indices) for tensor in tensors]


class PpoLearner(SavedModule):
    """An actor and a critic, with their optimizers. Values are in units of the mean reward per step."""

    def __init__(
        self,
        actor_sizes: Sequence[int],
        critic_sizes: Sequence[int],
        generator: torch.Generator,
        mirror: ActorMirror | None = None,
    ) -> None:
        super().__init__()
        self.actor = Learner(actor_sizes, generator)
        self.critic = Learner(critic_sizes, generator)
        self._mirror = mirror
        with torch.no_grad():
            for parameter in self.actor.network.linear_layers[-1].parameters():
                parameter.mul_(OUTPUT_GAIN)
        self.actor.update_target_network(1.0)

    def get_saved_members(self) -> SavedMembers:
        return {"actor": self.actor, "critic": self.critic}

    def export_actor(self) -> NumpyMLP:
        """Return the averaged actor, with its mirror image included."""
        mlp = to_numpy_mlp(self.actor.target_network)
        return self._mirror.symmetrize_mlp(mlp) if self._mirror else mlp

    def collect_rollout_and_update(
        self,
        env: TrainingEnv,
        std: float,
        rates: LearningRates,
        rng: np.random.Generator,
        fall_penalty: float = 0.0,
    ) -> None:
        """Collect `ROLLOUT_STEPS` steps with action noise `std`, and take `UPDATES_PER_ROLLOUT` updates.

        The value of a fallen robot is `-fall_penalty`.
        """
        with limit_torch_threads(1):  # idle OpenMP threads busy-wait, on the cores that the physics needs
            rollout = self._collect_rollout(env, std, rng, fall_penalty)
        for tensors in _iterate_minibatches(rollout, rng):
            batch = RolloutTensors(*tensors)
            log_probs = _compute_log_probs(batch.actions, self._compute_means(batch.actor_inputs), std)
            surrogate = compute_clipped_surrogate(log_probs, batch.log_probs, batch.advantages)
            value_loss = (self.critic(batch.critic_inputs).flatten() - batch.returns).square().mean()
            for learner in (self.actor, self.critic):
                learner.optimizer.clear_gradients()
            (value_loss - surrogate).backward()
            for learner, learning_rate in zip((self.actor, self.critic), rates, strict=True):
                nn.utils.clip_grad_norm_(learner.optimizer.get_parameters(), MAX_GRAD_NORM)
                learner.optimizer.step(learning_rate)
        self.actor.update_target_network(POLYAK_RATE)

    def regress_actor(
        self, inputs: np.ndarray, actions: np.ndarray, learning_rate: float, rng: np.random.Generator
    ) -> None:
        """Take `UPDATES_PER_ROLLOUT` supervised updates of the actor's mean, towards `actions`."""
        samples = (self._append_mirror_images(inputs), torch.from_numpy(actions))
        for batch_inputs, batch_actions in _iterate_minibatches(samples, rng):
            loss = nn.functional.smooth_l1_loss(self._compute_means(batch_inputs), batch_actions, beta=0.2)
            descend([self.actor], loss, learning_rate, polyak_rate=1.0)

    @torch.no_grad()
    def compute_actions(self, inputs: np.ndarray) -> np.ndarray:
        """Return the mean actions (batch_size, action_dim)."""
        return self._compute_means(self._append_mirror_images(inputs)).numpy()

    def _append_mirror_images(self, inputs: np.ndarray) -> Tensor:
        """Return (batch_size, 1 or 2, input_dim): `inputs`, and their mirror images if there is a mirror."""
        mirror = self._mirror
        images = [inputs @ mirror.input_matrix + mirror.input_offset] if mirror else []
        return torch.from_numpy(np.stack([inputs, *images], axis=1))

    def _compute_means(self, inputs: Tensor) -> Tensor:
        """Return the mean actions (batch_size, action_dim) for the result of `_append_mirror_images`."""
        outputs = self.actor(inputs.flatten(0, 1)).view(*inputs.shape[:2], -1)
        if self._mirror is None:
            return outputs[:, 0]
        return (outputs[:, 0] + outputs[:, 1] @ torch.from_numpy(self._mirror.output_matrix)) / 2

    @torch.no_grad()
    def _collect_rollout(
        self, env: TrainingEnv, std: float, rng: np.random.Generator, fall_penalty: float
    ) -> RolloutTensors:
        env.apply_events(ROLLOUT_STEPS)
        steps = []
        for _ in range(ROLLOUT_STEPS):
            actor_inputs = self._append_mirror_images(env.actor_inputs)
            critic_inputs = torch.from_numpy(env.critic_inputs)
            means = self._compute_means(actor_inputs)
            actions = means + std * torch.from_numpy(rng.standard_normal(means.shape, np.float32))
            rewards, is_terminal = map(torch.from_numpy, env.step(actions.numpy()))
            log_probs = _compute_log_probs(actions, means, std)
            steps.append((actor_inputs, critic_inputs, actions, log_probs, rewards.float(), is_terminal))
        actor_inputs, critic_inputs, actions, log_probs, rewards, is_terminal = map(
            torch.stack, zip(*steps, strict=True)
        )
        all_inputs = torch.cat([critic_inputs.flatten(0, 1), torch.from_numpy(env.critic_inputs)])
        values = self.critic(all_inputs).view(ROLLOUT_STEPS + 1, -1)
        discounts = DISCOUNT * ~is_terminal
        advantages = (1 - DISCOUNT) * rewards + discounts * values[1:] - values[:-1]
        advantages -= fall_penalty * is_terminal
        for step in reversed(range(ROLLOUT_STEPS - 1)):
            advantages[step] += GAE_LAMBDA * discounts[step] * advantages[step + 1]
        returns = advantages + values[:-1]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        tensors = (actor_inputs, critic_inputs, actions, log_probs, advantages, returns)
        return RolloutTensors(*(tensor.flatten(0, 1) for tensor in tensors))
