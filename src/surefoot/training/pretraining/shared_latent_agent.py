"""A discrete FB agent that trains each transition on the values of many latents.

FB gives a transition one latent, so its values for 30 layouts and 80 goals need very many updates. Here a
batch also shares `FbSettings.latents` goal latents z_k = B(g_k), and adds their TD errors to the FB loss:

    F(s, a, z_k) . z_k  ->  B(s') . z_k + discount * max_a' F'(s', a', z_k) . z_k

The latent enters only `LATENT_UNITS` units of F's last hidden layer, so the rest of F runs once for all k.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from surefoot.common.settings import AgentSettings
from surefoot.nn import MLP, Learner, SavedMembers
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.off_policy.agents import CRITIC_POLYAK_RATE, OffPolicyAgent
from surefoot.training.off_policy.critic_losses import CriticLoss, TransitionBatch
from surefoot.training.pretraining.backward_features import (
    compute_backward_features,
    compute_self_transition_discounts,
)
from surefoot.worlds.base import World

LATENT_UNITS = 32
VALUE_LOSS_WEIGHT = 1500.0
# An error's weight is (|value| + offset) ^ -exponent, since a distant goal's actions differ little in value.
ERROR_WEIGHT_EXPONENT = 1.5
ERROR_WEIGHT_OFFSET = 0.1  # a goal's reward is 1
BACKWARD_RATE_FACTOR = 0.01  # F's targets change with B, so B learns slowly


class SharedLatentAgent(OffPolicyAgent):
    """Q-learning on F, with `num_shared_latents` latents. The one auxiliary learner of `critic_loss` is B."""

    def __init__(
        self,
        world: World,
        latent_dim: int,
        context_dim: int,
        settings: AgentSettings,
        critic_loss: CriticLoss,
        generator: torch.Generator,
        num_shared_latents: int,
    ) -> None:
        super().__init__(world, latent_dim, context_dim, settings, critic_loss)
        self._latent_dim = latent_dim
        self._num_shared_latents = num_shared_latents
        self._num_latent_units = min(LATENT_UNITS, settings.critic[-1])
        self.critics = Learner(
            [self._obs_dim + context_dim, *settings.critic, self._action_dim * latent_dim], generator
        )
        self.latent_layer = Learner([latent_dim, self._num_latent_units], generator)

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {"latent_layer": self.latent_layer}

    def _update_networks(
        self, updates_actor: bool, rates: Tensor, noise: Tensor, *batch_fields: Tensor
    ) -> tuple[Tensor, Tensor]:
        batch = TransitionBatch(*batch_fields)
        (backward_map,) = self._critic_loss.auxiliary_learners
        learners = (self.critics, self.latent_layer, backward_map)
        with torch.no_grad():
            directions = compute_backward_features(backward_map.target_network, batch.next_critic_obs, 1.0)
            goal_directions = directions[: self._num_shared_latents]
            target_networks = (self.critics.target_network, self.latent_layer.target_network)
            target_forward, target_values = self.predict_forward(
                target_networks, batch.final_critic_obs, batch, goal_directions
            )
            discounts = self.discount * compute_self_transition_discounts(batch) * ~batch.terminated
            targets = goal_directions @ directions.T + discounts * target_values.amax(dim=1)

        networks = (self.critics.network, self.latent_layer.network)
        forward, values = self.predict_forward(networks, batch.critic_obs, batch, goal_directions)
        is_taken = batch.actions > 0
        values = (values * is_taken.T).sum(dim=1)
        weights = (values.detach().abs() + ERROR_WEIGHT_OFFSET) ** -ERROR_WEIGHT_EXPONENT
        value_loss = ((values - targets).square() * weights).sum() / weights.sum()
        predictions = (forward * is_taken[..., None]).sum(dim=1)[None]
        loss = self._critic_loss.compute_loss(predictions, target_forward, batch, self.discount)
        loss = loss + VALUE_LOSS_WEIGHT * self._latent_dim * value_loss

        for learner in learners:
            learner.zero_grad()
        loss.backward()
        for learner, factor in zip(learners, (1, 1, BACKWARD_RATE_FACTOR), strict=True):
            learner.optimizer.step(factor * rates[0])
            learner.update_target_network(CRITIC_POLYAK_RATE)
        return loss.detach(), targets

    def predict_forward(
        self, networks: Sequence[MLP], critic_obs: Tensor, batch: TransitionBatch, goal_directions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return F at each row's latent, and the values of the unit vectors `goal_directions` (K, D).

        `networks` are the critic and the latent layer. The results are (batch_size, num_actions, D), and
        (K, num_actions, batch_size) in units of a goal's reward.
        """
        critic, latent_layer = networks
        latent_dim = self._latent_dim
        latent_gains, context_gains = torch.tensor_split(self.conditioning_gains, [latent_dim])
        hidden = torch.cat([critic_obs[:, : self._obs_dim], batch.contexts * context_gains], dim=1)
        *hidden_modules, _, _ = critic
        output_layer = critic.linear_layers[-1]
        for module in hidden_modules:
            hidden = module(hidden)
        preactivations, shared = hidden[0].float().tensor_split([self._num_latent_units], dim=1)
        shared = shared.relu()
        latents = torch.cat([batch.latents, latent_dim**0.5 * goal_directions])
        row_inputs, goal_inputs = latent_layer(latents * latent_gains)[0].tensor_split([len(critic_obs)])
        forward = output_layer(torch.cat([(preactivations + row_inputs).relu(), shared], dim=1)).float()

        # The output layer is projected onto each goal first, so that no goal needs its D outputs.
        projections = goal_directions * (self._value_scale / latent_dim**0.5)
        weights, biases = (
            (projections @ parameter.view(-1, latent_dim).T).view(len(projections), -1, self._action_dim).mT
            for parameter in (output_layer.weight, output_layer.bias)
        )
        latent_weights, shared_weights = weights.tensor_split([self._num_latent_units], dim=2)
        values = (shared_weights.flatten(0, 1) @ shared.T).unflatten(0, weights.shape[:2]) + biases
        goal_activations = (preactivations.T.contiguous() + goal_inputs[..., None]).relu_()
        values = torch.baddbmm(values, latent_weights.contiguous(), goal_activations)
        return self._value_scale * forward.view(len(critic_obs), self._action_dim, -1), values

    def _export_policy_mlp(self, averaged: bool) -> NumpyMLP:
        """Return F as one ReLU MLP, in which the latent passes unchanged through the earlier layers."""
        critic, latent_layer = (
            to_numpy_mlp(learner.target_network if averaged else learner.network)
            for learner in (self.critics, self.latent_layer)
        )
        *early_layers, (weight, bias), output_layer = critic.layers
        ((latent_weight, latent_bias),) = latent_layer.layers
        padding = (0, len(bias) - self._num_latent_units)
        latent_weight = np.pad(latent_weight, ((0, 0), padding))
        identity = np.eye(self._latent_dim)
        offset = np.full(self._latent_dim, self._latent_dim**0.5)  # keeps the latent positive at each ReLU
        layers = [
            (block_diag(matrix, identity), np.append(vector, 0 * offset)) for matrix, vector in early_layers
        ]
        bias = bias + np.pad(latent_bias, padding) - offset @ latent_weight
        layers += [(np.vstack([weight, latent_weight]), bias), output_layer]
        obs_rows, context_rows, latent_rows = np.split(layers[0][0], [self._obs_dim, -self._latent_dim])
        layers[0] = (np.vstack([obs_rows, latent_rows, context_rows]), layers[0][1] + offset @ latent_rows)
        return NumpyMLP(
            tuple((weight.astype(np.float32), bias.astype(np.float32)) for weight, bias in layers)
        )
