"""Reward-free exploration by random network distillation (Burda et al., 2019), as ExORL collects data.

    r(s) = |predictor(s) - target(s)|^2

The target network is random and fixed. The agent maximizes r while the predictor minimizes it, and the
dataset is every episode that the agent ran.

It has no settings. Departure from the paper: the learner is TD3, and rewards are normalized in each batch.
"""

import math

import numpy as np
import torch

from surefoot.common.episodes import Episodes
from surefoot.common.settings import AgentSettings, PretrainSettings
from surefoot.nn import Learner, create_ensemble_mlp, descend, limit_training_threads
from surefoot.training.off_policy.dynamics_sampler import create_constant_sampler
from surefoot.training.off_policy.objective import Objective
from surefoot.training.off_policy.replay_buffer import Experience, NStepWindows, ReplayBuffer
from surefoot.training.off_policy.single_task import SingleTaskTrainer
from surefoot.worlds.base import World

LAYER_SIZES = (128, 128, 64)
LEARNING_RATE = 1e-3
BATCH_SIZE = 256
CLIP_LIMIT = 5.0  # standard deviations, of an observation and of a reward
AGENT_SETTINGS = AgentSettings(actor=(256, 256), critic=(256, 256), horizon=50.0)
TRANSITIONS_PER_UPDATE = 40
MIN_ITERATIONS = 50  # unless `min_transitions` is fewer than that many episodes
MAX_NUM_ENVS = 8


class RndObjective(Objective):
    """Rewards the predictor's error, and trains the predictor on the windows that it labels."""

    def __init__(self, world: World, generator: torch.Generator) -> None:
        super().__init__(world, latent_dim=0, embedding_dim=0, window_steps=AGENT_SETTINGS.steps)
        self._obs_dim = len(world.observation)
        self.random_network = create_ensemble_mlp([self._obs_dim, *LAYER_SIZES], generator)
        self.random_network.requires_grad_(False)
        self.predictor = Learner([self._obs_dim, *LAYER_SIZES], generator)

    def compute_mean_reward(self, experience: Experience) -> float:
        return 0.0

    def compute_prediction_errors(self, critic_obs: np.ndarray) -> torch.Tensor:
        """Return the predictor's mean squared error (batch_size,) at raw critic observations."""
        obs = self.normalizer(critic_obs)[:, : self._obs_dim].clamp(-CLIP_LIMIT, CLIP_LIMIT)
        return (self.predictor(obs) - self.random_network(obs))[0].square().mean(dim=1)

    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        critic_obs = replay_buffer.critic_observations
        with torch.no_grad():
            errors = self.compute_prediction_errors(critic_obs[windows.next_indices.ravel()])
        num_batches = math.ceil(len(windows.start_indices) / BATCH_SIZE)
        for indices in np.array_split(windows.start_indices, num_batches):
            loss = self.compute_prediction_errors(critic_obs[indices]).mean()
            descend([self.predictor], loss, LEARNING_RATE)
        rewards = ((errors - errors.mean()) / (errors.std() + 1e-12)).clamp(max=CLIP_LIMIT)
        return np.zeros((len(contexts), 0), np.float32), rewards.view(*windows.next_indices.shape, 1).numpy()


class RndTrainer(SingleTaskTrainer):
    """Explores with `num_envs` episodes in each iteration, and keeps them all in `collected_episodes`."""

    evaluation_start_fraction = 1.0  # as in ExORL

    def __init__(self, world: World, num_envs: int, seed: int) -> None:
        settings = PretrainSettings(
            agent=AGENT_SETTINGS,
            episodes=num_envs,
            episode_steps=world.episode_steps,
            updates=1 + num_envs * world.episode_steps // TRANSITIONS_PER_UPDATE,
        )
        objective = RndObjective(world, torch.Generator().manual_seed(seed))
        super().__init__(world, objective, create_constant_sampler(world), settings, seed)
        self.collected_episodes: list[Episodes] = []
        rng = np.random.default_rng(seed)
        self._add_random_rollouts(world, world.sample_initial_states(rng, num_envs), world.episode_steps, rng)
        self.fit_normalizer()

    def _add_experience(self, experience: Experience) -> None:
        self.collected_episodes.append(experience.episodes)
        super()._add_experience(experience)


def collect_rnd_episodes(world: World, min_transitions: int, seed: int) -> Episodes:
    """Return at least `min_transitions` transitions, in complete episodes of `world.episode_steps`."""
    num_envs = int(np.clip(min_transitions // (MIN_ITERATIONS * world.episode_steps), 1, MAX_NUM_ENVS))
    trainer = RndTrainer(world, num_envs, seed)
    with limit_training_threads():
        while trainer.num_transitions < min_transitions:
            trainer.run_iteration()
    return Episodes.concatenate(trainer.collected_episodes)
