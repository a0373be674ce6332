"""The commands that run or export a policy."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

import surefoot as sf
from surefoot.cli.options import (
    ForceOption,
    JsonOption,
    OutputOption,
    SeedOption,
    TaskOptions,
    VaryOption,
    WorldOption,
    make_target_world,
)
from surefoot.cli.printing import print_result
from surefoot.common.errors import SurefootError


def run_record(
    policy: Path,
    /,
    *,
    output: OutputOption,
    steps: int = 5000,
    vary: VaryOption = (),
    world: WorldOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.record`, and save the log.

    Args:
        policy: A saved policy's directory, the name of a bundled agent, or an ONNX file.
        steps: Control steps to log.
    """
    from surefoot.cli.output_checks import check_log_output

    check_log_output(output, force)
    loaded_policy = sf.load_policy(policy)
    log = sf.record(make_target_world(loaded_policy, world, vary), loaded_policy, steps, seed=seed)
    log.save(output, force)
    print_result(log.summary(), log, json, [output])


def run_evaluate(
    *policies: Path,
    task: TaskOptions = TaskOptions(),
    vary: VaryOption = (),
    world: WorldOption = None,
    episodes: int = 20,
    video: Path | None = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.evaluate`, and optionally `sf.video`.

    Args:
        policies: Saved policies' directories, bundled agents or ONNX files. They run from the same initial
            states and commands, on their own task unless one is given.
        episodes: Episodes per policy.
        video: Also write a side-by-side video, as .mp4 or .gif.
    """
    from surefoot.evaluation.nominal_behavior import create_nominal_behavior_reward, has_nominal_behavior
    from surefoot.evaluation.video import VideoUnavailableError, check_video_path
    from surefoot.worlds.tasks import Task

    if video is not None:
        check_video_path(video, force)
    if not policies:
        raise SurefootError("name at least one policy to evaluate")
    loaded_policies = {str(path): sf.load_policy(path) for path in policies}
    first_policy = loaded_policies[str(policies[0])]
    target_world = make_target_world(first_policy, world, vary)
    saved_tasks = {policy.task for policy in loaded_policies.values()}
    if len(saved_tasks) > 1 and not task.has_task:
        raise SurefootError(
            "these policies were made for different tasks; choose one with --task, --reward or --goal"
        )
    default_task = saved_tasks.pop() or target_world.tasks.get("reward")
    resolved_task: Task
    if not (task.has_task or task.command or default_task) and has_nominal_behavior(first_policy):
        resolved_task = create_nominal_behavior_reward(first_policy)
    else:
        resolved_task = task.resolve_task(target_world, default_task)
    evaluation = sf.evaluate(target_world, resolved_task, loaded_policies, episodes=episodes, seed=seed)
    print_result(evaluation.to_json(), evaluation, json)  # before the video, which may fail or be interrupted
    if video is not None:
        try:
            sf.video(target_world, resolved_task, loaded_policies, video, seed=seed, force=force)
            print(f"wrote {video}", file=sys.stderr)
        except VideoUnavailableError as error:
            print(error, file=sys.stderr)


def run_play(
    policy: Path,
    /,
    *,
    vary: VaryOption = (),
    world: WorldOption = None,
    seconds: Annotated[float | None, Parameter(validator=validators.Number(gt=0))] = None,
    seed: SeedOption = 0,
) -> None:
    """Run a policy in MuJoCo's viewer, in real time.

    Args:
        policy: A saved policy's directory, or an ONNX file. In the window, the arrow keys set its commands,
            Enter restores them, Space pauses and Backspace resets.
        seconds: Close the window after this wall time. By default it stays open.
    """
    from surefoot.evaluation.live_viewer import run_viewer
    from surefoot.evaluation.play_session import PlaySession
    from surefoot.worlds.capabilities import require_simulator

    loaded_policy = sf.load_policy(policy)
    simulator = require_simulator(make_target_world(loaded_policy, world, vary), "play")
    run_viewer(PlaySession(simulator, loaded_policy, seed), seconds)


def run_export(
    policy: Path,
    /,
    *,
    output: OutputOption,
    drop_in: bool = False,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call the policy's `export`, and print the graph's interface.

    Args:
        policy: A saved policy's directory, the name of a bundled agent, or an ONNX file.
        drop_in: For an imported policy: keep the source file's port names, shapes, scaling and metadata, so
            that the output replaces that file in your own deployment code.
    """
    loaded_policy = sf.load_policy(policy)
    if drop_in:
        _export_drop_in(loaded_policy, output, force, json)
        return
    loaded_policy.export(output, force)
    interface = _describe_interface(loaded_policy)
    text = f"obs {interface['obs']} to action {interface['action']}, in batches"
    if interface["control_period"] is not None:
        text += f", every {interface['control_period']:g} s"
    if loaded_policy.commands:
        text += f"; command {interface['command']} is {loaded_policy.commands}"
    if "memory" in interface:
        text += f"; memory {interface['memory']} is zeros at first, and then the previous next_memory"
    print_result(interface, text, json, [output])


def _export_drop_in(policy: "sf.Policy", output: Path, force: bool, as_json: bool) -> None:
    """Write an imported policy with its source file's interface, and print that interface."""
    from surefoot.policies.imported.policy import ImportedPolicy  # onnx is slow to import

    if not isinstance(policy, ImportedPolicy):
        raise SurefootError("--drop-in needs a policy from surefoot import; export this one without it")
    policy.export(output, force, drop_in=True)
    graph = policy.network.source
    interface = {
        "inputs": {port.name: port.shape for port in graph.inputs},
        "outputs": {port.name: port.shape for port in graph.outputs},
        "control_period": policy.world.period,
    }
    inputs, outputs = (
        ", ".join(f"{port.name} {port}" for port in ports) for ports in (graph.inputs, graph.outputs)
    )
    print_result(interface, f"{inputs} to {outputs}, as in the source file", as_json, [output])


def _describe_interface(policy: "sf.Policy") -> dict[str, Any]:
    """Return the exported graph's port sizes without the batch axis, and its control period in seconds."""
    graph = getattr(policy, "graph", None)
    interface: dict[str, Any] = {
        "obs": graph.inputs[0].shape[1:] if graph else len(policy.require_world().observation),
        "action": graph.action_port.shape[1:] if graph else len(policy.require_world().actions),
        "control_period": policy.world.period if policy.world else None,
    }
    if policy.commands:
        interface |= {"command": len(policy.commands), "commands": policy.commands.to_json()}
    if memory_dim := getattr(policy, "memory_dim", 0):
        interface["memory"] = memory_dim
    return interface
