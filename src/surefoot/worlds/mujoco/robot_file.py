"""The schema of a robot file: TOML settings for an MJCF model. The built-in robots use it too."""

import re
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from surefoot.common.config_parsing import flatten_table, read_toml
from surefoot.common.errors import SurefootError
from surefoot.common.validation import validate_input
from surefoot.worlds.base import MAX_EPISODE_STEPS

PD_TABLES = ("kp", "kd", "torque_limit", "armature")
_HINTS = {  # the expected value of a key, appended to its validation errors
    "mjcf": 'a path, as in mjcf = "robot.xml" above the first [table]',
    "period": 'seconds, up to 1, such as 0.02 or "1/30"; or use rate, in Hz',
    **dict.fromkeys(["observation", "privileged"], 'a list of signal names, such as ["height", "*.vel"]'),
    **dict.fromkeys(["actions", "ranges", "commands"], "a table of NAME = [low, high]"),
    "without": 'a list of names, such as ["ball", "wall_*"]',
    "hardware": "true or false",
    "feet": 'a list of geom or body names, such as ["*_foot"]',
    "start": '"home", "joints", "tumbled", "random", or a table of site, low = [x, y, z], high and facing',
    "maze": 'a cell size, and rows of equal length such as "#S..#", with one S among them',
    "posture": "a table of NAME = number",
    "pd": "kp (above 0), kd, and optionally torque_limit (above 0) and armature, each a number or a table "
    'by actuator name, such as kp = { "*" = 20, "*_knee" = 40 }',
    "tasks": 'a table of NAME = "expression"',
}


def _check_bounds_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] < bounds[1]:
        raise ValueError("low must be less than high")
    return bounds


def _parse_fraction(value: Any) -> Any:
    """Convert a string such as "1/30" to a float. Any other value is returned for validation."""
    if isinstance(value, str) and value.count("/") == 1:
        with suppress(ValueError, ArithmeticError):
            return float(Fraction(value.replace(" ", "")))
    return value


def _expand_to_actuator_table(value: Any) -> Any:
    """Return a flat table by actuator name. A number applies to every actuator."""
    return dict(flatten_table(value)) if isinstance(value, dict) else {"*": value}


Number = Annotated[float, pydantic.Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, pydantic.Field(gt=0)]
NonNegative = Annotated[Number, pydantic.Field(ge=0)]
Bounds = Annotated[tuple[Number, Number], pydantic.AfterValidator(_check_bounds_order)]
Point = tuple[Number, Number, Number]
Period = Annotated[Number, pydantic.Field(gt=0, le=1), pydantic.BeforeValidator(_parse_fraction)]
MazeRow = Annotated[str, pydantic.Field(pattern=r"^[#.S]{1,64}$")]


class SiteStartConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The `[start]` table: episodes start with a site at a uniformly sampled point of a box."""

    site: str
    low: Point  # the box's corners, in m in the world frame
    high: Point
    facing: tuple[Number, Number, Number, Number] | None = None  # the site's quaternion, (w, x, y, z)


class MazeConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The `[maze]` table: a grid in which # is a wall, . is free, and S is the robot's MJCF position."""

    cell: Positive  # side length, in m
    rows: Annotated[tuple[MazeRow, ...], pydantic.Field(max_length=64)]

    @pydantic.model_validator(mode="after")
    def _check_grid(self) -> "MazeConfig":
        row_lengths = sorted(set(map(len, self.rows)))
        start_count = "".join(self.rows).count("S")
        if len(row_lengths) != 1 or start_count != 1:
            raise ValueError(f"the rows have lengths {row_lengths} and {start_count} S")
        return self


class PDControlConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The `[pd]` table: joint-space PD control. Each entry is by actuator name, in which * is a wildcard."""

    kp: Annotated[dict[str, Positive], pydantic.Field(min_length=1)]  # N m/rad
    kd: dict[str, NonNegative]  # N m s/rad
    torque_limit: dict[str, Positive] = {}  # N m; overrides the actuator's
    armature: dict[str, NonNegative] = {}  # kg m^2; overrides the joint's
    keep_gains: pydantic.StrictBool = False  # leave the MJCF's position servos unchanged

    _expand_tables = pydantic.field_validator(*PD_TABLES, mode="before")(_expand_to_actuator_table)


class RobotConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The contents of a robot file. Omitted settings are derived from the MJCF."""

    mjcf: (
        str  # a path relative to the robot file, PACKAGE:PATH in an installed package, or menagerie:NAME/FILE
    )
    name: str | None = None
    hardware: pydantic.StrictBool | None = None  # whether the defaults for a real robot apply
    period: Period | None = None  # seconds per control step
    # The control frequency in Hz. `validate_robot_config` converts it to `period`, which alone is saved.
    rate: Annotated[Number, pydantic.Field(ge=1)] | None = pydantic.Field(default=None, exclude=True)
    pd: PDControlConfig | None = None
    imu: str | None = None  # the site that defines the IMU's frame; by default it is the base body's
    gripper: str | None = None  # the site that an arm's default task and ranges refer to
    feet: tuple[str, ...] | None = None  # the geoms or bodies that are meant to touch the ground
    episode_steps: Annotated[int, pydantic.Field(strict=True, gt=0, le=MAX_EPISODE_STEPS)] = 1000
    without: tuple[str, ...] = ()  # bodies, geoms, sites, sensors or actuators to delete; * is a wildcard
    maze: MazeConfig | None = None
    integrator: Literal["euler", "implicitfast", "implicit", "rk4"] | None = None  # overrides the MJCF's
    # The initial pose: near "home", with uniform "joints", a uniform base orientation ("tumbled"), or both.
    start: Literal["home", "joints", "tumbled", "random"] | SiteStartConfig = "home"
    settle: Annotated[Number, pydantic.Field(ge=0, le=10)] = 0.0  # seconds simulated before an episode
    observation: Annotated[tuple[str, ...], pydantic.Field(min_length=1)] | None = None  # * is a wildcard
    privileged: tuple[str, ...] | None = None  # additional signals for critics and features
    actions: dict[str, Bounds] = {}  # each actuator's action bounds
    action_rate_cost: NonNegative = 0.0  # weight of the action-rate penalty in training
    ranges: dict[str, Bounds] | None = None  # the signal ranges that training tasks are sampled from
    posture: dict[str, Number] | None = None  # the signal values that define standing
    tasks: dict[str, str] = {}  # reward expressions by name
    commands: dict[str, Bounds] = {}  # the run-time commands that those expressions may read

    @pydantic.model_serializer(mode="wrap")
    def _omit_unset_keys(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit the keys that release 0.1 rejects, unless they are set."""
        is_set = {
            "feet": self.feet is not None,
            "commands": bool(self.commands),
            "hardware": bool(self.hardware),
            "gripper": self.gripper is not None,
        }
        return {key: value for key, value in serialize(self).items() if is_set.get(key, True)}


def read_robot_file(path: Path) -> RobotConfig:
    """Read and validate a robot file. In a table, a dotted key such as `torso.x` is one signal name."""
    settings = {
        key: dict(flatten_table(value)) if isinstance(value, dict) and key != "pd" else value
        for key, value in read_toml(path).items()
    }
    return validate_robot_config(settings, str(path))


def validate_robot_config(settings: dict[str, Any], source: str) -> RobotConfig:
    """Return `settings` as a `RobotConfig`, with `rate` converted to `period`. Errors cite `source`."""
    try:
        robot = validate_input(RobotConfig, settings, source=source, hints=_HINTS)
    except SurefootError as error:
        _check_misplaced_keys(settings, source, error)
        raise
    if robot.rate is None:
        return robot
    if robot.period is not None:
        raise SurefootError(f"{source} has both period and rate; keep one")
    return robot.model_copy(update={"period": 1 / robot.rate})


def _check_misplaced_keys(settings: dict[str, Any], source: str, error: SurefootError) -> None:
    """Raise a more specific error if `error` is about a top-level key that follows a [table] header.

    This runs only after validation fails, because a task or an actuator may have the name of such a key.
    """
    for table, key in re.findall(r"(?<![\w.])(\w+)\.(\w+)", str(error)):
        if (
            key in RobotConfig.model_fields
            and isinstance(settings.get(table), dict)
            and key in settings[table]
        ):
            raise SurefootError(
                f"{source}: {key} is inside [{table}]; move it above the first [table]"
            ) from error
