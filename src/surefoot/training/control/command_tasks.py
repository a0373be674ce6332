"""The tasks of on-policy training on one reward: that reward, at random run-time commands."""

import copy

import numpy as np

from surefoot.common.signals import Signals
from surefoot.policies.foundation.model import Model
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.training.control.recipes import get_recipe
from surefoot.training.control.task_rewards import LatentRewards
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.tasks import Reward

NUM_COMMANDS = 512  # sampled once; their latents and reward bounds are cached
NUM_BOUND_COMMANDS = 16


class CommandTaskSource:
    """One task at random commands. Its reward is mixed with that of its prompt's latent.

    `reward` has `reward_weight`, and the latent's reward, which also holds the posture, has the rest.
    The actor reads the setpoints of `policy`, which is `prompt` or an adaptation of it.
    The source starts with one environment; `create_batch` gives more.
    """

    def __init__(
        self,
        model: Model,
        prompt: LatentPolicy,
        policy: LatentPolicy,
        reward: Reward,
        reward_weight: float,
        rng: np.random.Generator,
    ) -> None:
        assert model.stages
        stage = model.stages.latent
        self._reward = reward
        self._reward_weight = reward_weight
        self._signal_names = [*model.world.ranges]
        weights = get_recipe(require_simulator(model.world, "fine-tuning")).get_reward_weights()
        self._latent_rewards = LatentRewards(model.world, stage, weights.signals)
        self._commands = reward.commands.sample_operator_commands(rng, NUM_COMMANDS)
        shape = (NUM_COMMANDS, stage.output_dim)
        prompt_setpoints = np.broadcast_to(prompt.compute_setpoints(self._commands), shape)
        self._policy_setpoints = np.broadcast_to(policy.compute_setpoints(self._commands), shape)
        self._tables = self._latent_rewards.compute_reward_tables(
            self._latent_rewards.infer_latents(prompt_setpoints)
        )
        signals = model.with_reward_signals(reward).embedded_sample.signals
        rewards = [reward.fix_commands(command)(signals) for command in self._commands[:NUM_BOUND_COMMANDS]]
        self._min_reward = np.min(rewards)
        self._reward_range = np.ptp(rewards)
        self._select_tasks(np.zeros(1, dtype=int))

    def create_batch(self, num_envs: int) -> "CommandTaskSource":
        """Return a source for another batch of environments, which shares the cached rewards."""
        source = copy.copy(self)
        source._select_tasks(np.zeros(num_envs, dtype=int))
        return source

    def _select_tasks(self, indices: np.ndarray) -> None:
        self._indices = indices
        self.setpoints = self._policy_setpoints[indices]
        self.commands = self._commands[indices]

    def resample_tasks(self, mask: np.ndarray, rng: np.random.Generator) -> None:
        self._indices[mask] = rng.integers(NUM_COMMANDS, size=np.count_nonzero(mask))
        self._select_tasks(self._indices)

    def compute_rewards(self, signals: Signals) -> np.ndarray:
        commands = self._reward.commands.split_by_name(self.commands)
        rewards = (self._reward(signals.with_commands(commands)) - self._min_reward) / self._reward_range
        latent_rewards = self._latent_rewards.compute_rewards(
            self._tables[self._indices], signals.stack(self._signal_names)
        )
        return self._reward_weight * rewards.clip(0, 2) + (1 - self._reward_weight) * latent_rewards


def reads_only_task_signals(reward: Reward, world: World, sample: Signals) -> bool:
    """Return whether, on `sample`, `reward` depends only on the signals that have setpoints."""
    values = np.roll(sample.values, 1, axis=0)
    task_columns = [sample.columns[name] for name in world.ranges]
    values[:, task_columns] = sample.values[:, task_columns]
    fixed_reward = reward.fix_commands(np.array([*reward.commands.center.values()]))
    return np.allclose(fixed_reward(sample), fixed_reward(Signals(sample.columns, values)))
