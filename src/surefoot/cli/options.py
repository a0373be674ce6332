"""The options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

import surefoot as sf
from surefoot.common.config_parsing import parse_assignments
from surefoot.common.errors import SurefootError, make_unknown_name_error

if TYPE_CHECKING:
    from surefoot.worlds.tasks import Task

MULTIPLE_VALUES = Parameter(consume_multiple=True, show_default=False)

OutputOption = Annotated[Path, Parameter(name=["--output", "-o"], help="The output path.")]
ForceOption = Annotated[bool, Parameter(help="Overwrite existing outputs.")]
JsonOption = Annotated[bool, Parameter(help="Print only the result, as JSON.")]
SeedOption = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32), help="The random seed.")]
ColumnsOption = Annotated[
    Path | None, Parameter(help="Column map: a TOML file from the robot's channels to the log's columns.")
]
ReportOption = Annotated[Path | None, Parameter(help="Also write a self-contained HTML report.")]
KnobsOption = Annotated[
    tuple[str, ...],
    MULTIPLE_VALUES,
    Parameter(help="The dynamics parameters that the fit may change, such as mass damping delay."),
]
VaryOption = Annotated[
    tuple[str, ...],
    MULTIPLE_VALUES,
    Parameter(help="Dynamics parameters or environment settings to change, such as gravity=24 mass=1.3x."),
]
WorldOption = Annotated[
    str | None,
    Parameter(
        help="The environment to run in, such as an MJCF file from identify. The default is the policy's."
    ),
]


@Parameter(name="*")
@dataclass(frozen=True)
class TaskOptions:
    """The three mutually exclusive ways to give a task, and its run-time commands.

    Args:
        task: A named task, such as walk.
        reward: A reward expression over signals, such as "stand * near(speed_x, -2, 1)".
        goal: Signal values to reach and hold, such as height=0.9 upright=1.
        command: The task's run-time commands, such as v=-1..2 h=0.9..1.3: variables of the reward or the goal
            that are inputs of the policy. For evaluate, v=1 holds one constant.
    """

    task: str | None = None
    reward: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    goal: Annotated[tuple[str, ...], MULTIPLE_VALUES] = ()
    command: Annotated[tuple[str, ...], MULTIPLE_VALUES] = ()

    @property
    def has_task(self) -> bool:
        return bool(self.task or self.reward or self.goal)

    def resolve_task(self, world: "sf.World", default: str | None = None) -> "Task":
        """Return the task that was given, or else `default`."""
        from surefoot.common.commands import parse_commands  # imports NumPy

        num_given = sum(map(bool, (self.task, self.reward, self.goal)))
        if num_given > 1 or not (num_given or default):
            raise SurefootError(
                "give exactly one of --task NAME, --reward EXPRESSION and --goal SIGNAL=VALUE"
            )
        if self.task and self.task not in world.tasks:
            raise make_unknown_name_error("task", self.task, [*world.tasks, "--reward EXPRESSION"])
        commands = parse_commands(self.command)
        if self.goal:
            return sf.Goal(parse_assignments(self.goal), commands=commands)
        return sf.Reward(self.task or self.reward or str(default), commands=commands)


def make_target_world(policy: "sf.Policy", world: str | None, vary: tuple[str, ...]) -> "sf.World":
    """Return `world`, or else the policy's own, with the changes in `vary`."""
    return sf.make_world(world or policy.world, like=policy.world).vary(parse_assignments(vary))
