"""The training environment of a latent-conditioned policy with stages."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from surefoot.common.signals import Signals
from surefoot.policies.foundation.task_prior import normalize_signals
from surefoot.policies.stages.chain import StageChain
from surefoot.training.control.costs import ArmCosts, LeggedCosts
from surefoot.training.control.env import EnvBatchConfig, TrainingEnv
from surefoot.worlds.mujoco.simulator import Simulator

ALIVE_REWARD = 0.15  # added to the costs' largest usual value, so that falling never pays


class TaskSource(Protocol):
    """The tasks of a batch of environments.

    Attributes:
        setpoints: The actor's scaled setpoints, (num_envs, num_signals).
        commands: The run-time commands from which they follow, (num_envs, command_dim).
    """

    setpoints: np.ndarray
    commands: np.ndarray

    def resample_tasks(self, mask: np.ndarray, rng: np.random.Generator) -> None:
        """Give a new task to each environment in `mask` (num_envs,)."""

    def compute_rewards(self, signals: Signals) -> np.ndarray:
        """Return each environment's task reward (num_envs,), between 0 and 1."""


class Contexts(NamedTuple):
    """The dynamics contexts of a batch of environments, each (num_envs, context_dim)."""

    actor: np.ndarray
    critic: np.ndarray


class StagedEnv(TrainingEnv):
    """Its actions are the actor's pre-tanh outputs, and its reward is the task's minus the weighted costs."""

    def __init__(
        self,
        world: Simulator,
        stages: StageChain,
        tasks: TaskSource,
        contexts: Contexts,
        cost_weights: Mapping[str, float],
        batch: EnvBatchConfig,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(world, stages.observation.spec, batch, rng)
        self._stages = stages
        self._tasks = tasks
        self._contexts = contexts
        self._cost_weights = cost_weights
        action_spec = stages.action.spec
        self._costs = (
            LeggedCosts(world, action_spec, self._env) if world.stance else ArmCosts(action_spec, self._env)
        )
        self._is_velocity = np.array([name not in world.posture for name in world.ranges])
        self._observation_memory = np.zeros((self._num_envs, stages.observation.memory_dim), np.float32)
        self._action_memory = np.zeros((self._num_envs, stages.action.memory_dim), np.float32)
        self._start_episodes()

    @property
    def commands(self) -> np.ndarray:
        return self._tasks.commands

    def get_action_map(self) -> tuple[np.ndarray, np.ndarray]:
        spec = self._stages.action.spec
        if spec.is_incremental:
            return self._previous_targets, spec.rate_limit
        return np.broadcast_to(spec.offset, self._previous_targets.shape), spec.scale

    def _compute_targets(self, actor_outputs: np.ndarray) -> np.ndarray:
        self._observation_memory = self._next_observation_memory
        targets, self._action_memory = self._stages.action.step(actor_outputs, self._previous_targets)
        return targets

    def compute_next_swings(self) -> np.ndarray:
        """Return `LeggedCosts.compute_swings` for the next step."""
        assert isinstance(self._costs, LeggedCosts)
        return self._costs.compute_swings(*self._compute_gait_inputs(self._next_observation_memory))

    def _compute_gait_inputs(self, observation_memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gait clock's phases, and the magnitudes of the velocity setpoints, each (num_envs,)."""
        phases = observation_memory[:, -2] * (2 * np.pi / max(self._observation_spec.clock_period, 1))
        motion = (self._tasks.setpoints - self._stages.latent.defaults)[:, self._is_velocity]
        return phases, np.linalg.norm(motion, axis=1)

    def _compute_rewards(self, signals: Signals, targets: np.ndarray) -> np.ndarray:
        changes = targets - self._previous_targets
        gait_inputs = self._compute_gait_inputs(self._observation_memory)
        costs = self._costs.compute_costs(signals, targets, changes, *gait_inputs)
        offset = ALIVE_REWARD + max(self._cost_weights.values())
        return self._subtract_costs(self._tasks.compute_rewards(signals), offset, costs, self._cost_weights)

    def _reset_memory(self, mask: np.ndarray) -> None:
        self._observation_memory[mask] = 0
        self._action_memory[mask] = 0

    def _resample_tasks(self, mask: np.ndarray) -> None:
        self._tasks.resample_tasks(mask, self._rng)

    def _update_inputs(self) -> None:
        world = self._world
        stage = self._stages.observation
        spec = stage.spec
        self._previous_targets = self._stages.action.get_previous_targets(self.noisy_obs, self._action_memory)
        history, self._next_observation_memory = stage.step(
            self.noisy_obs, self._previous_targets, self._observation_memory
        )
        setpoints = self._tasks.setpoints
        self.actor_inputs = np.hstack([history, setpoints, self._contexts.actor], dtype=np.float32)

        errors = normalize_signals(world, self.signals.stack([*world.ranges])) - setpoints
        base_motion = [self.signals.stack(["speed_z", "spin_x", "spin_y"])] if world.stance else []
        critic_blocks = [
            (self._obs - spec.offset) * spec.scale,
            history[:, (spec.history - 1) * stage.frame_dim + len(spec.terms) :],  # previous action and clock
            setpoints,
            2 * errors,
            2 * np.sqrt(np.abs(errors)),
            *base_motion,
            self._contexts.critic,
        ]
        self.critic_inputs = np.hstack(critic_blocks, dtype=np.float32).clip(-spec.clip, spec.clip)
