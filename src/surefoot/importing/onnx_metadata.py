"""The descriptions that mjlab and holosoma store in an ONNX file's metadata."""

import json
from collections.abc import Mapping
from typing import Any

import pydantic

from surefoot.common.errors import SurefootError
from surefoot.common.validation import validate_input
from surefoot.importing.description import VELOCITY_COMMANDS, Source, make_source

GAIT_MIN_COMMAND = 0.1  # of Unitree's gait clock, in its mjlab and Isaac Lab tasks
_MJLAB_KEYS = {
    "joints": "joint_names",
    "stiffness": "joint_stiffness",
    "damping": "joint_damping",
    "default_pose": "default_joint_pos",
    "action_scale": "action_scale",
    "observation": "observation_names",
}
_MJLAB_TERMS = {
    "joint_pos": "joint_pos_rel",
    "actions": "last_action",
    "command": "velocity_commands",
    "phase": "gait_phase",
}
_HOLOSOMA_KEYS = {"joints": "dof_names", "stiffness": "kp", "damping": "kd", "action_scale": "action_scale"}
_HOLOSOMA_COMMANDS = dict(zip(("lin_vel_x", "lin_vel_y", "ang_vel_yaw"), VELOCITY_COMMANDS, strict=True))
_HOLOSOMA_TERMS: dict[str, dict[str, Any]] = {
    "actions": {"name": "last_action"},
    "dof_pos": {"name": "joint_pos_rel"},
    "dof_vel": {"name": "joint_vel_rel"},
    "command_lin_vel": {"name": "velocity_commands", "select": ["vx", "vy"]},
    "command_ang_vel": {"name": "velocity_commands", "select": ["yaw_rate"]},
    "sin_phase": {"name": "gait_phase", "select": ["sin"], "phases": [0, 0.5]},
    "cos_phase": {"name": "gait_phase", "select": ["cos"], "phases": [0, 0.5]},
}


def read_onnx_metadata(metadata: Mapping[str, str], file_name: str) -> list[Source]:
    """Return the description in `metadata`, or an empty list if it is in no known format."""
    if "observation_units" in metadata:
        raise SurefootError(
            f"{file_name} was exported by Surefoot, so it needs no import; use it as a policy"
        )
    name = f"the metadata of {file_name}"
    if "dof_names" in metadata:
        return [_read_holosoma(metadata, name)]
    return [_read_mjlab(metadata, name)] if "joint_names" in metadata else []


def _read_mjlab(metadata: Mapping[str, str], name: str) -> Source:
    def split_entry(key: str) -> list[str]:
        return [text.strip() for text in metadata[key].split(",")]

    def parse_numbers(key: str) -> list[Any]:
        """Return the comma-separated entries of `key`. One with semicolons is a list."""
        try:
            rows = [[float(number) for number in text.split(";")] for text in split_entry(key)]
        except ValueError as error:
            raise SurefootError(f"{name}: {key} must be comma-separated numbers: {error}") from error
        return [row[0] if len(row) == 1 else row for row in rows]

    values: dict[str, Any] = {"joints": split_entry("joint_names"), "history_layout": "term"}
    values |= {"history_order": "oldest_first", "history_start": "first_frame"}
    notes = []
    for key in ("stiffness", "damping", "default_pose", "action_scale"):
        if metadata.get(_MJLAB_KEYS[key]):
            numbers = parse_numbers(_MJLAB_KEYS[key])
            values[key] = numbers[0] if len(numbers) == 1 else numbers
    stiffness = values.get("stiffness", [])
    if 1.0 in (stiffness if isinstance(stiffness, list) else [stiffness]) and not any(
        parse_numbers("joint_damping") if "damping" in values else []
    ):
        notes.append(f"joint_stiffness 1 and joint_damping 0 in {name} are placeholders, and were ignored")
        del values["stiffness"]
        values.pop("damping", None)
    if "observation_names" in metadata:
        terms: list[dict[str, Any]] = [
            {"name": _MJLAB_TERMS.get(term, term)} for term in split_entry("observation_names")
        ]
        for field, suffix in (("scale", "scale"), ("clip", "clip"), ("history", "history_length")):
            if (key := f"observation_terms_{suffix}") not in metadata:
                continue
            if len(numbers := parse_numbers(key)) != len(terms):
                raise SurefootError(f"{name}: {key} has {len(numbers)} entries for {len(terms)} terms")
            for term, number in zip(terms, numbers, strict=True):
                term[field] = max(1, int(number)) if field == "history" and number in range(10**6) else number
        values["observation"] = terms
        if any(term["name"] == "gait_phase" for term in terms):
            values["gait_min_command"] = GAIT_MIN_COMMAND
    return make_source(name, values, tuple(notes), _MJLAB_KEYS)


class _HolosomaTerm(pydantic.BaseModel):
    scale: float | list[float] = 1.0
    clip: tuple[float, float] | None = None


class _HolosomaGroup(pydantic.BaseModel):
    terms: dict[str, _HolosomaTerm]
    history_length: int = 1


def _read_holosoma(metadata: Mapping[str, str], name: str) -> Source:
    def parse_entry(key: str, *path: str) -> Any:
        """Return the value at `path` within the JSON entry `key`, or None if there is none."""
        try:
            value = json.loads(metadata.get(key, "null"))
        except (ValueError, RecursionError) as error:
            raise SurefootError(f"{name}: {key} is not valid JSON: {error}") from error
        for child_key in path:
            value = value.get(child_key) if isinstance(value, dict) else None
        return value

    values = {key: parse_entry(own_key) for key, own_key in _HOLOSOMA_KEYS.items()}
    values |= {"history_layout": "term", "history_order": "oldest_first", "history_start": "zeros"}
    ranges = {command: parse_entry("command_ranges", key) for key, command in _HOLOSOMA_COMMANDS.items()}
    values["commands"] = {command: bounds for command, bounds in ranges.items() if bounds} or None

    config = "experiment_config"
    values["default_pose"] = parse_entry(config, "robot", "init_state", "default_joint_angles")
    rate = parse_entry(config, "simulator", "config", "sim", "fps")
    decimation = parse_entry(config, "simulator", "config", "sim", "control_decimation")
    if isinstance(rate, int | float) and isinstance(decimation, int) and rate > 0:
        values["period"] = decimation / rate
    gait_path = ("command", "setup_terms", "locomotion_gait", "params", "gait_period")
    values |= {
        "gait_period": parse_entry(config, *gait_path),
        "gait_min_command": 0.01,
        "gait_rest_phase": 0.5,
    }
    if raw_group := parse_entry(config, "observation", "groups", "actor_obs"):
        group = validate_input(_HolosomaGroup, raw_group, source=f"{name}: actor_obs in {config}")
        if clipped_terms := [key for key, term in group.terms.items() if term.clip and term.scale != 1]:
            raise SurefootError(f"{name}: {clipped_terms[0]} has both scale and clip, which is not supported")
        values["observation"] = [
            _HOLOSOMA_TERMS.get(key, {"name": key}) | term.model_dump() | {"history": group.history_length}
            for key, term in sorted(group.terms.items())
        ]
    return make_source(name, values, key_names=_HOLOSOMA_KEYS | {"commands": "command_ranges"})
