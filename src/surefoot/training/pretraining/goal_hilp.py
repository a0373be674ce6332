"""Goal-conditioned HILP (Park, Kreiman and Levine, 2024): the reward is progress along a direction z.

    r(s, z, s') = <phi(s') - phi(s), z> / |z|

A goal is reached by pointing z at it at every step; see `GoalPlanner`.

Settings: `GoalSettings`, and `hidden`, `updates` and `fits` of `HilpSettings`.

Departures from the paper:
- phi reads only the signals that the world gives ranges for, so a goal need not specify the whole state.
- Time is counted in strides of several steps.
- Training latents point at states, as they do when deployed: a later state of the episode, or a random one.
- A robot is penalized for tilting, since the fastest gait eventually overturns it.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes
from torch import Tensor, nn

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.settings import PretrainSettings
from surefoot.common.signals import Signals
from surefoot.nn import SavedMembers
from surefoot.policies.foundation import task_prior
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.policies.foundation.task_inference import GoalInference
from surefoot.policies.foundation.transitions import Transitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.off_policy.replay_buffer import NO_LATENT, Experience, NStepWindows, ReplayBuffer
from surefoot.training.pretraining.hilp import HilpRepresentation
from surefoot.training.pretraining.method import Method, PretrainingObjective
from surefoot.worlds.base import World

STRIDE = 6  # steps
EXPECTILE = 0.93
HORIZON = 60.0  # strides
# The cost of a step with the robot on its side. At twice a step's progress, a weak robot stands still.
TILT_PENALTY = 1.0


class GoalHilpObjective(PretrainingObjective):
    """Rewards the displacement of the features along a latent."""

    task_inference = GoalInference()

    def __init__(
        self, world: World, settings: PretrainSettings, seed: int, generator: torch.Generator
    ) -> None:
        feature_dim = settings.goal.dimensions
        super().__init__(world, feature_dim, embedding_dim=feature_dim, window_steps=settings.agent.steps)
        if world.is_discrete:
            raise SurefootError(
                f"goal-hilp needs continuous actions, and those of {world.name} are discrete; "
                f"use {format_argument('method', 'goal-fb')}"
            )
        if unobserved := [name for name in world.ranges if name not in world.observation]:
            raise SurefootError(
                f"to reach goals, the policy must observe {format_names(unobserved)}; "
                "add that to the robot file's observation"
            )
        self._settings = settings
        self._goal_columns = [world.critic_observation.index(name) for name in world.ranges]
        feature_settings = replace(
            settings.features, dimensions=feature_dim, readout=0.0, expectile=EXPECTILE, horizon=HORIZON
        )
        self.representation = HilpRepresentation(len(self._goal_columns), feature_settings, generator, STRIDE)
        self.training_latents = nn.Buffer(torch.zeros(settings.skills, feature_dim))
        # The mean of the raw features, followed by the matrix that rotates and scales them.
        self.feature_transform = nn.Buffer(torch.zeros(1 + feature_dim, feature_dim))

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {
            "representation": self.representation,
            "latents": self.training_latents,
            "scaling": self.feature_transform,
        }

    def get_training_latents(self) -> np.ndarray:
        return self.training_latents.numpy()

    def compute_embeddings(self, signals: Signals) -> np.ndarray:
        return self.export_encoder()(signals.stack(self.world.critic_observation))

    def compute_mean_reward(self, experience: Experience) -> float:
        indices = experience.episodes.transition_indices
        displacements = np.diff(experience.embeddings, axis=0)[indices]
        latents = self.get_training_latents()[experience.latent_indices][indices]
        return float(np.vecdot(displacements, latents).mean() / self.latent_dim**0.5)

    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        indices = windows.start_indices
        uniform = rng.random(len(indices))
        future_indices = replay_buffer.sample_future_indices(rng, indices, self._settings.goal.lookahead)
        random_indices = rng.integers(len(replay_buffer), size=len(indices))
        goal_indices = np.where(uniform < self._settings.goal.hindsight, future_indices, random_indices)
        goal_embeddings = replay_buffer.embeddings[goal_indices].astype(np.float32)
        window_indices = np.column_stack([indices, windows.next_indices])
        embeddings = replay_buffer.embeddings[window_indices].astype(np.float32)

        latents = project_to_sphere(goal_embeddings - embeddings[:, 0])
        latent_indices = replay_buffer.latent_indices[indices]
        keeps_latent = (uniform > self._settings.relabel) & (latent_indices != NO_LATENT)
        latents[keeps_latent] = self.get_training_latents()[latent_indices[keeps_latent]]

        rewards = np.vecdot(np.diff(embeddings, axis=1), latents[:, None] / self.latent_dim**0.5)
        if "upright" in self.world.critic_observation:
            column = self.world.critic_observation.index("upright")
            rewards -= TILT_PENALTY * (1 - replay_buffer.critic_observations[windows.next_indices, column])
        return latents, rewards[..., None]

    def export_encoder(self) -> NumpyMLP:
        transform = self.feature_transform.numpy()
        return self._export_raw_encoder().with_output_transform(transform[0], transform[1:])

    def fit_features(
        self, replay_buffer: ReplayBuffer, rng: np.random.Generator
    ) -> tuple[Transitions, dict[str, float]]:
        """Train the features, align them with the previous ones, and scale them to an RMS step of 1."""
        indices = replay_buffer.sample_indices(rng, self._settings.sample)
        critic_obs = replay_buffer.critic_observations[indices]
        next_critic_obs = replay_buffer.critic_observations[replay_buffer.get_future_indices(indices, 1)]
        previous_features = self.export_encoder()(critic_obs)
        unused_targets = torch.zeros(len(critic_obs), 1)
        metrics = self.representation.fit(
            replay_buffer, self._normalize_inputs, critic_obs, unused_targets, rng
        )

        raw_encoder = self._export_raw_encoder()
        features = raw_encoder(critic_obs)
        mean = features.mean(axis=0)
        rotation, _ = orthogonal_procrustes(features - mean, previous_features)
        rms_step = np.sqrt(np.square(raw_encoder(next_critic_obs) - features).sum(axis=1).mean()) + 1e-6
        self.feature_transform.copy_(torch.from_numpy(np.vstack([mean, rotation / rms_step])))
        replay_buffer.recompute_embeddings(self.export_encoder())
        directions = np.random.default_rng(0).normal(size=self.training_latents.shape)
        self.training_latents.copy_(torch.from_numpy(project_to_sphere(directions)))
        return replay_buffer.get_transitions(indices), metrics

    def _normalize_inputs(self, critic_obs: np.ndarray) -> Tensor:
        return torch.from_numpy(task_prior.normalize_signals(self.world, critic_obs[:, self._goal_columns]))

    def _export_raw_encoder(self) -> NumpyMLP:
        """Return the network from whole raw critic observations to features before their transform."""
        low, high = np.array([*self.world.ranges.values()], dtype=np.float32).T
        encoder = to_numpy_mlp(self.representation.encoder.network)
        encoder = encoder.with_input_normalization((high + low) / 2, (high - low) / 2)
        (weight, bias), *other_layers = encoder.layers
        selection = np.eye(len(self.world.critic_observation), dtype=np.float32)[:, self._goal_columns]
        return NumpyMLP(((selection @ weight, bias), *other_layers))


GOAL_HILP = Method(GoalHilpObjective, context="known", online=True)
