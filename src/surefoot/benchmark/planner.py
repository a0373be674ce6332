"""Expands a grid into its cells, each with the job that computes it."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from surefoot.benchmark.adaptation_job import AdaptationJob
from surefoot.benchmark.cache_keys import hash_model, hash_world
from surefoot.benchmark.code_version import compute_code_fingerprint
from surefoot.benchmark.config import GridConfig
from surefoot.benchmark.coordinates import CellCoordinates, ModelReference, iterate_coordinates
from surefoot.benchmark.model_cache import build_training_specs
from surefoot.benchmark.name_resolution import load_memoized_model
from surefoot.benchmark.protocol_job import ProtocolJob, Trial, merge_protocol_options
from surefoot.benchmark.shifts import apply_shift
from surefoot.worlds.base import World


class PlannedCell(NamedTuple):
    """A cell's labels, and the job that computes it."""

    coordinates: CellCoordinates
    task_label: str
    job: AdaptationJob | ProtocolJob | ModelReference  # a reference is to a model that failed to train


def plan_cells(
    grid: GridConfig, grid_directory: Path, output_directory: Path, model_paths: Mapping[ModelReference, str]
) -> list[PlannedCell]:
    """Return the cells seed by seed. Those that differ only in method are adjacent, as they share a log.

    `model_paths` has every model of the grid, except those that failed to train.
    """
    planner = _CellPlanner(grid, grid_directory, output_directory, model_paths)
    cells: list[PlannedCell] = []
    for _, entries in itertools.groupby(
        iterate_coordinates(grid), lambda entry: entry[0]._replace(method="")
    ):
        cells_by_task: dict[str, list[PlannedCell]] = {}
        for coordinates, models in entries:
            for cell in planner.iterate_task_cells(coordinates, models):
                cells_by_task.setdefault(cell.task_label, []).append(cell)
        cells += itertools.chain.from_iterable(cells_by_task.values())
    return cells


class _CellPlanner:
    """Creates jobs, and computes each of the hashes that they share once."""

    def __init__(
        self,
        grid: GridConfig,
        grid_directory: Path,
        output_directory: Path,
        model_paths: Mapping[ModelReference, str],
    ) -> None:
        self._grid = grid
        self._grid_directory = grid_directory
        self._model_paths = model_paths
        self._shifts = grid.all_shifts
        self._specs = build_training_specs(grid, grid_directory)
        self._model_hashes = {reference: hash_model(path) for reference, path in model_paths.items()}
        self._data_directories = {
            reference: spec.get_data_directory(output_directory)
            for reference, spec in self._specs.items()
            if spec
        }
        self._get_code_fingerprint = functools.cache(compute_code_fingerprint)
        self._get_world = functools.cache(self._load_world)
        self._get_target_world_hash = functools.cache(self._hash_target_world)

    def iterate_task_cells(
        self, coordinates: CellCoordinates, models: Mapping[str, ModelReference]
    ) -> Iterator[PlannedCell]:
        """Yield one cell for each task."""
        grid = self._grid
        if failed_models := [model for model in models.values() if model not in self._model_paths]:
            yield from (PlannedCell(coordinates, label, failed_models[0]) for label in grid.tasks or ["all"])
            return
        tasks = grid.tasks or {name: name for name in self._get_world(models["model"]).tasks}
        create_job = self._create_protocol_job if grid.protocol else self._create_adaptation_job
        for label, task in tasks.items():
            yield PlannedCell(coordinates, label, create_job(coordinates, models, task))

    def _load_world(self, model: ModelReference) -> World:
        return load_memoized_model(self._model_paths[model], self._model_hashes[model]).world

    def _hash_target_world(self, model: ModelReference, world_name: str) -> str:
        return hash_world(apply_shift(self._get_world(model), {"world": world_name}, self._grid_directory))

    def _create_adaptation_job(
        self, coordinates: CellCoordinates, models: Mapping[str, ModelReference], task: str
    ) -> AdaptationJob:
        model = models["model"]
        shift = self._shifts[coordinates.shift]
        method = self._grid.methods[coordinates.method]
        if not method.reference:
            method = method.model_copy(update={"adapter": method.adapter or coordinates.method})
        training_world = spec.world_name if (spec := self._specs[model]) else None
        return AdaptationJob(
            model_path=self._model_paths[model],
            training_world=training_world,
            grid_directory=self._grid_directory,
            hashes={
                "model": self._model_hashes[model],
                "adapter": self._get_code_fingerprint((method.adapter,)),
                "world_code": self._get_code_fingerprint((training_world, shift.get("world"))),
                "world": self._get_target_world_hash(model, shift["world"]) if "world" in shift else None,
            },
            method=method,
            shift=shift,
            task=task,
            seed=coordinates.seed,
            num_episodes=self._grid.episodes,
            log_steps=self._grid.log_steps,
        )

    def _create_protocol_job(
        self, coordinates: CellCoordinates, models: Mapping[str, ModelReference], task: str
    ) -> ProtocolJob:
        grid = self._grid
        paths = {role: self._model_paths[model] for role, model in models.items()}
        data_directory = self._data_directories.get(models["model"])
        return ProtocolJob(
            protocol=str(grid.protocol),
            grid_directory=self._grid_directory,
            hashes={
                **{role: self._model_hashes[model] for role, model in models.items()},
                "protocol": self._get_code_fingerprint((grid.protocol,)),
                "data": data_directory and data_directory.name,
            },
            trial=Trial(
                paths["model"], paths.get("partner"), data_directory, task, coordinates.seed, grid.episodes
            ),
            options=merge_protocol_options(self._shifts[coordinates.shift], grid.methods[coordinates.method]),
        )
