"""PPO on one task for a hardware robot, in the environment and with the costs of on-policy pretraining.

The actor reads the setpoints of the task's prompt, which is how it receives run-time commands. It has no
dynamics context, and tolerates the small changes that a pretrained actor does at the nominal context.
A legged robot first learns to step in place, by regression.
"""

import functools
from dataclasses import replace

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.common.settings import HilpSettings, PpoSettings, PretrainSettings
from surefoot.policies.foundation.model import Model
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.training.control.command_tasks import CommandTaskSource, reads_only_task_signals
from surefoot.training.control.mirror import ActorMirror
from surefoot.training.control.recipes import RewardWeights
from surefoot.training.control.staged_env import TaskSource
from surefoot.training.pretraining.ppo import PpoPretrainer
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward

DEFAULT_SETTINGS = PretrainSettings(
    features=HilpSettings(updates=400), ppo=PpoSettings(envs=128), sample=2048
)
# The weight of the task's reward against its latent's, whose gradient reaches further from the setpoints.
SETPOINT_REWARD_WEIGHT = 0.5
GENERAL_REWARD_WEIGHT = 0.9  # for a reward that also reads signals without setpoints
MIN_SETPOINT_CHANGE = 0.05  # over a command's range, with each signal's range scaled to [-1, 1]


class TaskPpoTrainer(PpoPretrainer):
    """Trains on `reward` in place of the task prior."""

    nominal_context_fraction = 1.0

    def __init__(self, world: Simulator, reward: Reward, settings: PretrainSettings, seed: int) -> None:
        super().__init__(enable_reward_signals(world, reward), settings, seed)
        self._reward = reward
        self._recipe = self._recipe._replace(imitates_stepping=world.stance is not None)

    def initialize_training(self) -> None:
        self.learn_features()
        self._check_commands_reach_actor()

    def get_policy(self) -> LatentPolicy:
        """Return a snapshot of the policy."""
        return replace(self._prompt, actor=self._learner.export_actor())

    @functools.cached_property
    def _initial_model(self) -> Model:
        return self.export_model({"notes": []})

    @functools.cached_property
    def _prompt(self) -> LatentPolicy:
        return self._initial_model.prompt(self._reward)

    @functools.cached_property
    def _tasks(self) -> CommandTaskSource:
        rng = np.random.default_rng([self.seed, 0, 5])
        weight = SETPOINT_REWARD_WEIGHT if self._reads_only_setpoints else GENERAL_REWARD_WEIGHT
        return CommandTaskSource(self._initial_model, self._prompt, self._prompt, self._reward, weight, rng)

    @functools.cached_property
    def _reads_only_setpoints(self) -> bool:
        signals = self.world.compute_signals(self._sample_states, self._sample_actions)
        return reads_only_task_signals(self._reward, self.world, signals)

    def _check_commands_reach_actor(self) -> None:
        """Raise SurefootError if a command changes no setpoint, since the actor would then ignore it."""
        spec = self._reward.commands
        for name, is_varied in zip(spec, np.eye(len(spec), dtype=bool), strict=True):
            commands = np.where(is_varied, [spec.low, spec.high], spec.denormalize_commands(0.5))
            setpoints = self._prompt.compute_setpoints(commands.astype(np.float32))
            if np.ptp(setpoints, axis=0).max() < MIN_SETPOINT_CHANGE:
                raise SurefootError(
                    f"the command {name} sets none of the task signals {format_names(self.world.ranges)}; "
                    "add its signal to [ranges] in the robot file"
                )

    def _find_mirror(self) -> ActorMirror | None:
        return super()._find_mirror() if self._reads_only_setpoints else None

    def _create_tasks(self, weights: RewardWeights, num_envs: int, rng: np.random.Generator) -> TaskSource:
        return self._tasks.create_batch(num_envs)
