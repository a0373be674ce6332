"""Run-time commands: the named variables of a task, with their ranges, and their values over an episode."""

import keyword
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from surefoot.common.config_parsing import parse_assignments
from surefoot.common.errors import SurefootError, check_choice, format_names

MAX_COMMANDS = 16
MAX_BOUND = 1e9  # the largest magnitude of a range's bound
ZERO_COMMAND_PROBABILITY = 0.3  # for each command whose range includes 0
IDLE_PROBABILITY = 0.04  # that all such commands are 0
HOLD_SECONDS = 3.0  # the time between two changes of a sampled command

# A value for each command, in order or by name: one for all environments, or one for each.
CommandLike = np.ndarray | Sequence[float] | Mapping[str, Any]


class CommandSpec(Mapping[str, tuple[float, float]]):
    """An immutable mapping from each command's name to its (low, high), in the order of a policy's input.

    Args:
        ranges: The (low, high) of each command, or one number for a command that is held constant.

    Attributes:
        low: The lower bounds, (command_dim,).
        high: The upper bounds, (command_dim,).
    """

    def __init__(self, ranges: Mapping[str, Any] | None = None) -> None:
        ranges = {} if ranges is None else ranges
        if not isinstance(ranges, Mapping):
            raise SurefootError(f"commands must map each name to (low, high), not {ranges!r}")
        if len(ranges) > MAX_COMMANDS:
            raise SurefootError(f"there are {len(ranges)} commands; the limit is {MAX_COMMANDS}")
        self._ranges = {_check_name(name): _check_range(name, bounds) for name, bounds in ranges.items()}
        self.low, self.high = np.reshape([*self._ranges.values()], (-1, 2)).T

    def __getitem__(self, name: str) -> tuple[float, float]:
        return self._ranges[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def __repr__(self) -> str:
        return repr(self._ranges)

    def __str__(self) -> str:
        return " ".join(
            f"{name}={low:g}" if low == high else f"{name}={low:g}..{high:g}"
            for name, (low, high) in self.items()
        )

    @property
    def center(self) -> dict[str, np.ndarray]:
        """The midpoint of each command's range, by name."""
        return self.split_by_name(self.denormalize_commands(0.5))

    def to_json(self) -> dict[str, list[float]]:
        return {name: list(bounds) for name, bounds in self.items()}

    def denormalize_commands(self, fractions: np.ndarray | float) -> np.ndarray:
        """Map `fractions` (..., command_dim) from [0, 1] to the ranges."""
        return self.low + fractions * (self.high - self.low)

    def sample_stratified(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return a Latin hypercube sample (count, command_dim), in which every row is uniform."""
        strata = rng.random((count, len(self))).argsort(axis=0)
        return self.denormalize_commands((strata + rng.random(strata.shape)) / count)

    def sample_operator_commands(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return float32 commands (count, command_dim) that are uniform, or else 0, as a joystick at rest."""
        commands = self.sample_stratified(rng, count).astype(np.float32)
        is_zero = rng.random(commands.shape) < ZERO_COMMAND_PROBABILITY
        is_zero |= rng.random((count, 1)) < IDLE_PROBABILITY
        return np.where(is_zero & (self.low <= 0) & (self.high >= 0), 0, commands)

    def split_by_name(self, commands: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of `commands` (..., command_dim) by name."""
        return {name: commands[..., index] for index, name in enumerate(self)}

    def to_batch(self, command: CommandLike | None, num_envs: int) -> np.ndarray:
        """Return a policy's `command` argument as a float32 array (num_envs, command_dim), unclipped."""
        if command is None:
            if self:
                raise SurefootError(f"this policy needs `command`, with a value for each of {self}")
            return np.zeros((num_envs, 0), dtype=np.float32)
        if not self and np.size(command if not isinstance(command, Mapping) else [*command]):
            raise SurefootError(f"this policy has no commands, but was given command={command!r}")
        if isinstance(command, Mapping):
            for name in command:
                check_choice("command", name, self)
            if missing_names := [name for name in self if name not in command]:
                raise SurefootError(f"`command` has no value for {format_names(missing_names)}")
        try:
            with np.errstate(over="ignore"):  # a value that overflows float32 is invalid in either case
                if isinstance(command, Mapping):
                    command = np.transpose(np.broadcast_arrays(*(command[name] for name in self)))
                values = np.atleast_1d(np.asarray(command, dtype=np.float32))
        except (TypeError, ValueError, OverflowError) as error:
            raise SurefootError(f"`command` must hold real numbers: {error}") from error
        if values.shape not in ((len(self),), (1, len(self)), (num_envs, len(self))):
            raise SurefootError(
                f"`command` must have the shape ({len(self)},) or ({num_envs}, {len(self)}), "
                f"for {format_names(self)}, not {values.shape}"
            )
        return np.broadcast_to(values, (num_envs, len(self)))


def _check_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)):
        raise SurefootError(f"the command name {name!r} must be an identifier, such as v or yaw_rate")
    return name


def _check_range(name: str, bounds: Any) -> tuple[float, float]:
    pair = list(bounds) if isinstance(bounds, list | tuple) or np.ndim(bounds) == 1 else [bounds, bounds]
    if len(pair) != 2 or not all(isinstance(bound, Real) for bound in pair):
        raise SurefootError(f"the command {name} needs a range of two numbers, (low, high), not {bounds!r}")
    low, high = pair
    if not (abs(low) <= MAX_BOUND and abs(high) <= MAX_BOUND):  # also rejects NaN
        raise SurefootError(
            f"the range of the command {name}, {low}..{high}, must be finite and within ±{MAX_BOUND:g}"
        )
    if low > high:
        raise SurefootError(
            f"the range of the command {name}, {low:g}..{high:g}, is reversed; write {high:g}..{low:g}"
        )
    return float(low), float(high)


NO_COMMANDS = CommandSpec()


def check_command_names(
    command_names: Collection[str], signal_names: Collection[str], task_names: Collection[str]
) -> None:
    """Raise `SurefootError` if a command would shadow another name in a reward expression."""
    for name in command_names:
        for kind, reserved_names in {"signal": signal_names, "task": task_names, "constant": ["pi"]}.items():
            if name in reserved_names:
                raise SurefootError(
                    f"the command {name} has the name of a {kind}; rename it, for instance to target_{name}"
                )


def parse_commands(arguments: Sequence[str]) -> CommandSpec:
    """Return the commands in `arguments`, each NAME=LOW..HIGH or NAME=VALUE."""
    ranges = {}
    for name, text in parse_assignments(arguments, example="v=-1..2").items():
        low, separator, high = text.partition("..")
        try:
            if high.startswith("."):  # "0...5" could be 0 to 0.5, or 0 to 5
                raise ValueError(text)
            ranges[name] = (float(low), float(high if separator else low))
        except ValueError as error:
            raise SurefootError(
                f"cannot read the command {name}={text}; write NAME=LOW..HIGH, such as {name}=-0.5..2"
            ) from error
    return CommandSpec(ranges)


@dataclass(frozen=True)
class CommandSchedule:
    """The commands of a batch of episodes, which are constant for `hold_steps` control steps at a time."""

    spec: CommandSpec
    values: np.ndarray  # (num_segments, num_envs, command_dim)
    hold_steps: int

    @staticmethod
    def sample(
        spec: CommandSpec, rng: np.random.Generator, num_envs: int, episode_steps: int, period: float
    ) -> "CommandSchedule":
        """Sample uniform commands that change every `HOLD_SECONDS`, and at least once in an episode.

        An empty `spec` consumes no random numbers.
        """
        hold_steps = max(1, min(round(HOLD_SECONDS / period), episode_steps // 2))
        num_segments = -(-episode_steps // hold_steps)
        values = np.stack([spec.sample_stratified(rng, num_envs) for _ in range(num_segments)])
        return CommandSchedule(spec, values.astype(np.float32), hold_steps)

    def select_envs(self, env_indices: np.ndarray | slice) -> "CommandSchedule":
        return replace(self, values=self.values[:, env_indices])

    def expand_to_frames(self, num_steps: int) -> dict[str, np.ndarray]:
        """Return each command (num_steps + 1, num_envs). A frame has the command of the action into it."""
        action_indices = np.maximum(np.arange(num_steps + 1) - 1, 0)
        return self.spec.split_by_name(self.values[action_indices // self.hold_steps])
