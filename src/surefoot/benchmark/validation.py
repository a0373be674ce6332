"""Checks the names and settings in a grid before any model is trained or any cell is run."""

from pathlib import Path

import numpy as np

from surefoot import api, registry
from surefoot.benchmark.cache_keys import hash_model
from surefoot.benchmark.config import GridConfig, MethodConfig, ModelTrainingConfig
from surefoot.benchmark.log_corruption import parse_corruption
from surefoot.benchmark.model_cache import build_training_specs
from surefoot.benchmark.name_resolution import resolve_model_name
from surefoot.benchmark.protocol_job import check_protocol_signature, merge_protocol_options
from surefoot.benchmark.shifts import apply_shift
from surefoot.common import expression, plugins
from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.evaluation.physical_metrics import enable_metric_signals
from surefoot.worlds.base import World


def check_grid(grid: GridConfig, grid_directory: Path) -> None:
    """Raise SurefootError for an unknown name or an inconsistent setting."""
    specs = {reference.name: spec for reference, spec in build_training_specs(grid, grid_directory).items()}
    for name, training in grid.train.items():
        if name not in specs:
            raise SurefootError(f"train.{name} is not used by models, a method or a shift; use or remove it")
        _check_data_source(name, training)
    for name, method in grid.methods.items():
        if grid.protocol:
            _check_protocol_method(grid, name, method)
        else:
            _check_adapter_method(name, method)
    for name, spec in specs.items():
        if spec:
            registry.resolve_pretraining_method(spec.config.method or registry.DEFAULT_PRETRAINING_METHOD)
            world = spec.make_world()
        elif grid.protocol:
            hash_model(resolve_model_name(name, grid_directory))  # raises unless a model or policy is there
            continue
        else:
            world = api.load(resolve_model_name(name, grid_directory)).world
        if not grid.protocol:
            _check_shifts_and_tasks(grid, world, grid_directory)


def _check_data_source(name: str, training: ModelTrainingConfig) -> None:
    if not training.collect:
        return
    if training.rnd:
        raise SurefootError(f"train.{name} sets both collect and rnd; keep one")
    if not plugins.is_plugin_name(training.collect):
        raise SurefootError(
            f"train.{name}.collect = {training.collect!r} must name a function, as module:function"
        )
    plugins.resolve_plugin(training.collect)


def _check_protocol_method(grid: GridConfig, name: str, method: MethodConfig) -> None:
    if not grid.tasks:
        raise SurefootError("a grid with a protocol must list its tasks")
    if unused_keys := method.model_fields_set - {"model", "seeds", "options"}:
        raise SurefootError(
            f"the method {name} sets {min(unused_keys)}, but a protocol reads only model, seeds and options"
        )
    for shift in grid.all_shifts.values():
        check_protocol_signature(str(grid.protocol), merge_protocol_options(shift, method))


def _check_adapter_method(name: str, method: MethodConfig) -> None:
    if method.options:
        raise SurefootError(
            f"the method {name} sets options, which are for a protocol; an adapter takes settings"
        )
    if method.reference and method.adapter:
        raise SurefootError(f"the method {name} sets both adapter and reference; keep one")
    if not method.reference:
        registry.resolve_adapter(method.adapter or name)
    if method.refine and (method.adapter or name) != registry.DEFAULT_ADAPTER:
        raise SurefootError(
            f'the method {name} sets refine, so its adapter must be "{registry.DEFAULT_ADAPTER}"'
        )


def _check_shifts_and_tasks(grid: GridConfig, world: World, grid_directory: Path) -> None:
    for shift in grid.all_shifts.values():
        apply_shift(world, shift, grid_directory)
        if "log" in shift:
            parse_corruption(str(shift["log"]))
    if not (tasks := grid.tasks or world.tasks):
        raise SurefootError(f"{world.name} has no named tasks; list some under tasks")
    world = enable_metric_signals(world)
    initial_step = world.create_env(1).reset(world.sample_initial_states(np.random.default_rng(0), 1))
    signals = Signals(world.signal_columns, initial_step.signals, world.commands.center)
    for task in tasks.values():
        expression.evaluate_expression(task, signals, world.tasks)
