"""The descriptions in YAML: Unitree's `deploy.yaml`, and Isaac Lab's IO descriptors."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pydantic
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from surefoot.common.config_parsing import read_config_text
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.validation import validate_input
from surefoot.importing.description import CENTER_OF_MASS, VELOCITY_COMMANDS, Source, make_source
from surefoot.importing.onnx_metadata import GAIT_MIN_COMMAND

_LIMB_SIDES = ("left", "right")
_LEG_JOINTS = ("hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_pitch", "ankle_roll")
_ARM_JOINTS = (
    "shoulder_pitch",
    "shoulder_roll",
    "shoulder_yaw",
    "elbow",
    "wrist_roll",
    "wrist_pitch",
    "wrist_yaw",
)
SDK_JOINT_ORDERS = (  # the motor order of Unitree's SDK, for its quadrupeds and for the G1
    [f"{leg}_{joint}_joint" for leg in ("FR", "FL", "RR", "RL") for joint in ("hip", "thigh", "calf")],
    [
        *(f"{side}_{joint}_joint" for side in _LIMB_SIDES for joint in _LEG_JOINTS),
        *(f"waist_{axis}_joint" for axis in ("yaw", "roll", "pitch")),
        *(f"{side}_{joint}_joint" for side in _LIMB_SIDES for joint in _ARM_JOINTS),
    ],
)
_UNITREE_COMMANDS = dict(zip(("lin_vel_x", "lin_vel_y", "ang_vel_z"), VELOCITY_COMMANDS, strict=True))
_UNITREE_KEYS = {
    "period": "step_dt",
    "joints": "joint_ids_map",
    "default_pose": "default_joint_pos",
    "action_scale": "actions.JointPositionAction.scale",
    "action_offset": "actions.JointPositionAction.offset",
    "observation": "observations",
    "gait_period": "observations.gait_phase.params.period",
}
_ISAAC_KEYS = {
    "period": "scene.dt",
    "joints": "joint_names",
    "default_pose": "default_joint_pos",
    "stiffness": "default_joint_stiffness",
    "damping": "default_joint_damping",
    "observation": "observations.policy",
}
_HISTORY_CONVENTIONS = {
    "history_layout": "term",
    "history_order": "oldest_first",
    "history_start": "first_frame",
}
_UNCLIPPED = (-math.inf, math.inf)


class _TupleConstructor(SafeConstructor):
    """A safe constructor that also reads the tuples that PyYAML's `dump` writes."""


_TupleConstructor.add_constructor(
    "tag:yaml.org,2002:python/tuple",
    lambda constructor, node: constructor.construct_sequence(node, deep=True),
)


def read_policy_yaml(path: Path, robot_joints: Collection[str]) -> Source:
    """Read either format, which is detected from the keys. `robot_joints` are the robot's actuated joints."""
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _TupleConstructor
    try:
        document = parser.load(read_config_text(path, "YAML"))
    except SurefootError:  # it is a ValueError
        raise
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"{getattr(error, 'problem', '')}, in line {mark.line + 1}" if mark else error
        raise SurefootError(f"{path} cannot be read as YAML: {cause}") from error
    keys = set(document) if isinstance(document, dict) else set()
    if keys & {"joint_ids_map", "step_dt"}:
        return _convert_unitree(validate_input(_UnitreeFile, document, source=str(path)), path, robot_joints)
    if "articulations" in keys:
        return _convert_isaac(validate_input(_IsaacFile, document, source=str(path)), path)
    raise SurefootError(
        f"{path} has neither joint_ids_map, as Unitree's deploy.yaml does, nor articulations, as Isaac Lab's "
        "IO descriptors do"
    )


class _Processing(pydantic.BaseModel):
    """A term's processing. Each key is required, so that a misspelled one is not read as its default."""

    clip: tuple[float, float] | None
    scale: float | list[float] | None
    history_length: int

    def to_values(self) -> dict[str, Any]:
        scale = 1.0 if self.scale is None else self.scale
        return {"clip": self.clip or _UNCLIPPED, "scale": scale, "history": self.history_length or 1}


class _UnitreeTerm(_Processing):
    params: dict[str, Any] | None = None


class _JointAction(pydantic.BaseModel):
    clip: list[tuple[float, float]] | None
    scale: float | list[float]
    offset: float | list[float]


class _UnitreeAction(_JointAction):
    joint_ids: list[pydantic.NonNegativeInt] | None = None


class _UnitreeActions(pydantic.BaseModel, extra="forbid"):
    JointPositionAction: _UnitreeAction


class _UnitreeCommand(pydantic.BaseModel):
    ranges: dict[str, tuple[float, float] | None]


class _UnitreeFile(pydantic.BaseModel):
    joint_ids_map: list[pydantic.NonNegativeInt] = pydantic.Field(min_length=1)
    step_dt: float
    stiffness: list[float]
    damping: list[float]
    default_joint_pos: list[float]
    commands: dict[str, _UnitreeCommand] | None = None
    actions: _UnitreeActions
    observations: dict[str, _UnitreeTerm]


def _convert_unitree(file: _UnitreeFile, path: Path, robot_joints: Collection[str]) -> Source:
    sdk_indices = file.joint_ids_map
    if len(set(sdk_indices)) < len(sdk_indices):
        raise SurefootError(f"{path}: joint_ids_map repeats an index")
    action = file.actions.JointPositionAction
    values: dict[str, Any] = _HISTORY_CONVENTIONS | {
        "period": file.step_dt,
        "default_pose": file.default_joint_pos,
        "action_scale": action.scale,
        "action_offset": action.offset,
        "target_clip": action.clip,
        "observation": [{"name": name} | term.to_values() for name, term in file.observations.items()],
    }
    for key, gains in (("stiffness", file.stiffness), ("damping", file.damping)):
        if max(sdk_indices) >= len(gains):
            raise SurefootError(
                f"{path}: {key} has {len(gains)} values, but joint_ids_map has the index {max(sdk_indices)}"
            )
        values[key] = [gains[index] for index in sdk_indices]

    notes = []
    for order in SDK_JOINT_ORDERS:
        if len(order) == len(file.stiffness) and set(robot_joints) <= set(order):
            values["joints"] = [order[index] for index in sdk_indices]
            notes.append(f"joint_ids_map indexes Unitree's SDK order: {format_names(order[:4])} and so on")
    if action.joint_ids is not None:
        if "joints" not in values or max(action.joint_ids, default=0) >= len(sdk_indices):
            raise SurefootError(f"{path}: actions.JointPositionAction.joint_ids names no known joints")
        values["action_joints"] = [values["joints"][index] for index in action.joint_ids]
    if command := (file.commands or {}).get("base_velocity"):
        if missing_keys := [key for key in _UNITREE_COMMANDS if not command.ranges.get(key)]:
            raise SurefootError(f"{path}: commands.base_velocity.ranges.{missing_keys[0]} is missing")
        ranges = {name: command.ranges[key] or () for key, name in _UNITREE_COMMANDS.items()}
        values["commands"] = {
            name: bounds if len(set(bounds)) > 1 else min(bounds) for name, bounds in ranges.items()
        }
    for name, term in file.observations.items():
        parameters = term.params or {}
        if name == "gait_phase":
            values |= {"gait_period": parameters.get("period"), "gait_min_command": GAIT_MIN_COMMAND}
        if unknown_keys := sorted(parameters.keys() - {"period", "command_name"}):
            raise SurefootError(f"{path}: observations.{name}.params.{unknown_keys[0]} is not supported")
    return make_source(str(path), values, tuple(notes), _UNITREE_KEYS)


class _IsaacAction(_JointAction):
    name: str
    joint_names: list[str]


class _IsaacArticulation(pydantic.BaseModel):
    joint_names: list[str]
    default_joint_pos: list[float]
    default_joint_stiffness: list[float]
    default_joint_damping: list[float]


class _IsaacTerm(pydantic.BaseModel):
    name: str
    overloads: _Processing
    joint_names: list[str] | None = None
    joint_pos_offsets: list[float] | None = None
    joint_vel_offsets: list[float] | None = None
    extras: dict[str, Any] = {}


class _IsaacObservations(pydantic.BaseModel):
    policy: list[_IsaacTerm]


class _IsaacArticulations(pydantic.BaseModel):
    robot: _IsaacArticulation


class _IsaacScene(pydantic.BaseModel):
    dt: float


class _IsaacFile(pydantic.BaseModel):
    actions: list[_IsaacAction]
    articulations: _IsaacArticulations
    observations: _IsaacObservations
    scene: _IsaacScene


def _convert_isaac(file: _IsaacFile, path: Path) -> Source:
    action_names = [action.name for action in file.actions]
    if action_names != ["joint_position_action"]:
        raise SurefootError(
            f"{path}: actions must be one joint_position_action, not {format_names(action_names)}"
        )
    if modified_terms := [term.name for term in file.observations.policy if term.extras.get("modifiers")]:
        raise SurefootError(f"{path}: the modifiers of {modified_terms[0]} are not supported")
    action = file.actions[0]
    robot = file.articulations.robot
    values: dict[str, Any] = _HISTORY_CONVENTIONS | {
        "period": file.scene.dt,
        "joints": robot.joint_names,
        "default_pose": robot.default_joint_pos,
        "action_joints": action.joint_names,
        "action_scale": action.scale,
        "action_offset": action.offset,
        "target_clip": action.clip,
        "velocity_site": CENTER_OF_MASS,
        "observation": [
            {
                "name": term.name,
                "select": term.joint_names,
                "offset": term.joint_pos_offsets or term.joint_vel_offsets,
            }
            | term.overloads.to_values()
            for term in file.observations.policy
        ],
    }
    if not all(robot.default_joint_stiffness):  # an explicit actuator model has no gains in the simulator
        note = f"default_joint_stiffness in {path} has zeros, so its gains were ignored"
        return make_source(str(path), values, (note,), _ISAAC_KEYS)
    values |= {"stiffness": robot.default_joint_stiffness, "damping": robot.default_joint_damping}
    return make_source(str(path), values, key_names=_ISAAC_KEYS)
