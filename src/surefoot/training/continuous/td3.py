"""TD3 on one task, for a MuJoCo robot without the hardware defaults."""

from dataclasses import replace

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.common.settings import PretrainSettings
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.exploration import CorrelatedRandomPolicy
from surefoot.training.off_policy.dynamics_sampler import create_constant_sampler
from surefoot.training.off_policy.single_task import (
    FROM_SCRATCH_SETTINGS,
    SingleTaskObjective,
    SingleTaskTrainer,
)
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward

DEFAULT_SETTINGS = replace(
    FROM_SCRATCH_SETTINGS, agent=replace(FROM_SCRATCH_SETTINGS.agent, actor=(128, 128), critic=(128, 128))
)
NUM_SCALE_EPISODES = 256
SCALE_EPISODE_STEPS = 8
SCALED_REWARD_RANGE = 3.0


class TaskTd3Trainer(SingleTaskTrainer):
    """Trains on `reward` from random weights, in the dynamics of `world`."""

    def __init__(self, world: Simulator, reward: Reward, settings: PretrainSettings, seed: int) -> None:
        if reward.commands:
            raise SurefootError(
                f"train follows run-time commands only on a hardware robot; for {world.name}, use pretrain"
            )
        world = enable_reward_signals(world, reward)
        rewards = _sample_rewards(world, reward, np.random.default_rng([seed, 0, 3]))
        # A sparse reward may be constant on the sample.
        scale = SCALED_REWARD_RANGE / (np.ptp(rewards) or 1.0)
        objective = SingleTaskObjective(world, reward, rewards.mean(), scale, settings.agent.steps)
        super().__init__(world, objective, create_constant_sampler(world), settings, seed)


def _sample_rewards(world: Simulator, reward: Reward, rng: np.random.Generator) -> np.ndarray:
    """Return the rewards of short random episodes from varied initial states."""
    initial_states = world.sample_initial_states(rng, NUM_SCALE_EPISODES, explore=True)
    rollout = collect_rollout(world, CorrelatedRandomPolicy(world, rng), initial_states, SCALE_EPISODE_STEPS)
    return rollout.compute_rewards(reward)
