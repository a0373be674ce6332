"""What every training environment of a joint-target policy has: sensor noise, tasks, pushes and falls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from surefoot.common.signals import Signals
from surefoot.policies.specs import ObservationSpec
from surefoot.training.control.fast_physics import create_fast_env
from surefoot.worlds.base import StepResult
from surefoot.worlds.mujoco.simulator import Simulator

NUM_INITIAL_STATES = 512
TASK_SECONDS = 2.5  # the mean time between changes of an environment's task
PUSH_SECONDS = 4.0  # the mean time between pushes
MAX_NOISE_LEVEL = 1.5  # an environment's factor of the sensor noise is uniform up to this
MIN_UPRIGHT = 0.5


class EnvBatchConfig(NamedTuple):
    """What stays fixed while a batch of environments runs."""

    dynamics: np.ndarray  # (num_envs, dynamics_dim)
    initial_states: np.ndarray  # (num_states, state_dim), from which every reset samples
    push_speed: float  # the standard deviation of a push, in units of sqrt(gravity * standing height)
    min_height: float  # of the standing height; a lower base counts as a fall


def sample_initial_state_pool(
    world: Simulator, rng: np.random.Generator, exploration_fraction: float
) -> np.ndarray:
    """Return (NUM_INITIAL_STATES, state_dim), a mixture of evaluation starts and exploration starts."""
    count = round(exploration_fraction * NUM_INITIAL_STATES)
    states = world.sample_initial_states(rng, NUM_INITIAL_STATES - count)
    return np.concatenate([states, world.sample_initial_states(rng, count, True)]) if count else states


def invert_action_map(
    targets: np.ndarray, center: np.ndarray, scale: np.ndarray, max_tanh: float
) -> np.ndarray:
    """Solve `targets` = center + scale * tanh(output) for the outputs, with |tanh| at most `max_tanh`."""
    return np.arctanh(((targets - center) / scale).clip(-max_tanh, max_tanh), dtype=np.float32)


class TrainingEnv(ABC):
    """Steps a batch of robots from an actor's outputs. A robot that falls starts again.

    A subclass calls `_start_episodes` at the end of its constructor.

    Attributes:
        actor_inputs: (num_envs, actor_input_dim), from noisy sensors.
        critic_inputs: (num_envs, critic_input_dim), from the true state.
        noisy_obs: The readings (num_envs, obs_dim) behind `actor_inputs`.
        signals: The true signals behind `critic_inputs`.
        metric_sums: The sum over steps of the mean of each reward term.
    """

    actor_inputs: np.ndarray
    critic_inputs: np.ndarray

    def __init__(
        self, world: Simulator, spec: ObservationSpec, batch: EnvBatchConfig, rng: np.random.Generator
    ) -> None:
        self._world = world
        self._observation_spec = spec
        self._batch = batch
        self._rng = rng
        self._num_envs = len(batch.dynamics)
        self._env = create_fast_env(world, batch.dynamics)
        self._noise_stds = spec.noise * rng.uniform(0, MAX_NOISE_LEVEL, (self._num_envs, 1)).astype(
            np.float32
        )
        self.metric_sums: dict[str, float] = {}

    @property
    @abstractmethod
    def commands(self) -> np.ndarray:
        """The run-time commands (num_envs, command_dim) of the present tasks."""

    @abstractmethod
    def get_action_map(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `center` (num_envs, num_outputs) and `scale`: a target is center + scale * tanh(output)."""

    @abstractmethod
    def _compute_targets(self, actor_outputs: np.ndarray) -> np.ndarray:
        """Return the joint targets (num_envs, action_dim), and advance the policy's memory."""

    @abstractmethod
    def _compute_rewards(self, signals: Signals, targets: np.ndarray) -> np.ndarray:
        """Return the rewards (num_envs,) of a step. They are not negative, so falling never pays."""

    @abstractmethod
    def _reset_memory(self, mask: np.ndarray) -> None:
        """Clear the policy's memory where `mask` (num_envs,) is true."""

    @abstractmethod
    def _resample_tasks(self, mask: np.ndarray) -> None:
        """Give a new task to each environment in `mask` (num_envs,)."""

    @abstractmethod
    def _update_inputs(self) -> None:
        """Set the actor's and the critic's inputs from the readings. It does not advance any memory."""

    def step(self, actor_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards (num_envs,), and the mask of the episodes that ended."""
        targets = self._compute_targets(actor_outputs)
        result = self._env.step(targets)
        signals = Signals(self._world.signal_columns, result.signals)
        is_terminal = result.diverged | self._detect_falls(signals)
        rewards = self._compute_rewards(signals, targets)
        self._add_metric("falls_per_minute", is_terminal * 60 / self._world.period)
        if is_terminal.any():
            states = self._rng.choice(self._batch.initial_states, np.count_nonzero(is_terminal))
            result = self._env.reset_envs(is_terminal, states)
            self._reset_memory(is_terminal)
        self._read_sensors(result)
        return np.where(is_terminal, 0, rewards), is_terminal

    def apply_events(self, num_steps: int) -> None:
        """Apply now the task changes and the pushes that are due within `num_steps` steps.

        The learner calls this between rollouts. Within one, the jump in value would be noise in the
        advantages of the earlier actions, and far larger than their own effect.
        """
        seconds = num_steps * self._world.period
        self._resample_tasks(self._rng.random(self._num_envs) < seconds / TASK_SECONDS)
        if stance := self._world.stance:
            std = self._batch.push_speed * np.sqrt(9.81 * stance.standing_height)
            is_pushed = self._rng.random((self._num_envs, 1)) < seconds / PUSH_SECONDS
            self._env.push_base(is_pushed * self._rng.normal(0, [std, std, 0], (self._num_envs, 3)))
        self._update_inputs()

    def _start_episodes(self) -> None:
        self._resample_tasks(np.ones(self._num_envs, dtype=bool))
        self._read_sensors(self._env.reset(self._rng.choice(self._batch.initial_states, self._num_envs)))

    def _read_sensors(self, result: StepResult) -> None:
        self.signals = Signals(self._world.signal_columns, result.signals)
        self._obs = self.signals.stack(self._observation_spec.terms)
        noise = self._rng.standard_normal(self._obs.shape, np.float32)
        self.noisy_obs = self._obs + self._noise_stds * noise
        self._update_inputs()

    def _detect_falls(self, signals: Signals) -> np.ndarray | bool:
        if (stance := self._world.stance) is None:
            return False
        is_low = signals["height"] < stance.ground_height + self._batch.min_height * stance.standing_height
        return is_low | (signals["upright"] < MIN_UPRIGHT)

    def _subtract_costs(
        self,
        task_rewards: np.ndarray,
        offset: float,
        costs: Mapping[str, np.ndarray],
        weights: Mapping[str, float],
    ) -> np.ndarray:
        """Return `task_rewards + offset` minus the weighted `costs`, floored at 0, and record each term."""
        for name, values in {"task": task_rewards, **costs}.items():
            self._add_metric(name, values)
        total_cost = sum(weights[name] * values for name, values in costs.items())
        return np.maximum(task_rewards + offset - total_cost, 0)

    def _add_metric(self, name: str, values: np.ndarray) -> None:
        self.metric_sums[name] = self.metric_sums.get(name, 0.0) + float(
            values.sum(where=np.isfinite(values)) / len(values)
        )
