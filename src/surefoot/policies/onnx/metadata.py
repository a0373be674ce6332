"""The metadata of an exported policy. Every value is a JSON string."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pydantic

from surefoot.common.commands import NO_COMMANDS, CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.policies.onnx.graph import OnnxGraph
from surefoot.policies.specs import check_array
from surefoot.policies.stages.chain import StageChain
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasSettings
from surefoot.worlds.policy_interface import PolicyInterface
from surefoot.worlds.safe_action import compute_safe_action


def build_metadata(
    world: World,
    task: str | None,
    observes_images: bool = False,
    action_order: np.ndarray | slice = slice(None),
) -> dict[str, str]:
    """Return the metadata of an export. `action_order` indexes `world.actions` for each of its actions."""
    observation_names = () if observes_images else world.observation
    action_names = np.array(world.actions)[action_order].tolist()
    entries: dict[str, Any] = {"world": world.name, "task": task, "control_period": world.period}
    if isinstance(world, HasSettings):
        entries["world_settings"] = world.settings
    if observes_images:
        entries["observation_picture"] = {"shape": world.image_shape, "range": [0, 255]}
    entries |= {
        "observation_names": observation_names,
        "observation_units": [world.units.get(name, "") for name in observation_names],
        "action_is_one_hot": world.is_discrete,
        "action_names": action_names,
        "action_units": [world.units.get(name) or world.action_unit for name in action_names],
        "action_low": world.action_low[action_order].tolist(),
        "action_high": world.action_high[action_order].tolist(),
        "safe_action": compute_safe_action(world)[action_order].tolist(),
    }
    return {name: json.dumps(value) for name, value in entries.items()}


def build_command_metadata(commands: CommandSpec) -> dict[str, str]:
    """Return the entries that describe the `command` input, or none if there are no commands."""
    entries = {
        "command_names": list(commands),
        "command_low": commands.low.tolist(),
        "command_high": commands.high.tolist(),
    }
    return {name: json.dumps(value) for name, value in entries.items() if value}


def build_stage_metadata(chain: StageChain, world: World) -> dict[str, str]:
    """Return the entries that describe the servos and the sensor noise of a policy with stages."""
    action_spec = chain.action.spec
    entries = {
        "action_units": [world.units.get(term, "") for term in action_spec.position_terms],
        "action_low": (action_spec.offset - action_spec.scale).tolist(),
        "action_high": (action_spec.offset + action_spec.scale).tolist(),
        "action_kp": action_spec.kp.tolist(),
        "action_kd": action_spec.kd.tolist(),
        "action_rate_limit": action_spec.rate_limit.tolist(),
        "action_position_names": action_spec.position_terms,
        "observation_noise": chain.observation.spec.noise.tolist(),
    }
    return {name: json.dumps(value) for name, value in entries.items()}


def read_observation_noise(graph: OnnxGraph) -> np.ndarray | None:
    """Return the standard deviations (obs_dim,) of the simulated sensor noise, or None if there is none."""
    if "observation_units" not in graph.metadata:  # another exporter's file
        return None
    noise = _read_entry(graph, "observation_noise", list[float])
    if noise is None:
        return None
    check_array("the metadata entry observation_noise", np.array(noise), (graph.inputs[0].row_size,), 0)
    return np.array(noise)


def read_commands(graph: OnnxGraph) -> CommandSpec:
    """Return the names and ranges of the graph's `command` input, which are empty if it has none."""
    if not graph.command_port:
        return NO_COMMANDS
    names = _read_entry(graph, "command_names", list[str]) or []
    lows = _read_entry(graph, "command_low", list[float]) or []
    highs = _read_entry(graph, "command_high", list[float]) or []
    if {len(names), len(set(names)), len(lows), len(highs)} != {graph.command_port.row_size}:
        raise SurefootError(
            f"this policy's command input is {graph.command_port}, so its metadata entries command_names, "
            f"command_low and command_high must each list {graph.command_port.row_size} values, "
            "with distinct names"
        )
    return CommandSpec({name: (low, high) for name, low, high in zip(names, lows, highs, strict=True)})


def read_interface(graph: OnnxGraph) -> PolicyInterface:
    """Return the interface that Surefoot's metadata declares.

    Other exporters use the same keys for names in other formats, so names are read only alongside units.
    """
    observation_names = None
    action_names = None
    period = None
    if "observation_units" in graph.metadata:
        observation_names = _read_entry(graph, "observation_names", tuple[str, ...])
    if "action_units" in graph.metadata:
        action_names = _read_entry(graph, "action_names", tuple[str, ...])
        period = _read_entry(graph, "control_period", float)
    return PolicyInterface(observation_names or (), action_names or (), period)


def read_safe_action(graph: OnnxGraph) -> list[float] | None:
    return _read_entry(graph, "safe_action", list[pydantic.FiniteFloat])


def read_task(graph: OnnxGraph) -> str | None:
    """Return the reward expression, or None if the entry is absent or in another exporter's format."""
    with suppress(KeyError, ValueError):
        if isinstance(task := json.loads(graph.metadata["task"]), str):
            return task
    return None


def _read_entry(graph: OnnxGraph, name: str, annotation: Any) -> Any:
    """Return the entry `name` validated against the type `annotation`, or None if it is absent."""
    if name not in graph.metadata:
        return None
    try:
        return pydantic.TypeAdapter(annotation).validate_json(graph.metadata[name])
    except pydantic.ValidationError as error:
        raise SurefootError(
            f"this policy's metadata entry {name} is corrupted ({error.errors()[0]['msg']}); export it again"
        ) from error
