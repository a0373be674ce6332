"""The entry point: command dispatch, and errors as one line. Only the requested command is imported."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from surefoot.common.arguments import use_flag_names
from surefoot.common.errors import SurefootError, check_choice

if TYPE_CHECKING:
    from cyclopts import CycloptsError

INVALID_INPUT_STATUS = 2
INTERRUPTED_STATUS = 130


class Command(NamedTuple):
    """A subcommand, and its line in the top-level help."""

    entry_point: str  # module:function, within this package
    summary: str


COMMANDS = {
    "demo": Command(
        "demo:run_demo", "Adapt a Go2 to a payload or a Walker to gravity, or stitch two agents."
    ),
    "pretrain": Command("training:run_pretrain", "Train a foundation model with no task rewards."),
    "prompt": Command("adaptation:run_prompt", "Infer the zero-shot policy for a task, a reward or a goal."),
    "import": Command("importing:run_import", "Import another trainer's ONNX policy for a robot."),
    "check": Command("importing:run_check", "Replay a log through its policy, and name any wiring error."),
    "record": Command("evaluation:run_record", "Log a policy in the simulator, in place of a real robot."),
    "identify": Command("adaptation:run_identify", "System identification: fit an MJCF model to logs."),
    "adapt": Command("adaptation:run_adapt", "Adapt a task's policy to the robot that recorded the logs."),
    "evaluate": Command("evaluation:run_evaluate", "Compare policies' returns, falls, torque and power."),
    "margins": Command("margins:run_margins", "Find the delay, payload or push at which a policy fails."),
    "play": Command("evaluation:run_play", "Watch a policy in a live viewer, and set its commands by key."),
    "export": Command("evaluation:run_export", "Write a policy as an ONNX graph from obs to action."),
    "stitch": Command(
        "stitching:run_stitch", "Join one agent's encoder to another's controller, with no training."
    ),
    "train": Command("training:run_train", "Train a single-task agent, by PPO or by DAgger."),
    "collect": Command("training:run_collect", "Write reward-free exploration data."),
    "bench": Command(
        "benchmark:run_bench", "Run or resume a grid of methods, dynamics shifts, tasks and seeds."
    ),
    "list": Command("info:run_list", "Show the built-in worlds, tasks, models and methods."),
    "info": Command("info:run_info", "Describe a world, model, policy, log or ONNX file."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line on `arguments`, which default to the process's own."""
    name, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name in ("-h", "--help"):
            _print_usage()
        elif name == "--version":
            from importlib.metadata import version

            print(version("surefoot"))
        else:
            with use_flag_names():
                _run_command(name, command_arguments)
    except (SurefootError, OSError) as error:
        print("surefoot:", *str(error).split(), file=sys.stderr)
        sys.exit(INVALID_INPUT_STATUS)
    except KeyboardInterrupt as interrupt:
        print(f"surefoot: {str(interrupt) or 'interrupted'}", file=sys.stderr)
        sys.exit(INTERRUPTED_STATUS)


def _print_usage() -> None:
    print("Usage: surefoot COMMAND [--help]\n")
    print("One robot policy for any task, adapted to changed physics from a short log.\n")
    for name, command in COMMANDS.items():
        print(f"  {name:10}{command.summary}")


def _run_command(name: str, arguments: list[str]) -> None:
    from pkgutil import resolve_name

    from cyclopts import App, CycloptsError, Parameter

    command = COMMANDS[check_choice("command", name, COMMANDS)]
    app = App(
        name="surefoot",
        default_parameter=Parameter(negative=()),
        result_action="return_none",
        suppress_keyboard_interrupt=False,
    )
    app.command(resolve_name(f"surefoot.cli.{command.entry_point}"), name=name, help=command.summary)
    try:
        app([name, *arguments], print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise SurefootError(_format_parse_error(error)) from error


def _format_parse_error(error: "CycloptsError") -> str:
    """Return the message of `error`, or a shorter one if it wraps a setting's validation error."""
    import pydantic

    from surefoot.common.validation import format_validation_error

    cause = error.__cause__
    if isinstance(cause, pydantic.ValidationError) and error.argument:
        return format_validation_error(cause.errors()[0], error.argument.name)
    return str(cause if isinstance(cause, SurefootError) else error)
