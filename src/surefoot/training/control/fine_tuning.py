"""The loop of on-policy fine-tuning in a twin, which runs for a given time."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from surefoot.common.threads import get_core_count, use_single_blas_thread
from surefoot.nn import limit_torch_threads
from surefoot.nn.threads import MAX_TRAINING_THREADS
from surefoot.training.control.actuator_compensation import CompensationTeacher
from surefoot.training.control.env import EnvBatchConfig, TrainingEnv
from surefoot.training.control.learner import ROLLOUT_STEPS, UPDATES_PER_ROLLOUT, LearningRates, PpoLearner
from surefoot.training.control.recipes import Schedule, get_recipe
from surefoot.worlds.mujoco.simulator import Simulator

NUM_ENVS = 128
ROLLOUTS_PER_EPISODE = 16
MAX_SUPERVISED_FRACTION = 0.6  # of the time budget
PUSH_FRACTION = 0.5  # of the pushes in pretraining
MIN_HEIGHT = 0.5
# A fall costs the rest of an episode, far more than the discount's horizon. The penalty for it rises from 0,
# since frequent early falls would dominate the advantages.
FINAL_FALL_PENALTY = 1.5


class PpoFineTuner(ABC):
    """Runs PPO in `world`, over `plausible_dynamics` (num_samples, dynamics_dim).

    If the actuators are much slower or weaker than nominal, the labels of a `CompensationTeacher` come first.
    A subclass's constructor sets `_learner`, `_schedule` and `_initial_states`.
    """

    _learner: PpoLearner
    _schedule: Schedule
    _initial_states: np.ndarray

    def __init__(self, world: Simulator, plausible_dynamics: np.ndarray, seed: int) -> None:
        self._world = world
        self._plausible_dynamics = plausible_dynamics
        self._rng = np.random.default_rng([seed, 0, 3])
        self._num_rollouts = 0
        self._num_supervised_rollouts = 0

    @abstractmethod
    def _create_env(self, dynamics: np.ndarray) -> TrainingEnv:
        """Return new episodes with `dynamics` (NUM_ENVS, dynamics_dim)."""

    @abstractmethod
    def _create_teacher(self) -> CompensationTeacher | None:
        """Return a teacher in new episodes, or None if the actuators need no compensation."""

    def _create_batch_config(self, dynamics: np.ndarray) -> EnvBatchConfig:
        push_speed = PUSH_FRACTION * get_recipe(self._world).push_speed
        return EnvBatchConfig(dynamics, self._initial_states, push_speed, MIN_HEIGHT)

    def _sample_dynamics(self) -> np.ndarray:
        return self._rng.choice(self._plausible_dynamics, NUM_ENVS)

    @property
    def num_updates(self) -> int:
        return (self._num_supervised_rollouts + self._num_rollouts) * UPDATES_PER_ROLLOUT

    @property
    def num_transitions(self) -> int:
        return (self._num_supervised_rollouts + self._num_rollouts) * ROLLOUT_STEPS * NUM_ENVS

    def run_supervised_stage(self, deadline: float) -> bool:
        """Learn from a teacher, if there is one, until `deadline` by `time.perf_counter` at the latest.

        The actor is restored if its reward has not risen, as when compensation makes a limb oscillate.
        Returns whether the actor has changed.
        """
        if (teacher := self._create_teacher()) is None:
            return False
        initial_weights = copy.deepcopy(self._learner.state_dict())
        initial_reward = self._measure_mean_reward()
        max_rollouts = self._schedule.max_supervised_rollouts
        while self._num_supervised_rollouts < max_rollouts and time.perf_counter() < deadline:
            teacher.collect_rollout_and_update(self._learner, self._rng)
            self._num_supervised_rollouts += 1
        has_improved = self._measure_mean_reward() > initial_reward
        if not has_improved:
            self._learner.load_state_dict(initial_weights)
        return has_improved

    def _measure_mean_reward(self) -> float:
        """Return the mean reward per step of the actor, with no exploration noise."""
        env = self._create_env(self._sample_dynamics())
        rewards = [
            env.step(self._learner.compute_actions(env.actor_inputs))[0]
            for _ in range(self._schedule.check_steps)
        ]
        return float(np.mean(rewards))

    def run_ppo_iteration(self, progress: float) -> None:
        """Learn from one rollout, with the schedule's values at `progress`, from 0 to 1."""
        if self._num_rollouts % ROLLOUTS_PER_EPISODE == 0:
            self._env = self._create_env(self._sample_dynamics())
        schedule = self._schedule
        std, actor_rate, critic_rate = (
            float(np.interp(progress, [0, 1], ends))
            for ends in (schedule.noise, schedule.actor_rate, schedule.critic_rate)
        )
        is_warm = self._num_rollouts >= schedule.critic_warmup_rollouts
        rates = LearningRates(actor_rate * is_warm, critic_rate)
        self._learner.collect_rollout_and_update(
            self._env, std, rates, self._rng, FINAL_FALL_PENALTY * progress**2
        )
        self._num_rollouts += 1

    def train_for_seconds(self, seconds: float) -> Iterator[float]:
        """Train for `seconds`, and yield the fraction of that time that has elapsed after each rollout."""
        start_time = time.perf_counter()
        progress = 0.0
        with use_single_blas_thread(), limit_torch_threads(min(get_core_count(), MAX_TRAINING_THREADS)):
            self.run_supervised_stage(start_time + MAX_SUPERVISED_FRACTION * seconds)
            while progress < 1:
                self.run_ppo_iteration((time.perf_counter() - start_time) / seconds)
                progress = (time.perf_counter() - start_time) / seconds
                yield progress
