"""Forward-backward representations (Touati and Ollivier, 2021), with or without a dynamics context.

The successor measure of the policy for z is M(s, a, z; s+) = F(s, a, z) . B(s+). Over a batch, with target
networks F' and B', and d_ij = F_i . B(s'_j) - discount * F'(s'_i, pi(s'_i), z_i) . B'(s'_j),

    loss = mean_{i != j} d_ij^2 / 2 - mean_i F_i . B(s'_i) + orthonormality(B)

A task's latent is mean(r B), and B and z have norm sqrt(D). F and the actor read a context; B does not.

Settings: `FbSettings`, and `dimensions` and `hidden` of `HilpSettings` for B.

Departures from the paper:
- The sums over pairs are computed exactly from D x D Gram matrices.
- `focus` adds weight to the TD error along z, the only direction that the policy reads.
- `hindsight` takes goals from a transition's own future, so that behavior cloning imitates reaching them.
- `inputs` can limit B to the signals that have ranges.
- `latents` selects `SharedLatentAgent`, before which B is made orthonormal.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.settings import FbSettings, PretrainSettings
from surefoot.nn import Learner, SavedMembers, descend
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.policies.foundation.task_inference import BackwardInference
from surefoot.policies.foundation.transitions import Transitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.off_policy.agents import AgentFactory
from surefoot.training.off_policy.critic_losses import (
    CriticLoss,
    TransitionBatch,
    compute_bootstrap_values,
    compute_value_directions,
)
from surefoot.training.off_policy.replay_buffer import NStepWindows, ReplayBuffer
from surefoot.training.pretraining.backward_features import InputMask, compute_backward_features
from surefoot.training.pretraining.hindsight import HindsightSampler
from surefoot.training.pretraining.method import Method, PretrainingObjective
from surefoot.training.pretraining.shared_latent_agent import SharedLatentAgent
from surefoot.worlds.base import World

WARMUP_UPDATES = 1000
WARMUP_BATCH_SIZE = 512
WARMUP_LEARNING_RATE = 3e-3


def compute_off_diagonal_mean_square(left: Tensor, right: Tensor) -> Tensor:
    """Return the mean of (left_i . right_j)^2 over i != j, for (..., batch_size, D), in O(batch_size)."""
    total = ((left.mT @ left) * (right.mT @ right)).sum(dim=(-2, -1))
    diagonal_total = (left * right).sum(dim=-1).square().sum(dim=-1)
    batch_size = left.shape[-2]
    return (total - diagonal_total).mean() / (batch_size * (batch_size - 1))


def compute_orthonormality_loss(features: Tensor) -> Tensor:
    """Return |E[B B^T] - I|^2 / 2, up to a constant, for features (batch_size, D)."""
    return compute_off_diagonal_mean_square(features, features) / 2 - features.square().sum(dim=1).mean()


def compute_measure_loss(
    forward: Tensor, backward: Tensor, target_forward: Tensor, target_backward: Tensor
) -> Tensor:
    """Return the TD loss of the successor measure, without the term that has no gradient.

    `forward` is (ensemble_size, batch_size, D), the rest (batch_size, D). `target_forward` is discounted.
    """
    batch_size = len(backward)
    diagonal = (forward * backward).sum(dim=-1)
    cross_total = ((forward.mT @ target_forward) * (backward.mT @ target_backward)).sum(dim=(-2, -1))
    cross_diagonal = diagonal @ (target_forward * target_backward).sum(dim=-1)
    cross_term = (cross_total - cross_diagonal).mean() / (batch_size * (batch_size - 1))
    return compute_off_diagonal_mean_square(forward, backward) / 2 - cross_term - diagonal.mean()


def compute_backward_pair(backward_map: Learner, critic_obs: Tensor, norm: float) -> list[Tensor]:
    """Return B and the target B' of `critic_obs`, each (batch_size, D) with rows of length `norm`."""
    networks = (backward_map.network, backward_map.target_network)
    return [compute_backward_features(network, critic_obs, norm) for network in networks]


@dataclass(frozen=True)
class SuccessorMeasureLoss:
    """The FB loss. The critics are F, and the one auxiliary learner is B."""

    output_dim: int
    auxiliary_learners: Sequence[Learner]
    settings: FbSettings
    uses_latent_input = True

    def compute_loss(
        self, predictions: Tensor, target_values: Tensor, batch: TransitionBatch, discount: float
    ) -> Tensor:
        (backward_map,) = self.auxiliary_learners
        directions = compute_value_directions(self.output_dim, batch.latents)
        backward, target_backward = compute_backward_pair(
            backward_map, batch.next_critic_obs, self.output_dim**0.5
        )
        target_forward = discount * compute_bootstrap_values(
            target_values, directions, batch.terminated, discount
        )
        value_errors = ((predictions - target_backward - target_forward) * directions).sum(dim=-1)
        return (
            compute_measure_loss(predictions, backward, target_forward, target_backward)
            + self.settings.orthonormality * compute_orthonormality_loss(backward)
            + self.settings.focus * value_errors.square().mean() / 2
        )


class FbObjective(PretrainingObjective):
    """Training latents are B of states in the data, with probability `FbSettings.goals`, or else random."""

    task_inference = BackwardInference()
    _hindsight_sampler: HindsightSampler | None = None

    def __init__(
        self, world: World, settings: PretrainSettings, seed: int, generator: torch.Generator
    ) -> None:
        super().__init__(world, settings.features.dimensions, embedding_dim=0, window_steps=1)
        self._settings = settings
        self._num_shared_latents = settings.fb.latents
        self.backward_map = Learner(
            [len(world.critic_observation), *settings.features.hidden, self.latent_dim], generator
        )
        input_names = world.critic_observation if settings.fb.inputs == "all" else [*world.ranges]
        if not input_names:
            argument = format_argument("settings.fb.inputs", flag="--fb.inputs")
            raise SurefootError(f"{world.name} has no signals with ranges; set {argument} to all")
        self._input_mask = np.isin(world.critic_observation, input_names)
        for network in (self.backward_map.network, self.backward_map.target_network):
            network.insert(0, InputMask(self._input_mask))

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {"network": self.backward_map}

    def create_critic_loss(self) -> CriticLoss:
        return SuccessorMeasureLoss(self.latent_dim, [self.backward_map], self._settings.fb)

    def get_agent_factory(self) -> AgentFactory:
        if not self._num_shared_latents:
            return super().get_agent_factory()
        if not (self.world.is_discrete and self._settings.agent.critic):
            raise SurefootError(
                f"{format_argument('settings.fb.latents', flag='--fb.latents')} needs discrete actions and "
                "a critic with a hidden layer; set it to 0"
            )
        return functools.partial(SharedLatentAgent, num_shared_latents=self._num_shared_latents)

    def initialize_features(self, replay_buffer: ReplayBuffer, rng: np.random.Generator) -> None:
        """For shared latents, make B orthonormal, so that a goal's reward has no spurious maximum."""
        if not self._num_shared_latents:
            return
        for learning_rate in np.linspace(WARMUP_LEARNING_RATE, 0, WARMUP_UPDATES, endpoint=False):
            states = replay_buffer.critic_observations[replay_buffer.sample_indices(rng, WARMUP_BATCH_SIZE)]
            features = compute_backward_features(
                self.backward_map.network, self.normalizer(states), self.latent_dim**0.5
            )
            descend([self.backward_map], compute_orthonormality_loss(features), learning_rate, 1.0)

    def export_encoder(self) -> NumpyMLP:
        encoder = to_numpy_mlp(self.backward_map.target_network).with_input_mask(self._input_mask)
        return encoder.with_input_normalization(self.normalizer.mean.numpy(), self.normalizer.scale.numpy())

    def fit_features(
        self, replay_buffer: ReplayBuffer, rng: np.random.Generator
    ) -> tuple[Transitions, dict[str, float]]:
        """Only sample the transitions, since the critic loss trains B."""
        return replay_buffer.get_transitions(replay_buffer.sample_indices(rng, self._settings.sample)), {}

    def sample_random_latents(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a uniformly distributed direction, of any length, for each row of `contexts`."""
        return rng.standard_normal((len(contexts), self.latent_dim), np.float32)

    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        batch_size = len(contexts)
        goal_indices = replay_buffer.sample_indices(rng, batch_size) + 1
        if hindsight := self._settings.fb.hindsight:
            self._hindsight_sampler = self._hindsight_sampler or HindsightSampler(
                replay_buffer, self._settings.agent.horizon
            )
            future_indices = self._hindsight_sampler.sample_goal_indices(rng, windows.start_indices)
            goal_indices = np.where(rng.random(batch_size) < hindsight, future_indices, goal_indices)
        goal_obs = replay_buffer.critic_observations[goal_indices]
        latents = self.backward_map.target_network(self.normalizer(goal_obs))[0].numpy(force=True)
        is_random = rng.random(batch_size) >= self._settings.fb.goals
        latents[is_random] = self.sample_random_latents(contexts[is_random], rng)
        return project_to_sphere(latents), np.zeros((batch_size, 1, 0), dtype=np.float32)


FB = Method(FbObjective)
BELIEF_FB = Method(FbObjective, context="inferred")
# The Belief-FB paper says only that Contextual-FB uses a classifier of layouts. Here F is conditioned on the
# training dynamics, as in Oracle-ID, and at test time on a classifier's probabilities.
CONTEXTUAL_FB = Method(FbObjective, context="known")
