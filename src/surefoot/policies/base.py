"""The policy interface: observations in, actuator commands out."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.commands import NO_COMMANDS, CommandLike, CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.worlds.base import World
from surefoot.worlds.policy_interface import PolicyInterface, override_observation
from surefoot.worlds.safe_action import find_valid_rows


def check_vector(name: str, values: Any, dim: int | None = None, batched: bool = True) -> np.ndarray:
    """Return `values` as a finite real array of shape (dim,) or, if `batched`, also (batch_size, dim).

    Any other input raises a `SurefootError` that refers to it as `name`. `dim=None` accepts any length.
    """
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SurefootError(f"the {name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise SurefootError(f"the {name} must be an array of real numbers, not of {array.dtype}")
    if array.ndim not in ((1, 2) if batched else (1,)) or dim not in (None, array.shape[-1]):
        expected = "be a vector" if dim is None else f"have the shape ({dim},)"
        raise SurefootError(f"the {name} must {expected}, but has the shape {array.shape}")
    if not find_valid_rows(array).all():
        raise SurefootError(f"the {name} must be finite, but contains {array.flat[np.abs(array).argmax()]:g}")
    return array


class Policy(ABC):
    """Base class of all policies. A subclass sets `world` and implements `step`.

    Attributes:
        world: The world that defines the policy's observation, actions and control period. It is None for
            a policy loaded from an ONNX file, until `bind_to_world` is called.
    """

    world: World | None

    @property
    def observes_images(self) -> bool:
        """Whether the observation is a camera image rather than a vector of signals."""
        return False

    @property
    def commands(self) -> CommandSpec:
        """The (low, high) of each run-time command by name, in the order of `step`'s `command`."""
        return NO_COMMANDS

    @property
    def observation_noise(self) -> np.ndarray | None:
        """The standard deviations (obs_dim,) of the sensor noise that `evaluate` simulates, or None."""
        return None

    @abstractmethod
    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        """Compute one control step for a batch of environments.

        Args:
            obs: Observations, (num_envs, obs_dim) or (num_envs, *image_shape).
            memory: The recurrent state that the previous call returned, or None on the first call.
            reset: Boolean mask (num_envs,) of the environments that start an episode at this step.
            command: For a policy with `commands`, their values: (command_dim,), (num_envs, command_dim), or
                a mapping by name. They are clipped to their ranges. A row with a NaN or an infinity gets the
                same fallback action as an invalid observation.

        Returns:
            The actions (num_envs, action_dim) in actuator units, one-hot if discrete, and the next memory.
        """

    def predict(
        self,
        observation: np.ndarray,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        """Compute one control step through Stable-Baselines3's interface.

        Args:
            observation: One observation, or a batch with a leading `num_envs` axis.
            state: The recurrent state that the previous call returned, or None on the first call.
            episode_start: Boolean mask (num_envs,) of the environments that start an episode.
            deterministic: Ignored; accepted for compatibility with Stable-Baselines3.
            command: The run-time commands, as in `step`.

        Returns:
            The actions, batched like `observation`, and the next state. A discrete action is an integer.
        """
        is_unbatched = self._is_unbatched(observation)
        obs = np.expand_dims(observation, 0) if is_unbatched else observation
        actions, state = step_policy(self, obs, state, episode_start, command)
        actions = self._decode_one_hot(actions)
        return (actions[0] if is_unbatched else actions), state

    def require_world(self) -> World:
        """Return `world`, or raise `SurefootError` if it is None."""
        if not self.world:
            raise SurefootError(
                "this policy does not record which world it is for; "
                f"name one with {format_argument('policy.bind_to_world(world)', flag='--world')}"
            )
        return self.world

    def get_interface(self) -> PolicyInterface:
        """Return the signal names and the control period by which the policy binds to a world."""
        world = self.require_world()
        observation = () if self.observes_images else world.observation
        return PolicyInterface(observation, world.actions, world.period, world.name, world.motor_actions)

    def check_world(self, world: World) -> None:
        """Raise `SurefootError` unless `world` has this policy's image shape, signals and control period."""
        if self.observes_images and (image_shape := self.require_world().image_shape) != world.image_shape:
            raise SurefootError(
                f"this policy observes images of shape {image_shape}, "
                f"and {world.name} has {world.image_shape or 'none'}"
            )
        self.get_interface().check_world(world)

    def bind_to_world(self, world: World) -> "Policy":
        """Return this policy matched to `world` by signal name, or raise `SurefootError`.

        The result reads the signals in its own `world.observation`, and outputs actions in `world`'s order.
        """
        self.check_world(world)
        return self if self.require_world().actions == world.actions else ReorderedPolicy(self, world)

    def _is_unbatched(self, observation: np.ndarray) -> bool:
        return np.ndim(observation) == (len(self.require_world().image_shape) if self.observes_images else 1)

    def _decode_one_hot(self, actions: np.ndarray) -> np.ndarray:
        """Return discrete `actions` as the environment's integers, and continuous ones unchanged."""
        world = self.require_world()
        return actions.argmax(axis=1) + world.discrete_action_start if world.is_discrete else actions

    @staticmethod
    def _prepare_memory(memory: Any, reset: np.ndarray | None, *shape: int) -> np.ndarray:
        """Return `memory` as an array of `shape`: all zeros if it is None, and zeros in the `reset` rows."""
        memory = np.zeros(shape, dtype=np.float32) if memory is None else np.atleast_2d(memory)
        if memory.shape != shape:
            raise SurefootError(
                f"the memory for these observations must have the shape {shape}, not {memory.shape}"
            )
        return memory if reset is None else np.where(np.reshape(reset, (-1, 1)), 0, memory)

    @staticmethod
    def _format_summary(title: str, evidence: storage.Record) -> str:
        """Return `title`, then the findings, notes and run time in `evidence`, one on each line."""
        lines = [title, *evidence.get("findings", [])]
        lines += [f"Note: {note}" for note in evidence.get("notes", [])]
        if "seconds" in evidence:
            lines.append(f"Method {evidence['method']} took {evidence['seconds']:.2f} s.")
        return "\n".join(lines)


def step_policy(
    policy: Policy, obs: np.ndarray, memory: Any, reset: np.ndarray | None, command: CommandLike | None
) -> tuple[np.ndarray, Any]:
    """Call `policy.step`, and omit a `command` of None, because a user's subclass need not accept it."""
    if command is None:
        return policy.step(obs, memory, reset)
    return policy.step(obs, memory, reset, command=command)


def get_format_version(policy: Policy) -> int:
    """Return the oldest version of the saved format that can represent `policy`."""
    return storage.COMMANDS_FORMAT_VERSION if policy.commands else storage.BASE_FORMAT_VERSION


class ReorderedPolicy(Policy):
    """Wraps `policy` for a `world` that lists the same actuators in a different order."""

    world: World

    def __init__(self, policy: Policy, world: World) -> None:
        interface = policy.get_interface()
        self.world = override_observation(world, interface.observation)
        self._policy = policy
        self._action_indices = [policy.require_world().actions.index(name) for name in world.actions]

    @property
    def observes_images(self) -> bool:
        return self._policy.observes_images

    @property
    def commands(self) -> CommandSpec:
        return self._policy.commands

    @property
    def observation_noise(self) -> np.ndarray | None:
        return self._policy.observation_noise

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        actions, memory = step_policy(self._policy, obs, memory, reset, command)
        return actions[:, self._action_indices], memory
