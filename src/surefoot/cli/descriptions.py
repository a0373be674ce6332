"""The JSON records that `list` and `info` print. This imports MuJoCo, so `--help` must not import it."""

from contextlib import suppress
from pathlib import Path

from surefoot import api, registry
from surefoot.benchmark.config import BUILTIN_GRIDS, read_grid
from surefoot.common import storage
from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record
from surefoot.logs import ColumnMapLike, Log, load_logs
from surefoot.logs.preprocessing import bind_logs
from surefoot.logs.preprocessing.pipeline import select_world_for_logs
from surefoot.worlds.capabilities import HasDynamicsParameters
from surefoot.worlds.factory import BUILTIN_ROBOT_FILES, BUILTIN_WORLD_CLASSES
from surefoot.worlds.mujoco.robot_file import read_robot_file

ROBOT_FILE_SUFFIXES = (".xml", ".mjcf", ".urdf", ".toml")


def describe_builtins() -> Record:
    """Return the built-in worlds, grids, models, agents and methods, by name."""
    worlds = {name: {"tasks": [*read_robot_file(path).tasks]} for name, path in BUILTIN_ROBOT_FILES.items()}
    for name in BUILTIN_WORLD_CLASSES:
        with suppress(SurefootError):  # its optional dependency is not installed
            worlds[name] = {"tasks": [*api.make_world(name).tasks]}
    return {
        "worlds": worlds,
        "grids": {name: read_grid(path).title for name, path in BUILTIN_GRIDS.items()},
        "models": registry.BUNDLED_MODELS,
        "agents": registry.BUNDLED_AGENTS,
        "pretraining methods": {
            name: entry.description for name, entry in registry.PRETRAINING_METHODS.items()
        },
        "adaptation methods": {name: entry.description for name, entry in registry.ADAPTERS.items()},
    }


def describe_name_or_path(subject: str, world: str | None, columns: ColumnMapLike) -> Record:
    """Describe a name or path. The name of both a world and a model gives the model, with its world."""
    path = registry.resolve_model_path(subject)
    suffix = path.suffix.lower()
    if (path / storage.MANIFEST_NAME).exists():
        is_policy = storage.read_manifest(path)["kind"] == "policy"
        return _lead_with_checklist(_describe_policy(path) if is_policy else _describe_model(path))
    if suffix == ".onnx":
        return _describe_onnx_file(path)
    if not path.exists() or (path.is_file() and suffix in ROBOT_FILE_SUFFIXES):
        return _describe_world(subject)
    logs = {log.name: _describe_log(log, world) for log in load_logs([path], columns)}
    return {"kind": "log", **logs[str(path)]} if str(path) in logs else {"kind": "folder", "logs": logs}


def _describe_world(subject: str) -> Record:
    world = api.make_world(subject)
    description: Record = {"kind": "world", "name": world.name}
    if world.hardware_exclusion:
        description["check"] = {"hardware defaults": f"not applied: {world.hardware_exclusion}"}
    return description | world.summary()


def _lead_with_checklist(description: Record) -> Record:
    """Return a model's or policy's `description`, with its world's `check` moved to the beginning."""
    if "check" not in description["world"]:
        return description
    return {"kind": description["kind"], "check": description["world"].pop("check")} | description


def _describe_policy(directory: Path) -> Record:
    policy = api.load_policy(directory)
    world = policy.world.summary() if policy.world else {"name": "unknown"}
    commands = {"commands": policy.commands.to_json()} if policy.commands else {}
    return {"kind": "policy", "task": policy.task, **commands, "evidence": policy.evidence, "world": world}


def _describe_model(directory: Path) -> Record:
    model = api.load(directory)
    ranges = {}
    if model.dynamics_ranges and isinstance(model.world, HasDynamicsParameters):
        ranges = model.dynamics_ranges.format_ranges(model.world)
    return {
        "kind": "model",
        "training": model.training,
        "parts": [*model.components],
        "randomised": ranges,
        "world": model.world.summary(),
    }


def _describe_onnx_file(path: Path) -> Record:
    from surefoot.policies.onnx.graph import OnnxGraph  # onnx is slow to import
    from surefoot.stitching.graph_analysis import describe_cut_tensors

    graph = OnnxGraph.from_file(path)
    return {
        "kind": "onnx",
        "inputs": {port.name: str(port) for port in graph.inputs},
        "outputs": {port.name: str(port) for port in graph.outputs},
        "cuts": describe_cut_tensors(graph) if len(graph.inputs) == 1 else {},
    }


def _describe_log(log: Log, world: str | None) -> Record:
    if not world:
        return log.summary()
    episodes = bind_logs(log, select_world_for_logs([log], api.make_world(world)))
    return log.summary() | {"bound": episodes.summary()}
