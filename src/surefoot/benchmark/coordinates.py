"""Enumerates a grid's combinations of seed, model, shift and method."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from surefoot.benchmark.config import GridConfig
from surefoot.common.storage import Record


class CellCoordinates(NamedTuple):
    """The labels that a group of cells has in the results. The cells of a group differ only in task."""

    model: str
    method: str
    shift: str
    seed: int

    def to_json(self) -> Record:
        return {"model": self.model, "method": self.method, "shift": self.shift, "seed": self.seed}


class ModelReference(NamedTuple):
    """A model as the grid names it."""

    name: str
    training_seed: int | None  # None unless the grid trains the model


def iterate_coordinates(grid: GridConfig) -> Iterator[tuple[CellCoordinates, dict[str, ModelReference]]]:
    """Yield all coordinates, seed by seed, with their models by role: "model", and "partner" if any."""
    seeds = dict.fromkeys(seed for method in grid.methods.values() for seed in method.seeds or grid.seeds)
    combinations = itertools.product(seeds, grid.models, grid.all_shifts.items(), grid.methods.items())
    for seed, model_label, (shift_label, shift), (method_label, method) in combinations:
        if seed not in (method.seeds or grid.seeds):
            continue
        models = {
            "model": _make_model_reference(grid, method.model or str(shift.get("model", model_label)), seed)
        }
        if "partner" in shift:
            models["partner"] = _make_model_reference(grid, str(shift["partner"]), seed)
        yield CellCoordinates(model_label, method_label, shift_label, seed), models


def _make_model_reference(grid: GridConfig, name: str, cell_seed: int) -> ModelReference:
    training_seed = grid.train[name].seed if name in grid.train else None
    return ModelReference(name, cell_seed if training_seed == "each" else training_seed)
