"""The read-only commands `list` and `info`."""

from surefoot.cli.options import ColumnsOption, JsonOption
from surefoot.cli.printing import format_outline, print_result


def run_list(*, json: JsonOption = False) -> None:
    """Print the built-in worlds, grids, models, agents and methods."""
    from surefoot.cli.descriptions import describe_builtins

    description = describe_builtins()
    print_result(description, format_outline(description), json)


def run_info(
    subject: str, /, *, world: str | None = None, columns: ColumnsOption = None, json: JsonOption = False
) -> None:
    """Print a description of a world, model, policy, log or ONNX file.

    Args:
        subject: A built-in name, a file or a directory. For an ONNX file, the description lists the tensors
            at which stitch can split it.
        world: For a log: also preprocess it for this environment, and show what was estimated or dropped.
    """
    from surefoot.cli.descriptions import describe_name_or_path

    description = describe_name_or_path(subject, world, columns)
    print_result(description, format_outline(description), json)
