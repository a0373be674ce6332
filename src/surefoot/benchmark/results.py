"""Aggregates a grid's cells into one row for each model and method."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot import registry
from surefoot.benchmark.cell_evaluation import STEP_COUNT_KEYS
from surefoot.benchmark.config import GridConfig
from surefoot.benchmark.coordinates import ModelReference, iterate_coordinates
from surefoot.benchmark.statistics import compute_score_statistics
from surefoot.benchmark.tables import format_markdown
from surefoot.common import storage
from surefoot.common.storage import Record


@dataclass(frozen=True)
class BenchmarkResults:
    """The results of a grid. Printing them gives the Markdown tables.

    Attributes:
        name: The grid file's name, without its suffix.
        title: The grid's title.
        score: "return", "success" or "peak".
        episodes: The number of evaluation episodes in a cell.
        ran: The number of cells that were run, and not read from the cache.
        rows: The statistics and costs of each model and method.
        cells: Every cell's labels, with its "returns" or its "error".
    """

    name: str
    title: str
    score: str
    episodes: int
    ran: int
    rows: list[Record]
    cells: list[Record]

    @property
    def failed(self) -> list[Record]:
        """The cells that have an "error"."""
        return [cell for cell in self.cells if "error" in cell]

    def to_json(self) -> Record:
        return copy.deepcopy(
            {
                "name": self.name,
                "title": self.title,
                "score": self.score,
                "episodes": self.episodes,
                "ran": self.ran,
                "rows": self.rows,
                "cells": self.cells,
            }
        )

    def __str__(self) -> str:
        return format_markdown(self.to_json())


def summarize_cells(
    name: str, grid: GridConfig, cells: list[Record], model_paths: Mapping[ModelReference, str], num_run: int
) -> BenchmarkResults:
    """Add a "score" to each successful cell, and aggregate the cells. `num_run` of them were not cached."""
    for cell in cells:
        if "error" not in cell:
            cell["score"] = float(np.mean(cell["returns" if grid.score == "return" else grid.score]))
    row_models = defaultdict(list)
    for coordinates, models in iterate_coordinates(grid):
        row_models[coordinates.model, coordinates.method].append(models["model"])
    cells_by_model = _group_cells(cells, "model")
    rows = []
    for model_label, method_label in itertools.product(grid.models, grid.methods):
        row_cells = [cell for cell in cells_by_model[model_label] if cell["method"] == method_label]
        references = dict.fromkeys(row_models[model_label, method_label])
        resources = []
        if grid.methods[method_label].reference != "specialist":  # which trains from scratch
            paths = [model_paths[reference] for reference in references if reference in model_paths]
            resources = [resource for path in paths for resource in _list_training_resources(path)]
        resources += [resource for cell in row_cells for resource in cell.get("given", [])]
        rows.append(
            {
                "model": model_label,
                "method": method_label,
                "given": list(dict.fromkeys(resources)),
                "seeds": len({cell["seed"] for cell in row_cells}),
                "training_seeds": len({reference.training_seed for reference in references}),
                **_compute_mean_costs(row_cells),
                **_summarize_scores(row_cells),
                "shifts": _summarize_shifts(row_cells),
            }
        )
    return BenchmarkResults(name, grid.title or name, grid.score, grid.episodes, num_run, rows, cells)


def _group_cells(cells: Iterable[Record], key: str) -> dict[Any, list[Record]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell[key]].append(cell)
    return groups


def _summarize_scores(cells: Sequence[Record]) -> Record:
    """Return the statistics of the scores or, if any cell failed, only the number of failures."""
    if num_failed := sum("error" in cell for cell in cells):
        return {"failed": num_failed, "cells": len(cells)}
    scores = [[cell["score"] for cell in seed_cells] for seed_cells in _group_cells(cells, "seed").values()]
    return {"cells": len(cells), **compute_score_statistics(np.array(scores))}


def _summarize_shifts(cells: Sequence[Record]) -> Record:
    """Return the statistics of each shift, and of each task within it."""
    shifts = {}
    for shift, shift_cells in _group_cells(cells, "shift").items():
        cells_by_task = _group_cells(shift_cells, "task")
        tasks = {task: _summarize_scores(task_cells) for task, task_cells in cells_by_task.items()}
        shifts[shift] = _summarize_scores(shift_cells) | {"tasks": tasks}
    return shifts


def _compute_mean_costs(cells: Sequence[Record]) -> Record:
    """Return the mean seconds and step counts of the successful cells, which are None if there are none."""
    successful_cells = [cell for cell in cells if "error" not in cell]
    return {
        key: float(np.mean([cell.get(key, 0) for cell in successful_cells])) if successful_cells else None
        for key in ("seconds", *STEP_COUNT_KEYS)
    }


def _list_training_resources(model_path: str) -> list[str]:
    """Return the extra supervision that the model's training used, for the "Given" column."""
    manifest = storage.read_manifest(registry.resolve_model_path(model_path))
    resources = []
    if "teacher" in manifest.get("evidence", {}):
        resources.append("a teacher")
    uses_state_features = manifest.get("reward_features") in ("state", "difference")
    if uses_state_features and manifest["training"]["settings"]["prior_share"]:
        resources.append("task prior")
    if "ranges" in manifest.get("parts", ()):
        resources.append("randomised training")
    return resources
