"""Off-policy training on a single reward, from scratch or from a pretrained model's weights."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from surefoot.common.settings import AgentSettings, PretrainSettings
from surefoot.common.signals import Signals
from surefoot.nn import limit_training_threads
from surefoot.policies.foundation.model import Model
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.modules.numpy_conversion import load_numpy_mlps
from surefoot.training.off_policy.agents import SingleLatentAgent, get_conditioning_gains
from surefoot.training.off_policy.command_objective import CommandObjective
from surefoot.training.off_policy.dynamics_sampler import DynamicsSampler, create_constant_sampler
from surefoot.training.off_policy.objective import MAX_SCALED_REWARD, Objective
from surefoot.training.off_policy.replay_buffer import NStepWindows, ReplayBuffer
from surefoot.training.off_policy.saved_critics import load_critics
from surefoot.training.off_policy.trainer import OffPolicyTrainer, create_initialization_rng
from surefoot.worlds.base import World
from surefoot.worlds.tasks import Reward

FROM_SCRATCH_SETTINGS = PretrainSettings(
    agent=AgentSettings(actor=(256, 256), critic=(256, 256), slowing=10_000), episodes=16, revisit=0.3
)
FINE_TUNING_SETTINGS = PretrainSettings(
    episodes=16, episode_steps=150, updates=64, capacity=300_000, revisit=0.4
)
FINE_TUNING_AGENT_OVERRIDES = {"batch": 160, "rate": 5e-4, "slowing": 10_000, "noise": 0.3}
FINE_TUNING_EVALUATION_START_FRACTION = 0.3


class SingleTaskObjective(Objective):
    """One reward, with an empty latent. The embedding of a row is `(reward - offset) * scale`."""

    def __init__(self, world: World, reward: Reward, offset: float, scale: float, window_steps: int) -> None:
        super().__init__(world, latent_dim=0, embedding_dim=1, window_steps=window_steps)
        self._reward = reward
        self._offset = offset
        self._scale = scale

    def compute_embeddings(self, signals: Signals) -> np.ndarray:
        scaled_rewards = (self._reward(signals)[:, None] - self._offset) * self._scale
        return np.clip(scaled_rewards, -MAX_SCALED_REWARD, MAX_SCALED_REWARD)

    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        rewards = replay_buffer.embeddings[windows.next_indices].astype(np.float32)
        return np.zeros((len(contexts), 0), np.float32), rewards


class SingleTaskTrainer(OffPolicyTrainer):
    """Trains online on one task. Its objective has a latent only if the task has run-time commands."""

    evaluation_start_fraction = 0.0  # of the episodes, which start from evaluation's initial states
    _commanded_policy: LatentPolicy | None = None  # has the latent and the command map that snapshots share

    def __init__(
        self,
        world: World,
        objective: Objective,
        dynamics_sampler: DynamicsSampler,
        settings: PretrainSettings,
        seed: int,
    ) -> None:
        super().__init__(
            world, objective, dynamics_sampler, settings, seed, torch.Generator().manual_seed(seed)
        )

    @staticmethod
    def from_scratch(
        world: World,
        objective: SingleTaskObjective,
        dynamics_sampler: DynamicsSampler,
        settings: PretrainSettings,
        seed: int,
    ) -> "SingleTaskTrainer":
        """Return a trainer with random weights. The objective's scaled rewards should have a std near 1."""
        trainer = SingleTaskTrainer(world, objective, dynamics_sampler, settings, seed)
        trainer.initialize_training()
        return trainer

    @staticmethod
    def from_pretrained(
        model: Model, policy: LatentPolicy, reward: Reward, dynamics_sampler: DynamicsSampler, seed: int
    ) -> "SingleTaskTrainer":
        """Return a trainer that starts from `policy`, and the model's critics for `reward` in its context.

        If `reward` has commands, the networks keep their latent input, which `policy`'s command map feeds.
        """
        world = model.world
        pretrain_settings = model.training["settings"]
        settings = replace(
            FINE_TUNING_SETTINGS,
            agent=AgentSettings(**pretrain_settings["agent"] | FINE_TUNING_AGENT_OVERRIDES),
            hold=pretrain_settings.get("hold", 1),
        )
        critics, normalizer = load_critics(model)
        objective: Objective
        if reward.commands:
            rng = np.random.default_rng([seed, 0, 3])
            objective = CommandObjective(
                model, policy, reward, critics[0].output_dim, settings.agent.steps, rng
            )
            actor_conditioning = policy.context
            critic_conditioning = policy.context
        else:
            task_latent = model.prompt(reward).latent
            objective = _create_scaled_objective(model, reward, task_latent, settings.agent.steps)
            critics = [_to_scalar_critic(critic, task_latent) for critic in critics]
            gains = get_conditioning_gains(len(task_latent), len(policy.context))
            actor_conditioning = np.append(policy.latent, policy.context)
            critic_conditioning = np.append(task_latent, policy.context) * gains
        objective.normalizer = normalizer
        trainer = SingleTaskTrainer(world, objective, dynamics_sampler, settings, seed)
        trainer.evaluation_start_fraction = FINE_TUNING_EVALUATION_START_FRACTION
        trainer._commanded_policy = policy if reward.commands else None

        # The policy takes raw inputs, so the inverse of their normalization goes before it.
        obs_dim = len(world.observation)
        obs_mean = normalizer.mean.numpy()[:obs_dim]
        obs_scale = normalizer.scale.numpy()[:obs_dim]
        latent_gains = get_conditioning_gains(objective.latent_dim, 0)
        actor = policy.actor.with_fixed_inputs(obs_dim + objective.latent_dim, actor_conditioning)
        actor = actor.with_input_normalization(
            np.append(-obs_mean / obs_scale, np.zeros_like(latent_gains)),
            np.append(1 / obs_scale, latent_gains),
        )
        assert isinstance(trainer.agent, SingleLatentAgent)
        load_numpy_mlps(trainer.agent.policy_learner, [actor])

        conditioning_start = len(world.critic_observation) + objective.latent_dim
        task_critics = [
            critic.with_fixed_inputs(conditioning_start, critic_conditioning) for critic in critics
        ]
        load_numpy_mlps(trainer.agent.critics, task_critics)

        experience, _ = trainer._collect_exploration_episodes(
            trainer.export_actor(), create_initialization_rng(seed)
        )
        trainer._add_experience(experience)
        return trainer

    def initialize_training(self) -> None:
        """Add random episodes and fit the normalizer to them, for training from random weights."""
        self.add_random_episodes(create_initialization_rng(self.seed))
        self.fit_normalizer()

    def get_policy(self, context: np.ndarray | None = None) -> LatentPolicy:
        """Return a snapshot of the policy. It needs a `context` if the dynamics sampler has one."""
        empty = np.zeros(0, dtype=np.float32)
        if self._commanded_policy:
            return replace(self._commanded_policy, actor=self.export_actor(), context=empty)
        return LatentPolicy(self.world, self.export_actor(), empty, empty if context is None else context)

    def train_for_seconds(self, seconds: float) -> Iterator[float]:
        """Train for `seconds`, and yield the fraction of that time that has elapsed after each iteration."""
        start_time = time.perf_counter()
        progress = 0.0
        with limit_training_threads():
            while progress < 1:
                self.run_iteration()
                progress = (time.perf_counter() - start_time) / seconds
                yield progress

    def _sample_initial_states(self, rng: np.random.Generator) -> np.ndarray:
        states = super()._sample_initial_states(rng)
        num_evaluation_states = round(self.evaluation_start_fraction * len(states))
        start_index = len(states) - num_evaluation_states
        states[start_index:] = self.world.sample_initial_states(rng, num_evaluation_states)
        return states


def train_single_task(
    world: World, reward: Reward, sample_rewards: np.ndarray, num_updates: int, seed: int
) -> SingleTaskTrainer:
    """Train from scratch in the dynamics of `world`. `sample_rewards` give the reward's mean and scale."""
    settings = FROM_SCRATCH_SETTINGS
    objective = SingleTaskObjective(
        world, reward, sample_rewards.mean(), 1 / sample_rewards.std(), settings.agent.steps
    )
    trainer = SingleTaskTrainer.from_scratch(world, objective, create_constant_sampler(world), settings, seed)
    with limit_training_threads():
        while trainer.num_updates < num_updates:
            trainer.run_iteration()
    return trainer


def _create_scaled_objective(
    model: Model, reward: Reward, task_latent: np.ndarray, window_steps: int
) -> SingleTaskObjective:
    """Return `reward` in the units of pretraining, so the critics' values are valid from the first update."""
    task_rewards = model.compute_sample_rewards(reward)
    latent_rewards = model.embedded_sample.features @ task_latent / len(task_latent) ** 0.5
    scale = latent_rewards.std() / task_rewards.std()
    offset = task_rewards.mean() - latent_rewards.mean() / scale
    return SingleTaskObjective(model.world, reward, offset, scale, window_steps)


def _to_scalar_critic(critic: NumpyMLP, latent: np.ndarray) -> NumpyMLP:
    """Return `critic` with one output. Successor features are projected onto `latent`."""
    if critic.output_dim == 1:
        return critic
    return critic.with_output_transform(np.zeros_like(latent), latent[:, None] / len(latent) ** 0.5)
