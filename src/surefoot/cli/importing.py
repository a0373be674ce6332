"""The commands that import another trainer's policy, and that check a policy's wiring against a log."""

from pathlib import Path
from typing import Annotated

import surefoot as sf
from surefoot.cli.options import MULTIPLE_VALUES, ColumnsOption, ForceOption, JsonOption, OutputOption
from surefoot.cli.printing import print_result


def run_import(
    policy: Path,
    /,
    *,
    robot: str,
    output: OutputOption,
    config: Annotated[tuple[Path, ...], MULTIPLE_VALUES] = (),
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.import_policy`, and save the policy.

    Args:
        policy: The ONNX file. Its mjlab or holosoma metadata is read, if it has any.
        robot: An MJCF file, a robot TOML file, menagerie:NAME/FILE.xml or a built-in robot's name.
        config: Descriptions of what the metadata lacks: Unitree's deploy.yaml, Isaac Lab's IO descriptors,
            or a policy TOML file.
    """
    from surefoot.cli.output_checks import check_policy_output

    check_policy_output(output, force)
    imported_policy = sf.import_policy(policy, robot, config)
    imported_policy.save(output, force)
    print_result(imported_policy.evidence, imported_policy, json, [output])


def run_check(policy: Path, log: Path, /, *, columns: ColumnsOption = None, json: JsonOption = False) -> None:
    """Call `sf.check_wiring`. The exit status is 0 whether or not the wiring is consistent.

    Args:
        policy: The saved policy that was running when the log was recorded.
        log: A log with the sensor readings and the joint targets of every control step.
    """
    report = sf.check_wiring(policy, log, columns=columns)
    print_result(report.to_json(), report, json)
