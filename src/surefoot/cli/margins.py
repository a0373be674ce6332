"""The command that finds where a policy starts to fail."""

import sys
from pathlib import Path
from typing import Annotated

import surefoot as sf
from surefoot.cli.options import (
    MULTIPLE_VALUES,
    ColumnsOption,
    ForceOption,
    JsonOption,
    ReportOption,
    SeedOption,
    TaskOptions,
    VaryOption,
    WorldOption,
    make_target_world,
)
from surefoot.cli.printing import print_result
from surefoot.common.errors import SurefootError


def run_margins(
    policy: Path,
    /,
    *logs: Path,
    log: Annotated[tuple[Path, ...], MULTIPLE_VALUES] = (),
    columns: ColumnsOption = None,
    task: TaskOptions = TaskOptions(),
    vary: VaryOption = (),
    world: WorldOption = None,
    episodes: int | None = None,
    seconds: float | None = None,
    report: ReportOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.measure_margins`. The exit status is 0 wherever the policy fails.

    Args:
        policy: A saved policy's directory, the name of a bundled agent, or an ONNX file.
        logs: Logs of the real robot, whose position is then marked on each axis.
        log: The same as LOGS.
        episodes: Episodes per axis; more give narrower intervals. The default is from 24 to 64.
        seconds: The duration of an episode. The default is 4 for a robot that starts standing.
    """
    from surefoot.common.paths import check_output_file

    if report is not None:
        check_output_file(report, force)
    loaded_policy = sf.load_policy(policy)
    target_world = make_target_world(loaded_policy, world, vary)
    default_task = loaded_policy.task or target_world.tasks.get("reward")
    has_task = task.has_task or task.command or default_task
    result = sf.measure_margins(
        loaded_policy,
        [*logs, *log] or None,
        task=task.resolve_task(target_world, default_task) if has_task else None,
        world=target_world,
        columns=columns,
        episodes=episodes,
        seconds=seconds,
        seed=seed,
    )
    print_result(result.to_json(), result, json)  # before the report, which may fail or be interrupted
    if report is not None:
        from surefoot.margins.report import write_report  # matplotlib is slow to import

        try:
            video_error = write_report(report, result, force)
        except (SurefootError, OSError) as error:
            raise SurefootError(f"the report {report} failed: {error}") from error
        print(f"wrote {report}" + (f", with {video_error}" if video_error else ""), file=sys.stderr)
