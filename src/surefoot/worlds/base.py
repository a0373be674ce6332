"""The interface of every world. A world reports named signals; tasks compute rewards from them."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from surefoot.common.commands import NO_COMMANDS, CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.common.storage import Arrays, Record

MAX_EPISODE_STEPS = 10**6


class StepResult(NamedTuple):
    """The result of a reset or a step. Later steps do not modify its arrays."""

    states: np.ndarray  # (num_envs, state_dim)
    signals: np.ndarray  # (num_envs, num_signals), float32; the action signals hold the previous action
    terminated: np.ndarray  # (num_envs,) the state is terminal
    truncated: np.ndarray  # (num_envs,) the environment's own time limit was reached
    diverged: np.ndarray  # (num_envs,) the simulation diverged, so the state and signals are invalid


class DatasetSize(NamedTuple):
    """The size of an offline data set, and of the batches in which it is collected."""

    num_episodes: int
    episode_steps: int
    max_num_envs: int


class VectorEnv(Protocol):
    """Parallel environments with no auto-reset: results after the end of an episode are undefined."""

    def reset(self, initial_states: np.ndarray, /) -> StepResult:
        """Reset every environment to its row of `initial_states`, from `World.sample_initial_states`."""

    def step(self, actions: np.ndarray, /) -> StepResult:
        """Apply `actions` (num_envs, action_dim), in actuator units, for one control period."""


class World(ABC):
    """An immutable, reward-free environment description, from which vector environments are created.

    Optional capabilities are declared by the protocols in `surefoot.worlds.capabilities`.

    Attributes:
        observation: The names of the signals that the actor reads.
        actions: The names of the action signals, such as "knee.ctrl".
        tasks: Reward expressions by name. Pretraining does not read them.
        commands: The range of each run-time command that a reward expression may read without declaring it.
        period: The control period, in seconds.
        is_hardware: Whether this is a legged robot or a servo arm whose policies are meant for the real
            robot. Its actions are then position targets.
    """

    name: str
    period: float
    episode_steps: int  # of an evaluation episode
    action_repeat = 1  # control steps of the original world in one step of this one
    tasks: Mapping[str, str]
    commands: CommandSpec = NO_COMMANDS
    is_hardware = False
    hardware_exclusion = ""  # why a user's robot did not get the hardware defaults; it is not saved

    signal_columns: Mapping[str, int]  # each signal's column in `StepResult.signals`
    units: Mapping[str, str]  # by signal, where known
    observation: tuple[str, ...]
    # The input of critics and feature encoders: `observation`, followed by privileged signals.
    critic_observation: tuple[str, ...]
    image_shape: tuple[int, ...] = ()  # of one camera image; empty if there is no camera
    ranges: Mapping[str, tuple[float, float]]  # the signals of the task prior, with their bounds
    posture: Mapping[str, float]  # the home values of those in `ranges` that define an upright pose
    position_signals: tuple[str, ...] = ()  # coordinates on which the dynamics depend, as in a maze
    # Forces and accelerations, which cannot be recomputed from a stored state.
    non_state_signals: frozenset[str] = frozenset()

    actions: tuple[str, ...]
    action_low: np.ndarray  # (action_dim,) in actuator units
    action_high: np.ndarray
    action_unit = ""  # the unit that all actions share, such as "rad"; "" if there is none or it is unknown
    motor_actions: frozenset[str] = frozenset()  # the actions that are forces or torques, where known
    action_rate_cost: float  # the weight of the action-rate penalty in training
    is_discrete = False  # if true, actions are one-hot
    discrete_action_start = 0  # the number of the first discrete action, as in `gymnasium.spaces.Discrete`

    state_layout: Mapping[str, int]  # the size of each component of the state, in order
    has_terminal_states = True  # if false, the terminations that a log marks are only the ends of episodes
    logged_goal_dim = 0  # the size of a goal that a data set may append to each observation; it is ignored
    dynamics: np.ndarray = np.zeros(0)  # (dynamics_dim,), or (num_envs, dynamics_dim)
    scripted_dataset_size: DatasetSize | None = None  # None if there is no scripted behavior policy

    @property
    def has_physics_state(self) -> bool:
        """Whether a state is (qpos, qvel, act), so that an environment can be reset to any stored state."""
        return "qpos" in self.state_layout

    @property
    def has_builtin_reward(self) -> bool:
        """Whether a state is the observation followed by the underlying environment's reward."""
        return "reward" in self.state_layout

    @abstractmethod
    def sample_initial_states(
        self, rng: np.random.Generator, num_envs: int, explore: bool = False
    ) -> np.ndarray:
        """Return `num_envs` rows for `VectorEnv.reset`: states, or seeds where the state cannot be set.

        Equal rows give equal episodes. With `explore`, the distribution is wider than in evaluation.
        """

    @abstractmethod
    def create_env(self, num_envs: int, num_threads: int | None = None) -> VectorEnv:
        """Return `num_envs` parallel environments. `num_threads` defaults to the number of cores."""

    @abstractmethod
    def compute_signals(self, states: np.ndarray, actions: np.ndarray) -> Signals:
        """Return the signals at `states` (batch_size, state_dim), given the `actions` that led to them."""

    @abstractmethod
    def serialize(self) -> tuple[Record, Arrays]:
        """Return the JSON record and the arrays from which `deserialize_world` rebuilds this world."""

    def compute_hold_actions(self, states: np.ndarray) -> np.ndarray:
        """Return the previous actions (batch_size, action_dim) of episodes that begin at `states`.

        They hold each position servo in that pose, and are 0 for other actuators.
        """
        return np.zeros((len(states), len(self.actions)))

    def compute_previous_actions(
        self, states: np.ndarray, actions: np.ndarray, terminals: np.ndarray
    ) -> np.ndarray:
        """Return the action (num_rows, action_dim) that led to each row of concatenated episodes.

        `actions[i]` is taken in `states[i]`, and `terminals` (num_rows,) marks each episode's last row.
        """
        previous_actions = np.roll(actions, 1, axis=0)
        is_first = np.roll(terminals, 1)
        previous_actions[is_first] = self.compute_hold_actions(states[is_first])
        return previous_actions

    def vary(self, changes: Mapping[str, Any] | None = None, /, **more_changes: Any) -> "World":
        """Return a copy of this world with changed dynamics parameters or settings.

        Args:
            changes: New values by name, for names that are not Python identifiers.
            **more_changes: New values by keyword, such as `gravity=24` or `mass="1.3x"`.

        Raises:
            SurefootError: If this world has no parameter of a given name, or a value is out of range.
        """
        if changes or more_changes:
            raise SurefootError(f"{self.name} has no dynamics parameters to vary; that needs an MJCF world")
        return self

    def with_dynamics(self, dynamics: np.ndarray) -> Self:
        """Return a copy with `dynamics`: (dynamics_dim,), or one row for each parallel environment."""
        world = copy.copy(self)
        world.dynamics = dynamics
        return world

    def with_scripted_policy(self, rng: np.random.Generator) -> "World":
        """Return a world whose environments ignore their actions and follow its scripted behavior policy.

        A world that has no such policy returns itself.
        """
        return self

    def with_general_ranges(self) -> "World":
        """Return the world for off-policy pretraining, whose task prior may be wider than this one's."""
        return self

    def with_training_rules(self) -> Self:
        """Return the world for single-task training, which may add early terminations to this one."""
        return self

    def _with_scaled_period(self, action_repeat: int) -> Self:
        """Return a copy whose step spans `action_repeat` steps. Episodes keep their duration."""
        world = copy.copy(self)
        world.action_repeat = self.action_repeat * action_repeat
        world.period = self.period * action_repeat
        world.episode_steps = math.ceil(self.episode_steps / action_repeat)
        return world

    def detect_overspeed(self, states: np.ndarray) -> np.ndarray:
        """Return a mask of the `states` (..., state_dim) that are too fast to control at this period.

        Training terminates an episode at such a state.
        """
        return np.zeros(states.shape[:-1], dtype=bool)

    def summary(self) -> Record:
        """Return the period, signals, action bounds and tasks as a JSON-serializable dictionary."""
        bounds = zip(self.actions, self.action_low.tolist(), self.action_high.tolist(), strict=True)
        return {
            "name": self.name,
            "period": self.period,
            "episode_steps": self.episode_steps,
            **({"picture": list(self.image_shape)} if self.image_shape else {}),
            "observation": list(self.observation),
            "actions": {name: [low, high] for name, low, high in bounds},
            "signals": {name: self.units.get(name, "") for name in self.signal_columns},
            "ranges": {name: list(signal_range) for name, signal_range in self.ranges.items()},
            "posture": dict(self.posture),
            "tasks": dict(self.tasks),
            **({"commands": self.commands.to_json()} if self.commands else {}),
        }

    def is_state_derived(self, names: Sequence[str]) -> np.ndarray:
        """Return a mask of the signals in `names` that can be recomputed from a stored state."""
        return np.array([name not in self.non_state_signals for name in names])

    def project_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `actions` clipped to the action bounds or, if discrete, as the one-hot of their argmax."""
        if self.is_discrete:
            return np.eye(len(self.actions), dtype=np.float32)[actions.argmax(axis=-1)]
        return np.clip(actions, self.action_low, self.action_high)

    def denormalize_actions(self, actions: np.ndarray) -> np.ndarray:
        """Map `actions` from [-1, 1] to actuator units."""
        return (self.action_high + self.action_low + (self.action_high - self.action_low) * actions) / 2

    def normalize_actions(self, actions: np.ndarray) -> np.ndarray:
        """Map `actions` from actuator units to [-1, 1]."""
        return (2 * actions - self.action_high - self.action_low) / (self.action_high - self.action_low)
