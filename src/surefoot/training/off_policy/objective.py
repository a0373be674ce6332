"""The interface between an off-policy trainer and the tasks that it trains on."""

from abc import ABC, abstractmethod

import numpy as np

from surefoot.common.signals import Signals
from surefoot.nn import Normalizer, SavedMembers, SavedModule
from surefoot.training.off_policy.agents import AgentFactory, QLearningAgent, Td3Agent
from surefoot.training.off_policy.critic_losses import CriticLoss, TemporalDifferenceLoss
from surefoot.training.off_policy.replay_buffer import Experience, NStepWindows, ReplayBuffer
from surefoot.worlds.base import World

MAX_SCALED_REWARD = 1e3  # of a task's reward in the replay buffer, which stores float16


class Objective(SavedModule, ABC):
    """Assigns a latent and rewards to each window that is sampled from the replay buffer.

    Args:
        world: The world to train in.
        latent_dim: The dimension of a latent.
        embedding_dim: The number of values that the replay buffer stores for the objective in each row.
        window_steps: The n of the n-step returns.
    """

    def __init__(self, world: World, latent_dim: int, embedding_dim: int, window_steps: int) -> None:
        super().__init__()
        self.world = world
        self.latent_dim = latent_dim
        self.embedding_dim = embedding_dim
        self.window_steps = window_steps
        self.normalizer = Normalizer(len(world.critic_observation))

    def get_agent_factory(self) -> AgentFactory:
        """Return the constructor of the agent that trains on this objective."""
        return QLearningAgent if self.world.is_discrete else Td3Agent

    def get_saved_members(self) -> SavedMembers:
        return {"inputs": self.normalizer}

    @abstractmethod
    def label_windows(
        self,
        replay_buffer: ReplayBuffer,
        windows: NStepWindows,
        contexts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return latents (batch_size, latent_dim), and the critic's rewards (batch_size, window_steps, K)."""

    def create_critic_loss(self) -> CriticLoss:
        """Return the loss that trains the critics on the rewards of `label_windows`."""
        return TemporalDifferenceLoss()

    def compute_embeddings(self, signals: Signals) -> np.ndarray | float:
        """Return the values (num_rows, embedding_dim) to store with new rows of the replay buffer."""
        return 0.0

    def get_training_latents(self) -> np.ndarray:
        """Return the latents (num_latents, latent_dim) that online training explores with."""
        return np.zeros((1, self.latent_dim), dtype=np.float32)

    def compute_mean_reward(self, experience: Experience) -> float:
        """Return the mean reward of exploration episodes, each under its own latent."""
        return float(np.mean(experience.embeddings))
