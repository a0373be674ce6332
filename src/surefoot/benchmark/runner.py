"""`bench`: trains a grid's missing models, runs its uncached cells, and writes the tables and the plot."""

import functools
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from surefoot.benchmark import executors
from surefoot.benchmark.config import GridConfig, find_grid_file, read_grid
from surefoot.benchmark.coordinates import ModelReference
from surefoot.benchmark.output_directory import OutputDirectory
from surefoot.benchmark.planner import PlannedCell, plan_cells
from surefoot.benchmark.results import BenchmarkResults, summarize_cells
from surefoot.benchmark.training_job import train_missing_models
from surefoot.benchmark.validation import check_grid
from surefoot.common import plugins, storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.common.progress import show_progress
from surefoot.common.threads import get_core_count

MAX_WORKERS = 256


def bench(
    grid: PathLike,
    out: PathLike = "bench",
    *,
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> BenchmarkResults:
    """Run a benchmark grid, and write NAME.json, NAME.md and NAME.png.

    Each finished cell is cached, and reused while its settings, models and code are unchanged.

    Args:
        grid: The name of a built-in grid, or the path of a TOML file.
        out: The output directory, which also holds the cached cells and trained models.
        seeds: Run only this many of the grid's seeds, from the first. The default is all of them.
        workers: The number of local worker processes, from 1 to 256. The default is one for each core.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.
        progress: Show a progress bar.

    Returns:
        The results. A cell that raises an error is listed in `failed`, and does not stop the others.
    """
    grid_path = find_grid_file(grid)
    output_path = Path(out).expanduser().absolute()
    plugins.add_search_directory(grid_path.parent)
    config = _truncate_seeds(read_grid(grid_path), seeds)
    worker_pool = _create_worker_pool(workers, scheduler)
    check_grid(config, grid_path.parent)
    output_directory = OutputDirectory(output_path, grid_path.stem, config.title or grid_path.stem)
    output_directory.check_writable()
    with worker_pool as job_runner:
        run_jobs = functools.partial(_run_with_progress, job_runner, progress)
        model_paths, model_errors = train_missing_models(config, grid_path.parent, output_path, run_jobs)
        cells = plan_cells(config, grid_path.parent, output_path, model_paths)
        records = output_directory.read_records()
        jobs = {
            cell.job.cache_key: cell.job.run for cell in cells if not isinstance(cell.job, ModelReference)
        }
        pending_jobs = {key: job for key, job in jobs.items() if key not in records}
        for key, record, error in run_jobs(pending_jobs, "cells"):
            if error:
                records[key] = {"error": error}  # not cached, so the next run retries it
            else:
                records[key] = record
                output_directory.append_record(key, record)
    cell_records = [_build_cell_result(cell, records, model_errors) for cell in cells]
    results = summarize_cells(grid_path.stem, config, cell_records, model_paths, len(pending_jobs))
    output_directory.write_results(_render_results(results, config))
    return results


def _truncate_seeds(grid: GridConfig, num_seeds: int | None) -> GridConfig:
    if num_seeds is None:
        return grid
    if num_seeds < 1:
        raise SurefootError(f"{format_argument('seeds')} must be at least 1, not {num_seeds}")
    methods = {
        name: method.model_copy(update={"seeds": method.seeds and method.seeds[:num_seeds]})
        for name, method in grid.methods.items()
    }
    return grid.model_copy(update={"seeds": grid.seeds[:num_seeds], "methods": methods})


def _create_worker_pool(
    num_workers: int | None, scheduler: str | None
) -> AbstractContextManager[executors.JobRunner]:
    if num_workers is not None and scheduler:
        raise SurefootError(
            f"{format_argument('workers')} cannot be combined with {format_argument('scheduler')}, "
            "since a Dask cluster has its own workers"
        )
    if num_workers is not None and not 1 <= num_workers <= MAX_WORKERS:
        raise SurefootError(
            f"{format_argument('workers')} must be between 1 and {MAX_WORKERS}, not {num_workers}"
        )
    if scheduler:
        return executors.open_dask_cluster(scheduler)
    return executors.open_local_workers(num_workers or get_core_count())


def _run_with_progress(
    job_runner: executors.JobRunner, progress: bool, jobs: Mapping[str, executors.Job], job_kind: str
) -> Iterator[executors.JobOutcome]:
    with show_progress(progress and bool(jobs)) as update_progress:
        update_progress(0, f"0 of {len(jobs):,} {job_kind}")
        for finished_count, outcome in enumerate(job_runner(jobs), 1):
            yield outcome
            update_progress(finished_count / len(jobs), f"{finished_count:,} of {len(jobs):,} {job_kind}")


def _build_cell_result(
    cell: PlannedCell, records: Mapping[str, storage.Record], model_errors: Mapping[ModelReference, str]
) -> storage.Record:
    """Return the cell's labels, with its result or its error."""
    labels = cell.coordinates.to_json() | {"task": cell.task_label}
    if isinstance(cell.job, ModelReference):
        return labels | {"key": cell.job.name, "error": model_errors[cell.job]}
    key = cell.job.cache_key
    return labels | {"key": key} | records[key]


def _render_results(results: BenchmarkResults, grid: GridConfig) -> dict[str, bytes]:
    """Return the content of each result file, by suffix."""
    from surefoot.benchmark.plots import plot_results  # matplotlib is slow to import

    image = io.BytesIO()
    plot_results(results, grid, image)
    return {
        ".json": f"{json.dumps(results.to_json(), indent=1)}\n".encode(),
        ".md": f"{results}\n".encode(),
        ".png": image.getvalue(),
    }
