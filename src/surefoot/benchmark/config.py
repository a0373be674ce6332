"""The schema of a grid's TOML file, and its parser. The field names are the file's keys."""

import itertools
import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from surefoot.common.config_parsing import flatten_table, parse_assignments, read_toml
from surefoot.common.errors import SurefootError, make_unknown_name_error
from surefoot.common.paths import PathLike
from surefoot.common.settings import AdaptSettings, PretrainSettings
from surefoot.common.validation import validate_input

BUILTIN_GRIDS = {path.stem: path for path in sorted(Path(__file__).with_name("grids").glob("*.toml"))}
MAX_CELLS = 100_000
MAX_EPISODES = 256

OptionValue = pydantic.StrictFloat | pydantic.StrictStr
Shift = dict[str, OptionValue]  # arguments of `world.vary` with `world` and `log`, or a protocol's options
PositiveCount = Annotated[int, pydantic.Field(strict=True, gt=0)]
Seed = Annotated[int, pydantic.Field(strict=True, ge=0, lt=2**32)]
NON_EMPTY = pydantic.Field(min_length=1)


class MethodConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """An entry of `[methods]`, which is a row of the results table."""

    adapter: str | None = None  # a name or `module:object`; the default is the entry's key
    # In place of an adapter: a single-task agent trained in the target world, or random latents.
    reference: Literal["specialist", "random"] | None = None
    model: str | None = None  # overrides the grid's
    # What the target log records: the task's own policy, or random latents from varied initial states.
    log: Literal["task", "varied"] = "task"
    refine: float = 0.0  # seconds of fine-tuning
    steps: PositiveCount = 6400  # gradient updates of a specialist
    settings: AdaptSettings = AdaptSettings()
    seeds: tuple[Seed, ...] | None = None  # overrides the grid's
    options: dict[str, OptionValue] = {}  # keyword arguments of the grid's protocol


class ModelTrainingConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """A `[train.NAME]` table: a model that the grid pretrains before it runs its cells."""

    world: str
    steps: PositiveCount
    method: str | None = None
    seed: Seed | Literal["each"] = 0  # "each" trains one model for each seed of the grid
    rnd: PositiveCount | None = None  # train offline, on this many steps of random network distillation
    collect: str | None = None  # train offline, on what this function of (world, seed, directory) returns
    settings: PretrainSettings = PretrainSettings()

    @pydantic.field_validator("settings", mode="wrap")
    @classmethod
    def _mark_given_settings(cls, table: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
        """Let a key override the world's default even if it has the general default's value."""
        settings = validate(table)
        return settings.select_fields(table) if isinstance(table, dict) else settings


class GridConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """A whole grid file."""

    title: str = ""
    models: Annotated[tuple[str, ...], NON_EMPTY]
    methods: Annotated[dict[str, MethodConfig], NON_EMPTY]
    shifts: dict[str, Shift] = {}
    sweep: dict[str, Annotated[tuple[OptionValue, ...], NON_EMPTY]] = {}  # every combination is a shift
    tasks: dict[str, str] | None = None  # the default is the named tasks of each model's world
    seeds: Annotated[tuple[Seed, ...], NON_EMPTY] = (0,)
    episodes: Annotated[PositiveCount, pydantic.Field(le=MAX_EPISODES)] = 10
    log_steps: PositiveCount = 5000
    # Success is a reward of 1 at any step, and the peak is an episode's highest reward.
    score: Literal["return", "success", "peak"] = "return"
    train: dict[str, ModelTrainingConfig] = {}
    protocol: str | None = None  # a `module:function` that replaces logging, adapting and evaluating

    @property
    def all_shifts(self) -> dict[str, Shift]:
        """`shifts` and the combinations of `sweep`, by label. With neither, there is one empty shift."""
        combinations = itertools.product(*self.sweep.values()) if self.sweep else ()
        swept_shifts = [dict(zip(self.sweep, values, strict=True)) for values in combinations]
        return self.shifts | {_format_shift(shift): shift for shift in swept_shifts} or {"none": {}}


def find_grid_file(name: PathLike) -> Path:
    """Return the file `name` if it exists, and otherwise that of the built-in grid."""
    if (path := Path(name).expanduser()).is_file():
        return path.absolute()
    if str(name) not in BUILTIN_GRIDS:
        raise make_unknown_name_error("grid", str(name), [*BUILTIN_GRIDS, "a TOML file"])
    return BUILTIN_GRIDS[str(name)]


def read_grid(path: Path) -> GridConfig:
    """Parse and validate a grid file. The names in it are checked by `validation.check_grid`."""
    table = _expand_shorthand(read_toml(path))
    if isinstance(table.get("train"), dict):
        table["train"] = _resolve_inheritance(table["train"], path)
    grid = validate_input(GridConfig, table, source=str(path))
    method_seeds = (method.seeds or () for method in grid.methods.values())
    for values in (grid.models, grid.seeds, *grid.sweep.values(), *method_seeds):
        if duplicates := [value for value, count in Counter(values).items() if count > 1]:
            raise SurefootError(f"{path}: {duplicates[0]} is listed twice")
    num_swept_shifts = math.prod(map(len, grid.sweep.values())) if grid.sweep else 0
    num_shifts = max(1, len(grid.shifts) + num_swept_shifts)  # `all_shifts` could be too large to build
    num_tasks = len(grid.tasks) if grid.tasks else 1
    if num_shifts * num_tasks * len(grid.models) * len(grid.methods) * len(grid.seeds) > MAX_CELLS:
        raise SurefootError(f"{path} has over {MAX_CELLS:,} cells; split it")
    return grid


def _format_shift(shift: Shift) -> str:
    return " ".join(
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in shift.items()
    )


def _expand_shorthand(table: dict[str, Any]) -> dict[str, Any]:
    """Expand a name to a list, a list to a table, and a string to a method or a shift.

    Values of other types pass through unchanged, for the schema to reject.
    """
    table = dict(table)
    for key in ("models", "methods", "tasks", "shifts"):
        if isinstance(table.get(key), str):
            table[key] = [table[key]]
    for key in ("methods", "tasks", "shifts"):
        if isinstance(table.get(key), list):
            table[key] = {str(name): name for name in table[key]}
    if isinstance(table.get("methods"), dict):
        table["methods"] = {
            name: {"adapter": method} if isinstance(method, str) else method
            for name, method in table["methods"].items()
        }
    if isinstance(table.get("shifts"), dict):
        table["shifts"] = {
            name: parse_assignments([shift]) if isinstance(shift, str) else _flatten_if_table(shift)
            for name, shift in table["shifts"].items()
        }
    return table | {"sweep": _flatten_if_table(table.get("sweep", {}))}


def _resolve_inheritance(train_tables: dict[str, Any], path: Path) -> dict[str, Any]:
    """Merge each `[train.NAME]` table into the earlier one that its `like` key names."""
    resolved: dict[str, Any] = {}
    for name, table in train_tables.items():
        parent = table.pop("like", None) if isinstance(table, dict) else None
        if parent is not None and not (isinstance(parent, str) and parent in resolved):
            raise SurefootError(
                f"{path}: train.{name}.like = {parent!r} does not name an earlier [train] table"
            )
        resolved[name] = table if parent is None else _merge_tables(resolved[parent], table)
    return resolved


def _merge_tables(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merge_tables(base.get(key), value) for key, value in overrides.items()}


def _flatten_if_table(value: Any) -> Any:
    return dict(flatten_table(value)) if isinstance(value, dict) else value
