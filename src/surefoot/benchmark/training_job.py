"""Collects the datasets and pretrains the models that are not yet in a grid's cache."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from surefoot import api
from surefoot.benchmark.code_version import check_worker_code
from surefoot.benchmark.config import GridConfig
from surefoot.benchmark.coordinates import ModelReference
from surefoot.benchmark.executors import Job, JobOutcome
from surefoot.benchmark.model_cache import TrainingSpec, build_training_specs
from surefoot.benchmark.name_resolution import resolve_model_name
from surefoot.common import locks, plugins
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.training import checkpoints

FINISHED_MARKER = "finished"  # an empty file in the directory of a fully trained model


def train_missing_models(
    grid: GridConfig,
    grid_directory: Path,
    output_directory: Path,
    run_jobs: Callable[[Mapping[str, Job], str], Iterable[JobOutcome]],
) -> tuple[dict[ModelReference, str], dict[ModelReference, str]]:
    """Collect the missing datasets, and pretrain the missing models.

    Returns the path of each available model, and the error message of each one that failed to train.
    `run_jobs` takes the jobs by key, and their description for the progress bar.
    """
    model_paths: dict[ModelReference, str] = {}
    data_paths: dict[str, str] = {}  # by model path
    collection_jobs: dict[str, Job] = {}  # by data path
    training_jobs: dict[str, Job] = {}  # by model path
    for model, spec in build_training_specs(grid, grid_directory).items():
        if spec is None:
            name_or_path = resolve_model_name(model.name, grid_directory)
            # A relative path is made absolute, because a worker may have another working directory.
            model_paths[model] = resolve_model_name(name_or_path, Path.cwd())
            continue
        model_directory = spec.get_model_directory(output_directory)
        model_paths[model] = str(model_directory)
        if (model_directory / FINISHED_MARKER).exists():
            continue
        data_directory = spec.get_data_directory(output_directory)
        data_path = None
        # A checkpoint includes the replay buffer, so a resumed run needs no dataset.
        if data_directory and not checkpoints.RunDirectory(model_directory).has_checkpoint():
            data_path = data_directory.with_suffix(".npz")
            data_paths[str(model_directory)] = str(data_path)
            if not data_path.exists():
                collection_jobs[str(data_path)] = functools.partial(_collect_dataset, spec, data_path)
        training_jobs[str(model_directory)] = functools.partial(
            _pretrain_model, spec, model_directory, data_path
        )

    data_errors = {path: error for path, _, error in run_jobs(collection_jobs, "datasets") if error}
    errors = {
        model_path: f"data collection failed: {data_errors[dataset_path]}"
        for model_path, dataset_path in data_paths.items()
        if dataset_path in data_errors
    }
    runnable_jobs = {path: job for path, job in training_jobs.items() if path not in errors}
    errors |= {
        path: f"pretraining failed: {error}" for path, _, error in run_jobs(runnable_jobs, "models") if error
    }
    return (
        {model: path for model, path in model_paths.items() if path not in errors},
        {model: errors[path] for model, path in model_paths.items() if path in errors},
    )


def _collect_dataset(spec: TrainingSpec, data_path: Path) -> None:
    """Write the dataset, unless another grid that shares the output directory does so first."""
    plugins.add_search_directory(spec.grid_directory)
    check_worker_code(spec.data_code_fingerprint)
    config = spec.config
    with locks.lock_file(data_path, timeout=math.inf):
        if data_path.exists():
            return
        if config.rnd:
            dataset = api.collect(spec.make_world(), config.rnd, rnd=True, seed=spec.seed)
        else:
            data_directory = data_path.with_suffix("")
            data_directory.mkdir(exist_ok=True)
            collect_function = plugins.resolve_plugin(str(config.collect))
            dataset = collect_function(spec.make_world(), spec.seed, data_directory)
        if not isinstance(dataset, Episodes):
            raise SurefootError(f"{config.collect} must return Episodes, not {type(dataset).__name__}")
        dataset.save(data_path, force=True)


def _pretrain_model(spec: TrainingSpec, model_directory: Path, data_path: Path | None) -> None:
    """Train the model, unless another grid that shares the output directory does so first."""
    plugins.add_search_directory(spec.grid_directory)
    check_worker_code(spec.training_code_fingerprint)
    with locks.lock_directory(model_directory, timeout=math.inf):
        if (model_directory / FINISHED_MARKER).exists():
            return
        resume = checkpoints.RunDirectory(model_directory).has_checkpoint()
        api.pretrain(
            spec.make_world(),
            model_directory,
            method=spec.config.method,
            steps=spec.config.steps,
            settings=spec.config.settings,
            data=None if resume else data_path,
            seed=spec.seed,
            resume=resume,
            force=True,
            progress=False,
        )
        (model_directory / FINISHED_MARKER).touch()
        checkpoints.remove_checkpoint(model_directory)
