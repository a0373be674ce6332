"""The objective of the methods that learn features separately from the agent: HILP, Laplacian, a plugin.

The encoder is refitted as the policy reaches new states. Whitening is unique only up to a rotation, so each
new set of features is aligned with the previous one by orthogonal Procrustes. A task then keeps nearly the
same latent, and the agent's networks stay valid.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes
from torch import Tensor, nn

from surefoot.common.settings import HilpSettings, PretrainSettings
from surefoot.common.signals import Signals
from surefoot.nn import Learner, SavedMembers
from surefoot.policies.foundation import task_prior
from surefoot.policies.foundation.reward_regression import (
    compute_reward_features,
    project_to_sphere,
    regress_latents,
)
from surefoot.policies.foundation.task_inference import TASK_INFERENCE_BY_KEY
from surefoot.policies.foundation.transitions import Transitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.off_policy.critic_losses import TemporalDifferenceLoss
from surefoot.training.off_policy.replay_buffer import NO_LATENT, Experience, NStepWindows, ReplayBuffer
from surefoot.training.pretraining.method import PretrainingObjective
from surefoot.worlds.base import World

NUM_FIT_SAMPLES = 49_152
MAX_SPEEDUP = 1.7  # of an augmented transition
PLAIN_REVERSAL_PROBABILITY = 0.6  # that an augmented transition is reversed with no speedup
TASK_BATCH_SIZE = 512
NUM_PCA_SAMPLES = 8192
NUM_HINDSIGHT_CANDIDATES = 6
HINDSIGHT_STEPS = 12


class Representation(Protocol):
    """A torch module that learns features. Its constructor takes (input_dim, settings, generator)."""

    encoder: Learner  # from normalized critic observations to features

    def fit(
        self,
        replay_buffer: ReplayBuffer,
        normalize: Callable[[np.ndarray], Tensor],
        examples: np.ndarray,
        targets: Tensor,
        rng: np.random.Generator,
        /,
    ) -> dict[str, float]:
        """Train `encoder`, and return the metrics.

        Args:
            replay_buffer: All the data so far.
            normalize: Maps raw critic observations to the encoder's inputs.
            examples: Raw critic observations (num_examples, critic_obs_dim).
            targets: The principal components (num_examples, feature_dim) of the task prior's rewards at
                `examples`.
            rng: The source of random numbers.
        """


def compute_encoder_learning_rate(initial_rate: float, update_index: int, num_updates: int) -> float:
    """Return a rate that is constant for the first half of a fit, and then decays linearly to zero."""
    return initial_rate * min(1.0, 2 * (1 - update_index / num_updates))


def augment_velocities(
    transitions: Transitions, world: World, fraction: float, rng: np.random.Generator
) -> Transitions:
    """Return `transitions` with a `fraction` of them reversed in time, sped up, or both.

    Task inference is valid only where the features were fitted. A robot that has learned to run forwards
    otherwise has no upright states that move backwards, and so no latent for them.
    """
    layout = world.state_layout
    if "qvel" not in layout:
        return transitions
    shape = (len(transitions.next_states), 1)
    signed_speedups = rng.choice([-1, 1], shape) * rng.uniform(1, MAX_SPEEDUP, shape)
    is_augmented = rng.random(shape) < fraction
    is_plain_reversal = rng.random(shape) < PLAIN_REVERSAL_PROBABILITY
    factors = np.where(is_augmented, np.where(is_plain_reversal, -1, signed_speedups), 1)
    is_velocity = np.repeat([name == "qvel" for name in layout], [*layout.values()])

    def scale_velocities(states: np.ndarray) -> np.ndarray:
        return np.where(is_velocity, factors * states, states).astype(np.float32)

    states = scale_velocities(transitions.states)
    next_states = scale_velocities(transitions.next_states)
    is_reversed = factors < 0
    return Transitions(
        np.where(is_reversed, next_states, states),
        transitions.actions,
        np.where(is_reversed, states, next_states),
    )


class FeatureObjective(PretrainingObjective):
    """Rewards the product of a latent with whitened features, for a fixed set of training tasks.

    With `successor_features`, the critics predict every feature and not only that product.
    """

    def __init__(
        self,
        create_representation: Callable[[int, HilpSettings, torch.Generator], Representation],
        world: World,
        settings: PretrainSettings,
        seed: int,
        generator: torch.Generator,
        successor_features: bool = False,
    ) -> None:
        feature_dim = settings.features.dimensions
        super().__init__(world, feature_dim, embedding_dim=feature_dim, window_steps=settings.agent.steps)
        self._settings = settings
        self._seed = seed
        self._successor_features = successor_features
        self._input_mask = world.is_state_derived(world.critic_observation)
        self.task_inference = TASK_INFERENCE_BY_KEY[settings.features.reward_features]
        self.representation = create_representation(
            len(world.critic_observation), settings.features, generator
        )
        self.training_latents = nn.Buffer(torch.zeros(settings.skills, feature_dim))
        self.feature_mean = nn.Buffer(torch.zeros(feature_dim))
        self.whitening = nn.Buffer(torch.zeros(feature_dim, feature_dim))

    def get_saved_members(self) -> SavedMembers:
        assert isinstance(self.representation, nn.Module)
        return super().get_saved_members() | {
            "representation": self.representation,
            "latents": self.training_latents,
            "centre": self.feature_mean,
            "whitening": self.whitening,
        }

    @property
    def _is_fitted(self) -> bool:
        return bool(self.whitening.any())

    def create_critic_loss(self) -> TemporalDifferenceLoss:
        return TemporalDifferenceLoss(self.latent_dim if self._successor_features else 1)

    def get_training_latents(self) -> np.ndarray:
        return self.training_latents.numpy()

    def compute_embeddings(self, signals: Signals) -> np.ndarray | float:
        return self.export_encoder()(signals.stack(self.world.critic_observation)) if self._is_fitted else 0.0

    def compute_mean_reward(self, experience: Experience) -> float:
        latents = self.get_training_latents()[experience.latent_indices]
        return float(np.vecdot(experience.embeddings, latents).mean() / self.latent_dim**0.5)

    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        latent_indices = self._relabel_latents(replay_buffer, windows.start_indices, rng)
        latents = self.get_training_latents()[latent_indices]
        indices = np.column_stack([windows.start_indices, windows.next_indices])
        # PyTorch converts float16 faster than NumPy does.
        embeddings = torch.from_numpy(replay_buffer.embeddings[indices]).float().numpy()
        features = self._compute_reward_features(embeddings[:, :-1], embeddings[:, 1:])
        if self._successor_features:
            return latents, features
        return latents, np.vecdot(features, latents[:, None])[..., None] / np.float32(self.latent_dim**0.5)

    def export_encoder(self) -> NumpyMLP:
        return self._export_raw_encoder().with_output_transform(
            self.feature_mean.numpy(), self.whitening.numpy()
        )

    def fit_features(
        self, replay_buffer: ReplayBuffer, rng: np.random.Generator
    ) -> tuple[Transitions, dict[str, float]]:
        """Train the encoder, then recompute the whitening, the training latents and the embeddings."""
        world = self.world
        sample_size = self._settings.sample
        previous_encoder = self.export_encoder()
        transitions = replay_buffer.get_transitions(replay_buffer.sample_indices(rng, NUM_FIT_SAMPLES))
        transitions = augment_velocities(transitions, world, self._settings.imagined, rng)
        next_signals = world.compute_signals(transitions.next_states, transitions.actions)
        examples = next_signals.stack(world.critic_observation)
        targets = self._compute_readout_targets(examples)
        metrics = self.representation.fit(replay_buffer, self._normalize_inputs, examples, targets, rng)

        sample = Transitions(
            transitions.states[:sample_size].copy(),
            transitions.actions[:sample_size].copy(),
            transitions.next_states[:sample_size].copy(),
        )
        critic_obs = world.compute_signals(sample.states, sample.actions).stack(world.critic_observation)
        next_critic_obs = examples[:sample_size]
        features = self._fit_whitening(critic_obs, next_critic_obs, previous_encoder)
        self.training_latents.copy_(
            torch.from_numpy(self._compute_training_latents(features, next_critic_obs))
        )
        replay_buffer.recompute_embeddings(self.export_encoder())
        return sample, metrics

    def _relabel_latents(
        self, replay_buffer: ReplayBuffer, indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the index of a training latent for each row. `settings.relabel` of them are resampled.

        Half of those are chosen in hindsight, as the candidate that a later state of the episode rewards
        most, so that a rare success trains the tasks that it solves.
        """
        training_latents = self.get_training_latents()
        relabel_probability = self._settings.relabel
        latent_indices = replay_buffer.latent_indices[indices]
        uniform = rng.random(len(indices))
        is_relabeled = (latent_indices == NO_LATENT) | (uniform < relabel_probability)
        latent_indices = np.where(
            is_relabeled, rng.integers(len(training_latents), size=len(indices)), latent_indices
        )

        hindsight_rows = np.flatnonzero(uniform < relabel_probability / 2)
        candidates = rng.integers(len(training_latents), size=(len(hindsight_rows), NUM_HINDSIGHT_CANDIDATES))
        future_indices = replay_buffer.get_future_indices(indices[hindsight_rows], HINDSIGHT_STEPS)
        future_embeddings = replay_buffer.embeddings[future_indices, None].astype(np.float32)
        best_columns = np.vecdot(future_embeddings, training_latents[candidates]).argmax(axis=1)
        latent_indices[hindsight_rows] = candidates[np.arange(len(candidates)), best_columns]
        return latent_indices

    def _compute_reward_features(self, embeddings: np.ndarray, next_embeddings: np.ndarray) -> np.ndarray:
        return compute_reward_features(self._settings.features.reward_features, embeddings, next_embeddings)

    def _export_raw_encoder(self) -> NumpyMLP:
        """Return the network from raw critic observations to features before whitening."""
        encoder = to_numpy_mlp(self.representation.encoder.network, self.normalizer)
        return encoder.with_input_mask(self._input_mask)

    def _normalize_inputs(self, critic_obs: np.ndarray) -> Tensor:
        return self.normalizer(np.where(self._input_mask, critic_obs, 0))

    def _fit_whitening(
        self, critic_obs: np.ndarray, next_critic_obs: np.ndarray, previous_encoder: NumpyMLP
    ) -> np.ndarray:
        """Set the features' mean and whitening from these transitions, and return their whitened features."""
        raw_encoder = self._export_raw_encoder()
        next_embeddings = raw_encoder(next_critic_obs)
        mean = next_embeddings.mean(axis=0)
        embeddings = raw_encoder(critic_obs)
        features = self._compute_reward_features(embeddings - mean, next_embeddings - mean).astype(float)
        variances, axes = np.linalg.eigh(features.T @ features / len(features))
        whitening = axes / np.sqrt(variances.clip(0) + 1e-5 * variances.mean() + 1e-12)
        if self._is_fitted:
            previous_features = self._compute_reward_features(
                previous_encoder(critic_obs), previous_encoder(next_critic_obs)
            )
            rotation, _ = orthogonal_procrustes(features @ whitening, previous_features)
            whitening = whitening @ rotation
        self.feature_mean.copy_(torch.from_numpy(mean))
        self.whitening.copy_(torch.from_numpy(whitening))
        return (features @ whitening).astype(np.float32)

    def _normalize_task_signals(self, critic_obs: np.ndarray) -> np.ndarray:
        """Return the signals that the task prior's rewards read, scaled to their ranges."""
        columns = [self.world.critic_observation.index(name) for name in self.world.ranges]
        return task_prior.normalize_signals(self.world, critic_obs[:, columns])

    def _compute_readout_targets(self, critic_obs: np.ndarray) -> Tensor:
        """Return the principal components of the task prior's rewards, with a total variance of 1."""
        tasks = task_prior.sample_tasks(self.world, np.random.default_rng([self._seed]), TASK_BATCH_SIZE)
        rewards = torch.from_numpy(tasks.compute_rewards(self._normalize_task_signals(critic_obs)))
        rewards -= rewards.mean(dim=1, keepdim=True)
        rewards /= rewards.std(dim=1, keepdim=True) + 0.02
        subsample = rewards[:, :NUM_PCA_SAMPLES]
        variances, axes = torch.linalg.eigh((subsample @ subsample.T).double())
        # Partial whitening keeps some weight on the minor components, which separate similar speeds.
        scales = (variances[-self.latent_dim :].clamp(min=0) + 1e-4 * variances[-1] + 1e-12) ** 0.25
        components = rewards.T @ (axes[:, -self.latent_dim :] / scales).float()
        return components / components.var(dim=0).sum().sqrt().clamp(min=1e-6)

    def _compute_training_latents(self, features: np.ndarray, critic_obs: np.ndarray) -> np.ndarray:
        """Return the training latents. The seed is the same at each fit, so each index keeps its task."""
        settings = self._settings
        rng = np.random.default_rng([self._seed])
        gaussian_latents = rng.normal(size=self.training_latents.shape)
        state_latents = features[rng.integers(len(features), size=settings.skills)]
        latents = np.where(rng.random((settings.skills, 1)) < 0.5, gaussian_latents, state_latents)

        task_signals = self._normalize_task_signals(critic_obs)
        num_prior_tasks = round(settings.prior_share * settings.skills)
        for start in range(0, num_prior_tasks, TASK_BATCH_SIZE):
            num_tasks = min(TASK_BATCH_SIZE, num_prior_tasks - start)
            tasks = task_prior.sample_tasks(self.world, rng, num_tasks)
            task_latents = regress_latents(features, tasks.compute_rewards(task_signals))
            noise_std = 2 * settings.jitter * rng.random((num_tasks, 1))
            noise = noise_std * rng.normal(size=task_latents.shape)
            latents[start : start + num_tasks] = task_latents + noise
        return project_to_sphere(latents)
