"""Off-policy agents: a policy that is conditioned on a latent and a context, with its critics."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from surefoot.common.settings import AgentSettings
from surefoot.nn import MLP, Learner, Normalizer, SavedMembers, SavedModule, descend
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.cuda_graph import CudaGraphFunction
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.off_policy.critic_losses import CriticLoss, TransitionBatch, compute_value_directions
from surefoot.worlds.base import World

LATENT_INPUT_GAIN = 0.3  # at a gain of 1, the latent's many entries dominate the state in the first layer
NUM_CRITICS = 2
CRITIC_POLYAK_RATE = 0.02
MIN_ACTOR_POLYAK_RATE = 0.002  # the actor's moving average is the policy that is deployed
TARGET_NOISE_STD = 0.1
POLICY_DELAY = 2  # critic updates per actor update
PREACTIVATION_PENALTY = 0.02  # a saturated tanh passes no gradient


def get_conditioning_gains(latent_dim: int, context_dim: int) -> np.ndarray:
    """Return the factors (latent_dim + context_dim,) that scale a latent and a context as network inputs."""
    return np.repeat(np.array([LATENT_INPUT_GAIN, 1], dtype=np.float32), [latent_dim, context_dim])


class OffPolicyAgent(SavedModule, ABC):
    """Base class with the schedule of the updates. K is the number of a critic's outputs.

    `conditioning` (batch_size, latent_dim + context_dim) is the scaled latents and contexts.
    """

    critics: Learner

    def __init__(
        self,
        world: World,
        latent_dim: int,
        context_dim: int,
        settings: AgentSettings,
        critic_loss: CriticLoss,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.discount = 1 - 1 / settings.horizon
        self._critic_loss = critic_loss
        self._obs_dim = len(world.observation)
        self._action_dim = len(world.actions)
        self._value_scale = settings.horizon**0.5  # multiplies a critic's outputs
        gains = get_conditioning_gains(latent_dim, context_dim)
        gains[:latent_dim] *= critic_loss.uses_latent_input
        self.conditioning_gains = nn.Buffer(torch.from_numpy(gains), persistent=False)
        self._update_functions = {
            updates_actor: CudaGraphFunction(functools.partial(self._update_networks, updates_actor))
            for updates_actor in (False, True)
        }

    def get_saved_members(self) -> SavedMembers:
        return {"critics": self.critics}

    def move_to_device(self, device: torch.device) -> None:
        for module in (self, *self._critic_loss.auxiliary_learners):
            module.to(device)

    def update(
        self, batch: TransitionBatch, update_index: int, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Run one gradient update, and return its metrics.

        The learning rate depends on `update_index` and not on the budget, so any run can be extended.
        """
        learning_rate = self.settings.rate / (1 + update_index / self.settings.slowing)
        actor_polyak_rate = max(MIN_ACTOR_POLYAK_RATE, 20 / (update_index + 20))
        rates = torch.tensor([learning_rate, actor_polyak_rate])
        noise = TARGET_NOISE_STD * torch.randn(batch.actions.shape, generator=generator)
        loss, values = self._update_functions[update_index % POLICY_DELAY == 0](rates, noise, *batch)
        return {"agent/critic_loss": loss, "agent/value": values}

    def export_policy(self, normalizer: Normalizer, averaged: bool) -> NumpyMLP:
        """Return the policy network, or its moving average, on raw observations, latents and contexts."""
        gains = self.conditioning_gains.numpy(force=True)
        mean = np.append(normalizer.mean.numpy()[: self._obs_dim], np.zeros_like(gains))
        scale = np.append(normalizer.scale.numpy()[: self._obs_dim], 1 / np.maximum(gains, 1e-30))
        return self._export_policy_mlp(averaged).with_input_normalization(mean, scale)

    @abstractmethod
    def _export_policy_mlp(self, averaged: bool) -> NumpyMLP:
        """Return the policy network, on normalized observations and `conditioning`."""

    @abstractmethod
    def _update_networks(
        self, updates_actor: bool, rates: Tensor, noise: Tensor, *batch_fields: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the critic loss and the target values. `rates` is (learning rate, actor's Polyak rate)."""


# Its arguments are those of `OffPolicyAgent`, and then the generator of the initial weights.
AgentFactory = Callable[[World, int, int, AgentSettings, CriticLoss, torch.Generator], OffPolicyAgent]


class SingleLatentAgent(OffPolicyAgent):
    """Base class whose critic update trains each transition on its own latent."""

    @property
    @abstractmethod
    def policy_learner(self) -> Learner:
        """The network that selects actions."""

    @abstractmethod
    def _predict_values(self, batch: TransitionBatch, conditioning: Tensor) -> Tensor:
        """Return the critics' outputs (ensemble_size, batch_size, K) for the batch's actions."""

    @abstractmethod
    def _predict_target_values(self, batch: TransitionBatch, conditioning: Tensor, noise: Tensor) -> Tensor:
        """Return the target critics' outputs (batch_size, num_candidates, K) at the end of each window."""

    def _update_actor(
        self, batch: TransitionBatch, conditioning: Tensor, value_directions: Tensor, rates: Tensor
    ) -> None:
        """Update the actor, if the agent has one."""

    def _export_policy_mlp(self, averaged: bool) -> NumpyMLP:
        return to_numpy_mlp(self.policy_learner.target_network if averaged else self.policy_learner.network)

    def _update_networks(
        self, updates_actor: bool, rates: Tensor, noise: Tensor, *batch_fields: Tensor
    ) -> tuple[Tensor, Tensor]:
        critic_loss = self._critic_loss
        batch = TransitionBatch(*batch_fields)
        conditioning = torch.cat([batch.latents, batch.contexts], dim=1) * self.conditioning_gains
        directions = compute_value_directions(critic_loss.output_dim, batch.latents)
        with torch.no_grad():
            target_values = self._value_scale * self._predict_target_values(batch, conditioning, noise)
        predictions = self._value_scale * self._predict_values(batch, conditioning)
        loss = critic_loss.compute_loss(predictions, target_values, batch, self.discount)
        descend([self.critics, *critic_loss.auxiliary_learners], loss, rates[0], CRITIC_POLYAK_RATE)
        if updates_actor:
            self._update_actor(batch, conditioning, directions, rates)
        return loss.detach(), target_values[:, 0] * directions * critic_loss.output_dim


class Td3Agent(SingleLatentAgent):
    """TD3 (Fujimoto et al., 2018) for continuous actions.

    Its target is the mean of the two target critics, not their minimum, at the current actor's actions.
    `AgentSettings.cloning` adds a behavior-cloning term, for offline data.
    """

    def __init__(
        self,
        world: World,
        latent_dim: int,
        context_dim: int,
        settings: AgentSettings,
        critic_loss: CriticLoss,
        generator: torch.Generator,
    ) -> None:
        super().__init__(world, latent_dim, context_dim, settings, critic_loss)
        self._action_rate_cost = world.action_rate_cost
        conditioning_dim = latent_dim + context_dim
        self.actor = Learner([self._obs_dim + conditioning_dim, *settings.actor, self._action_dim], generator)
        critic_input_dim = len(world.critic_observation) + conditioning_dim + self._action_dim
        critic_sizes = [critic_input_dim, *settings.critic, critic_loss.output_dim]
        self.critics = Learner(critic_sizes, generator, ensemble_size=NUM_CRITICS, layer_norm=True)

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {"actor": self.actor}

    @property
    def policy_learner(self) -> Learner:
        return self.actor

    def _compute_preactivations(self, critic_obs: Tensor, conditioning: Tensor) -> Tensor:
        """Return the actions before their tanh."""
        return self.actor.network(torch.cat([critic_obs[:, : self._obs_dim], conditioning], dim=1)).squeeze(0)

    def _predict_values(self, batch: TransitionBatch, conditioning: Tensor) -> Tensor:
        return self.critics.network(torch.cat([batch.critic_obs, conditioning, batch.actions], dim=1))

    def _predict_target_values(self, batch: TransitionBatch, conditioning: Tensor, noise: Tensor) -> Tensor:
        critic_obs = batch.final_critic_obs
        actions = (self._compute_preactivations(critic_obs, conditioning).tanh() + noise).clamp(-1, 1)
        target_values = self.critics.target_network(torch.cat([critic_obs, conditioning, actions], dim=1))
        return target_values.mean(0)[:, None]

    def _update_actor(
        self, batch: TransitionBatch, conditioning: Tensor, value_directions: Tensor, rates: Tensor
    ) -> None:
        preactivations = self._compute_preactivations(batch.critic_obs, conditioning)
        actions = preactivations.tanh()
        predictions = self._predict_values(batch._replace(actions=actions), conditioning)
        value = self._value_scale * (predictions * value_directions).sum(dim=-1).mean()
        loss = PREACTIVATION_PENALTY * preactivations.square().mean() - value
        if self.settings.cloning:
            loss = loss + self.settings.cloning * (actions - batch.actions).square().mean()
        if self._action_rate_cost:
            next_actions = self._compute_preactivations(batch.next_critic_obs, conditioning).tanh()
            loss = loss + self._action_rate_cost * (next_actions - actions).square().mean()
        learning_rate, polyak_rate = rates
        descend([self.actor], loss, learning_rate, polyak_rate)


class QLearningAgent(SingleLatentAgent):
    """Q-learning for discrete actions: one critic with K outputs for each action, and a greedy policy."""

    def __init__(
        self,
        world: World,
        latent_dim: int,
        context_dim: int,
        settings: AgentSettings,
        critic_loss: CriticLoss,
        generator: torch.Generator,
    ) -> None:
        super().__init__(world, latent_dim, context_dim, settings, critic_loss)
        input_dim = self._obs_dim + latent_dim + context_dim
        self.critics = Learner(
            [input_dim, *settings.critic, self._action_dim * critic_loss.output_dim], generator
        )

    @property
    def policy_learner(self) -> Learner:
        return self.critics

    def _predict_all_actions(self, network: MLP, critic_obs: Tensor, conditioning: Tensor) -> Tensor:
        """Return the outputs of `network` as (batch_size, num_actions, K)."""
        outputs = network(torch.cat([critic_obs[:, : self._obs_dim], conditioning], dim=1))
        return outputs.view(len(critic_obs), self._action_dim, -1)

    def _predict_values(self, batch: TransitionBatch, conditioning: Tensor) -> Tensor:
        outputs = self._predict_all_actions(self.critics.network, batch.critic_obs, conditioning)
        return (outputs * (batch.actions > 0)[..., None]).sum(dim=1)[None]

    def _predict_target_values(self, batch: TransitionBatch, conditioning: Tensor, noise: Tensor) -> Tensor:
        return self._predict_all_actions(self.critics.target_network, batch.final_critic_obs, conditioning)
