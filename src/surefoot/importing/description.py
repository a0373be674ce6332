"""The schema of a policy TOML file. Every other description format is converted to it."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import Field

from surefoot.common.config_parsing import read_toml
from surefoot.common.errors import SurefootError, check_choice
from surefoot.common.validation import validate_input
from surefoot.policies.specs import MAX_HISTORY
from surefoot.worlds.mujoco.robot_file import Bounds, NonNegative, Number, Period, Positive

VELOCITY_COMMANDS = ("vx", "vy", "yaw_rate")
CENTER_OF_MASS = "center_of_mass"  # as a `velocity_site`: that of the base body
TERM_NAMES = (
    "base_lin_vel",
    "base_ang_vel",
    "projected_gravity",
    "base_pos_z",
    "joint_pos",
    "joint_pos_rel",
    "joint_vel_rel",
    "last_action",
    "velocity_commands",
    "gait_phase",
    "signals",
)
_TERM_SYNONYMS = {
    "keyboard_velocity_commands": "velocity_commands",
    "joint_vel": "joint_vel_rel",
    "generated_commands": "velocity_commands",
}
_PER_JOINT_HINT = "a number, a list in the order of joints, or a table by joint name"
HINTS = {  # the expected value of a key, appended to its errors
    "period": 'the seconds between control steps, such as 0.02 or "1/30"',
    "observation": 'a list of terms in the order of the input, such as ["base_ang_vel", "joint_pos_rel"]',
    "default_pose": f"the name of a keyframe, or in rad {_PER_JOINT_HINT}",
    **dict.fromkeys(["action_scale", "action_offset", "stiffness", "damping"], _PER_JOINT_HINT),
    "commands": "a table of NAME = [low, high], such as vx, vy and yaw_rate",
    "gait_period": "the seconds of one gait cycle",
    "history_layout": '"term" for the history of each term in turn, or "frame" for frame after frame',
    "joints": "the joints' names, in the policy's order",
    "action_joints": "the names of the joints that the policy's outputs command, in order",
}

Names = Annotated[tuple[str, ...], Field(min_length=1)]
History = Annotated[int, Field(strict=True, ge=1, le=MAX_HISTORY)]
Limit = Annotated[float, Field(strict=True)]  # may be infinite


def _check_limits(limits: tuple[float, float]) -> tuple[float, float]:
    if not limits[0] < limits[1]:
        raise ValueError("low must be less than high")
    return limits


Limits = Annotated[tuple[Limit, Limit], pydantic.AfterValidator(_check_limits)]


class TermDescription(pydantic.BaseModel, frozen=True, extra="forbid"):
    """An entry of `observation`. A string is the same as a table with only `name`."""

    name: str
    scale: Number | tuple[Number, ...] | None = None
    clip: Limits | None = None  # applied before `scale`
    offset: Number | tuple[Number, ...] | None = None  # subtracted first; joint_pos_rel has the default pose
    history: History | None = None
    select: Names | None = None  # the joints, commands, signals or clock functions, in order
    phases: Annotated[tuple[Number, ...], Field(min_length=1)] | None = None  # of gait_phase, in cycles

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @pydantic.field_validator("name")
    @classmethod
    def _resolve_name(cls, name: str) -> str:
        return check_choice("term", _TERM_SYNONYMS.get(name, name), TERM_NAMES)


class PolicyDescription(pydantic.BaseModel, frozen=True, extra="forbid"):
    """What one source says about a policy. A key that it does not give is None."""

    period: Period | None = None
    joints: Names | None = None
    action_joints: Names | None = None
    default_pose: Number | tuple[Number, ...] | dict[str, Number] | str | None = None
    action_scale: Positive | tuple[Positive, ...] | dict[str, Positive] | None = None
    action_offset: Number | tuple[Number, ...] | dict[str, Number] | None = None
    action_clip: Positive | None = None  # of the network's output
    target_clip: tuple[Limits, ...] | None = None  # of each joint target
    stiffness: Positive | tuple[Positive, ...] | dict[str, Positive] | None = None
    damping: NonNegative | tuple[NonNegative, ...] | dict[str, NonNegative] | None = None
    observation: Annotated[tuple[TermDescription, ...], Field(min_length=1)] | None = None
    history: History | None = None
    history_layout: Literal["term", "frame"] | None = None
    history_order: Literal["oldest_first", "newest_first"] | None = None
    history_start: Literal["first_frame", "zeros"] | None = None
    gait_period: Annotated[Period | Positive, Field(union_mode="left_to_right")] | None = None
    gait_min_command: NonNegative | None = None  # below this norm of the commands, the clock rests
    gait_rest_phase: Number | None = None  # in cycles; by default a resting clock's outputs are 0
    velocity_site: str | None = None
    commands: dict[str, Bounds | Number] | None = None
    override: tuple[str, ...] = ()  # the keys for which this source replaces the others


class Source(NamedTuple):
    """A description, where it is from, and what was assumed in reading it."""

    name: str
    description: PolicyDescription
    notes: tuple[str, ...] = ()
    key_names: dict[str, str] = {}  # the source's own name for a key, where it differs  # noqa: RUF012

    def format_key(self, key: str) -> str:
        """Return `key` as this source names it, with the source's name."""
        return f"{self.key_names.get(key, key)} in {self.name}"


def make_source(
    name: str, values: dict[str, Any], notes: tuple[str, ...] = (), key_names: dict[str, str] | None = None
) -> Source:
    """Return `values`, which have the keys of a policy TOML file, as a validated source."""
    hints = {key: f"the value of {own_name}" for key, own_name in key_names.items()} if key_names else HINTS
    description = validate_input(PolicyDescription, values, source=name, hints=hints)
    for key in description.override:
        if key not in values:
            raise SurefootError(f"{name}: override names {key}, which the file does not set")
    return Source(name, description, notes, key_names or {})


def read_policy_toml(path: Path) -> Source:
    """Read and validate a policy TOML file."""
    values = read_toml(path)
    for table_name, table in values.items():
        if isinstance(table, dict) and (
            keys := [key for key in table if key in PolicyDescription.model_fields]
        ):
            raise SurefootError(
                f"{path}: {keys[0]} is inside [{table_name}]; move it above the first [table]"
            )
    return make_source(str(path), values)


def make_missing_key_error(key: str, reason: str = "") -> SurefootError:
    """Return the error for a `key` that no source gives. `reason` says why it is needed."""
    return SurefootError(
        f"{key} is missing{reason and ': ' + reason}; set it in a policy TOML file, given as a config, to "
        f"{HINTS[key]}"
    )
