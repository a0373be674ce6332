"""The configuration of a training run, and the rules for resuming one."""

import dataclasses
import math
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import pydantic

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.settings import Settings
from surefoot.training.loop import TrainingBudget
from surefoot.worlds.base import World
from surefoot.worlds.mujoco.parameter_migration import migrate_record
from surefoot.worlds.mujoco.robot_file import validate_robot_config


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The arguments of a run. None means the default in a new run, and the saved value in a resumed one.

    The fields have the names of the public API's keywords, and are saved under them.
    """

    seed: int | None
    minutes: float | None
    steps: int | None

    def __post_init__(self) -> None:
        TrainingBudget(self.minutes, self.steps)  # validates them

    @property
    def has_budget(self) -> bool:
        return bool(self.minutes or self.steps)

    def to_record(self, world: World, elapsed_seconds: float) -> storage.Record:
        """Return the entries of a checkpoint's manifest that `merge_with_saved` reads."""
        return {"recipe": dataclasses.asdict(self), "world": world.serialize()[0], "seconds": elapsed_seconds}

    def merge_with_saved(self, record: storage.Record, world: World) -> Self:
        """Return the configuration in `record`, with this one's budget if it has one.

        Raise SurefootError if any other argument, or `world`, differs from the saved one.
        """
        saved_config = pydantic.TypeAdapter(type(self)).validate_python(record["recipe"])
        differences = [
            f"value of {format_argument(name)}"
            for name, value in vars(self).items()
            if name not in ("minutes", "steps") and _contradicts_saved(value, getattr(saved_config, name))
        ]
        differences += _list_world_differences(record["world"], world)
        if differences:
            raise SurefootError(
                f"this run was started with another {differences[0]}; resume it with the original, "
                "or start a new run"
            )
        if not self.has_budget:
            return saved_config
        if record["seconds"] > 60 * (self.minutes or math.inf):
            raise SurefootError(
                f"this run has trained for {record['seconds'] / 60:.1f} minutes, and "
                f"{format_argument('minutes', self.minutes)} is its total; give a larger value"
            )
        return replace(saved_config, minutes=self.minutes, steps=self.steps)


def _contradicts_saved(value: object, saved_value: object) -> bool:
    """Return whether an argument, or a setting within it, was given with another value than the saved one."""
    if isinstance(value, Settings) and isinstance(saved_value, Settings):
        value = value.with_defaults(saved_value)
    return value not in (None, saved_value)


def _list_world_differences(record: storage.Record, world: World) -> list[str]:
    """Return a description of the checkpoint's world `record` if `world` differs from it, or else []."""
    expected = storage.round_trip_json(migrate_record(_add_robot_defaults(record), world))
    actual = storage.round_trip_json(world.serialize()[0])
    expected_dynamics = expected.pop("dynamics", {})
    actual_dynamics = actual.pop("dynamics", {})
    if expected != actual:
        return ["world"]
    if expected_dynamics.keys() == actual_dynamics.keys() and all(
        math.isclose(value, actual_dynamics[name]) for name, value in expected_dynamics.items()
    ):
        return []
    changes = " ".join(f"{name}={value:.12g}" for name, value in expected_dynamics.items())
    return [f"world ({changes or 'nominal dynamics'})"]


def _add_robot_defaults(record: storage.Record) -> storage.Record:
    """Return the world `record` with the robot file's keys that were added since it was written."""
    if "robot" not in record:
        return record
    return record | {"robot": validate_robot_config(record["robot"], "the checkpoint").model_dump()}


def format_command(
    arguments: Iterable[object], settings: Settings, defaults: Settings, output_name: str
) -> str:
    """Return the `surefoot` command line with `arguments` and a flag for each setting that is not default."""
    flags = _iterate_flags(dataclasses.asdict(settings), dataclasses.asdict(defaults), prefix="--")
    return shlex.join(map(str, ["surefoot", *arguments, *flags, "-o", output_name]))


def _iterate_flags(settings: storage.Record, defaults: storage.Record, prefix: str) -> Iterator[object]:
    for name, value in settings.items():
        flag = prefix + name.replace("_", "-")
        if isinstance(value, dict):
            yield from _iterate_flags(value, defaults[name], f"{flag}.")
        elif value != defaults[name]:
            yield from (flag, *(value if isinstance(value, tuple) else [value]))
