"""The commands that turn a model into a task's policy, and that fit a simulator to logs."""

from pathlib import Path
from typing import Annotated

import surefoot as sf
from surefoot import registry
from surefoot.cli.options import (
    ColumnsOption,
    ForceOption,
    JsonOption,
    KnobsOption,
    OutputOption,
    ReportOption,
    SeedOption,
    TaskOptions,
)
from surefoot.cli.printing import print_result
from surefoot.cli.settings_help import make_settings_parameter
from surefoot.common.settings import AdaptSettings

ADAPT_SETTINGS_PARAMETER = make_settings_parameter(AdaptSettings, registry.DEFAULT_ADAPTER)


def run_prompt(
    model: str,
    /,
    *,
    output: OutputOption,
    task: TaskOptions = TaskOptions(),
    online: bool = False,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `Model.prompt`, and save the policy.

    Args:
        model: The name of a bundled model, or a directory written by pretrain.
        online: Infer the dynamics context at every step, to follow changes during an episode.
    """
    from surefoot.cli.output_checks import check_policy_output

    check_policy_output(output, force)
    loaded_model = sf.load(model)
    policy = loaded_model.prompt(task.resolve_task(loaded_model.world), online=online)
    policy.save(output, force)
    print_result(policy.evidence, policy, json, [output])


def run_identify(
    world: str,
    /,
    *logs: Path,
    output: OutputOption,
    columns: ColumnsOption = None,
    knobs: KnobsOption = (),
    report: ReportOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.identify`, and save the twin as MJCF.

    Args:
        world: The simulator to fit: a built-in name, an MJCF file or a robot TOML file.
        logs: Log files or directories, in any supported format.
    """
    from surefoot.cli.output_checks import check_report_output, explain_report_failure
    from surefoot.common.paths import check_output_file

    check_output_file(output, force)
    if report is not None:
        check_report_output(report, output, force, output_is_directory=False)
    twin = sf.identify(world, logs, columns=columns, knobs=knobs or None, seed=seed)
    twin.save(output, force)
    if report is not None:
        from surefoot.identification.report import write_report  # matplotlib is slow to import

        with explain_report_failure(report, output):
            write_report(report, twin, force)
    print_result(twin.to_json(), twin, json, [output, report])


def run_adapt(
    model: str,
    /,
    *logs: Path,
    output: OutputOption,
    task: TaskOptions = TaskOptions(),
    method: str = registry.DEFAULT_ADAPTER,
    refine: float | None = None,
    columns: ColumnsOption = None,
    knobs: KnobsOption = (),
    report: ReportOption = None,
    seed: SeedOption = 0,
    settings: Annotated[AdaptSettings, ADAPT_SETTINGS_PARAMETER] = AdaptSettings(),
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.adapt`, and save the policy.

    Args:
        model: The name of a bundled model, or a directory written by pretrain or by import.
        logs: Log files or directories, in any supported format.
        method: The adapter: search, belief, online, found, gat, ugat, pad, refit, direct, or module:object.
        refine: Seconds of fine-tuning a copy of the weights in the twin (the fitted simulator), after the
            search. The default is 0 for a model, and 60 for an imported policy.
    """
    from surefoot.adaptation.report import check_report_supported, write_adaptation_report
    from surefoot.api import load_adaptable
    from surefoot.cli.output_checks import check_policy_output, check_report_output, explain_report_failure

    check_policy_output(output, force)
    source = load_adaptable(model)
    needs_task = isinstance(source, sf.Model) or task.has_task or task.command
    default_task = None if isinstance(source, sf.Model) else source.task
    resolved_task = task.resolve_task(source.world, default_task) if needs_task else None
    registry.resolve_adapter(method)  # rejects an unknown name before the slow fit
    if report is not None:
        check_report_output(report, output, force, output_is_directory=True)
        check_report_supported(source.world)
    twin = None
    if knobs or report is not None:
        twin = sf.identify(source.world, logs, columns=columns, knobs=knobs or None, seed=seed)
    policy = sf.adapt(
        source,
        logs,
        resolved_task,
        method=method,
        refine=refine,
        columns=columns,
        twin=twin,
        settings=settings,
        seed=seed,
    )
    if twin is not None and "twin" in policy.evidence["given"]:
        policy.evidence["seconds"] += twin.seconds  # the fit ran outside `sf.adapt`
    policy.save(output, force)  # before the report, whose video may fail or be interrupted
    if report is not None and twin is not None:
        with explain_report_failure(report, output):
            write_adaptation_report(report, source, resolved_task, policy, twin, force)
    print_result(policy.evidence, policy, json, [output, report])
