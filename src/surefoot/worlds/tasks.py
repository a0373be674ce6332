"""Task specifications: a reward function over signals, or a goal."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from surefoot.common.commands import NO_COMMANDS, CommandSpec, check_command_names
from surefoot.common.errors import SurefootError, check_choice, format_names
from surefoot.common.expression import evaluate_expression, find_compared_names, find_names
from surefoot.common.signals import Signals
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasPhysicalSignals


@dataclass(frozen=True, init=False)
class Reward:
    """A reward function of a world's signals: those of the next state, and the action that led to it.

    Args:
        source: An expression such as `"near(speed_x, 2, 1) * upright"`, or a vectorized function of the
            signals such as `lambda s: s.speed_x * s.upright`.
        named_tasks: Other expressions, which `source` may refer to by name. When the reward is used as a
            task in a world, that world's `tasks` replace them.
        commands: The (low, high) of each run-time command, such as `{"v": (-1, 2)}`. `source` reads a command
            like a signal, and the prompted policy takes it as an input.
    """

    source: str | Callable[[Any], Any]
    named_tasks: Mapping[str, str] = field(repr=False)
    commands: CommandSpec

    def __init__(
        self,
        source: str | Callable[[Any], Any],
        named_tasks: Mapping[str, str] | None = None,
        *,
        commands: Mapping[str, Any] | None = None,
    ) -> None:
        vars(self).update(source=source, named_tasks=named_tasks or {}, commands=CommandSpec(commands))

    @property
    def text(self) -> str | None:
        """The expression, or None for a Python function, which cannot be saved."""
        return self.source if isinstance(self.source, str) else None

    def __str__(self) -> str:
        return self.text or getattr(self.source, "description", "a Python function")

    def find_tracked_signals(self, signal_names: Collection[str]) -> dict[str, str]:
        """Return the signal that each command is a target for, as in `near(signal, command, margin)`."""
        tracked_signals: dict[str, str] = {}
        for pair in find_compared_names(self.text, self.named_tasks) if self.commands and self.text else ():
            for signal, command in (pair, pair[::-1]):
                if signal in signal_names and command in self.commands:
                    tracked_signals.setdefault(command, signal)
        return {name: tracked_signals[name] for name in self.commands if name in tracked_signals}

    def fix_commands(self, command: np.ndarray) -> "Reward":
        """Return this reward at the constant `command` (command_dim,). The result has no commands."""
        values = self.commands.split_by_name(command.astype(np.float32))
        return Reward(lambda signals: self(signals.with_commands(values)))

    def __call__(self, signals: Signals) -> np.ndarray:
        """Return finite float64 rewards, with the leading shape of `signals.values`."""
        if missing_names := [name for name in self.commands if name not in signals.commands]:
            raise SurefootError(
                f"the reward ({self}) has the commands {format_names(missing_names)}, which only prompt, "
                "adapt and evaluate support; write numbers in their place"
            )
        if isinstance(self.source, str):
            value = evaluate_expression(self.source, signals, self.named_tasks)
        else:
            value = self.source(signals)
        batch_shape = signals.values.shape[:-1]
        if np.shape(value) not in (batch_shape, ()):
            raise SurefootError(
                f"the reward has shape {np.shape(value)}; expected one value per state, {batch_shape}"
            )
        rewards = np.broadcast_to(np.asarray(value, dtype=np.float64), batch_shape)
        if not np.isfinite(rewards).all():
            raise SurefootError(
                f"the reward ({self}) is not finite on {np.mean(~np.isfinite(rewards)):.0%} of states; "
                "guard divisions, logarithms and roots"
            )
        return rewards


class Goal:
    """Target values for signals to reach and hold: `Goal(height=0.9, upright=1)`, `Goal({"tip.z": 1.5})`.

    Args:
        values: Targets by signal name, in the signals' units, for names that are not Python identifiers.
        within: The error at which a signal's reward falls to 0.1. The default is half of the signal's
            range in the world's task prior, or 1 for a signal that has none.
        commands: The (low, high) of each run-time command. A target may be a command's name, as in
            `Goal(height="h", commands={"h": (0.9, 1.3)})`.
        **more_values: Targets by keyword.
    """

    def __init__(
        self,
        values: Mapping[str, float | str] | None = None,
        /,
        *,
        within: float | None = None,
        commands: Mapping[str, Any] | None = None,
        **more_values: float | str,
    ) -> None:
        self.commands = CommandSpec(commands)
        try:
            self.values = {
                name: value if isinstance(value, str) and value in self.commands else float(value)
                for name, value in {**(values or {}), **more_values}.items()
            }
        except (TypeError, ValueError) as error:
            raise SurefootError(
                f"a goal's values must be numbers, or names of its commands: {error}"
            ) from error
        self.within = within
        if not self.values:
            raise SurefootError("a goal needs at least one signal and value, such as height=0.9")
        if not all(isinstance(value, str) or np.isfinite(value) for value in self.values.values()):
            raise SurefootError(f"a goal's values must be finite numbers, not {self.values}")
        if within is not None and not (isinstance(within, Real) and 0 < within < np.inf):
            raise SurefootError(f"within={within!r} must be a finite number above 0")

    def __repr__(self) -> str:
        commands = f", commands={self.commands!r}" if self.commands else ""
        return f"Goal({self.values}, within={self.within}{commands})"

    def to_reward(self, world: World) -> Reward:
        """Return the product of one Gaussian `near` term for each target."""
        terms = []
        for name, value in self.values.items():
            check_choice("signal", name, world.signal_columns)
            low, high = world.ranges.get(name, (-1.0, 1.0))
            terms.append(f"near({name!r}, {value}, {self.within or (high - low) / 2:.6g})")
        return Reward(" * ".join(terms), commands=self.commands)


Task = Reward | Goal | str | Callable[[Any], Any]


def resolve_reward(task: Task, world: World, default_commands: CommandSpec = NO_COMMANDS) -> Reward:
    """Return `task` as a Reward that may refer to `world`'s tasks. A task's name is itself an expression.

    Its commands are those of `world` that it reads, then `default_commands`, then its own. A later range
    overrides an earlier one of the same name.
    """
    if isinstance(task, Goal):
        task = task.to_reward(world)
    source = task.source if isinstance(task, Reward) else task
    if not (isinstance(source, str) or callable(source)):
        raise SurefootError(f"a task is a name, an expression, a function, a Reward or a Goal, not {task!r}")
    used_names = find_names(source, world.tasks) if world.commands and isinstance(source, str) else set()
    commands = {name: bounds for name, bounds in world.commands.items() if name in used_names}
    commands |= {**default_commands, **(task.commands if isinstance(task, Reward) else {})}
    physical_signals = world.physical_signal_units if isinstance(world, HasPhysicalSignals) else {}
    check_command_names(commands, {*world.signal_columns, *physical_signals}, world.tasks)
    return Reward(source, world.tasks, commands=commands)
