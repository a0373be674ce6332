"""Entry points of log preprocessing: from paths or logs to episodes or state trajectories."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.logs.column_map import ColumnMapLike
from surefoot.logs.directories import load_log, load_logs
from surefoot.logs.formats.standard_arrays import convert_episodes
from surefoot.logs.log import Log
from surefoot.logs.preprocessing.actuator_selection import (
    check_commands_are_targets,
    matches_original_actuators,
)
from surefoot.logs.preprocessing.channel_names import resolve_channel_names
from surefoot.logs.preprocessing.observation_binding import bind_observation_log
from surefoot.logs.preprocessing.resampling import resample_trajectory
from surefoot.logs.preprocessing.state_trajectory import StateTrajectory, build_trajectory
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.factory import WorldLike, make_world
from surefoot.worlds.mujoco.simulator import Simulator

LogSources = Episodes | Log | PathLike | Sequence[Episodes | Log | PathLike]


def read_log(path: PathLike, world: WorldLike | None = None, columns: ColumnMapLike = None) -> Log:
    """Read a log in any supported format, which is detected from its content.

    Args:
        path: A file, a dataset or bag directory, or a directory with the files of one run.
        world: A world, or what `make_world` takes. If given, the log's channels and units are validated
            against it, and arrays in the column map are named after its joints.
        columns: The column map, as a mapping or the path of a TOML file.

    Returns:
        The log at its recorded rate, with the column map's names, units, signs and offsets applied.

    Raises:
        SurefootError: If the file cannot be read, or does not match `world`.
    """
    log = load_log(path, columns)
    if world is not None:
        world = make_world(world)
        log = resolve_channel_names(log, world)
        bind_logs(log, select_world_for_logs([log], world))
    return log


def bind_logs(
    logs: LogSources, world: World, native: bool = False, columns: ColumnMapLike = None
) -> Episodes:
    """Return `logs` as concatenated episodes of `world`, resampled to its control period.

    Args:
        logs: A path, a `Log`, `Episodes`, or a sequence of those.
        world: The world whose state and actions the channels are matched to.
        native: Resample instead to the multiple of the physics timestep that is nearest to the slowest
            log's sample interval.
        columns: The column map for the logs that are given as paths.
    """
    resolved_logs = _resolve_logs(iterate_logs(logs, columns), world)
    if world.has_physics_state or native:
        simulator = require_simulator(world, "resampling a log at its own rate")
        trajectories = build_trajectories(resolved_logs, simulator)
        period = _compute_native_period(trajectories, simulator) if native else world.period
        batches = [resample_trajectory(trajectory, simulator, period) for trajectory in trajectories]
    else:
        batches = [bind_observation_log(log, world) for log in resolved_logs]
    if len(batches) == 1:
        return batches[0]
    notes = merge_notes(resolved_logs, [episodes.notes for episodes in batches])
    return replace(Episodes.concatenate(batches), notes=notes)


def build_trajectories(logs: Iterable[Log], world: Simulator) -> list[StateTrajectory]:
    """Return each log's states and commands at its recorded timestamps."""
    resolved_logs = _resolve_logs(logs, world)
    check_commands_are_targets(resolved_logs, world)
    return [build_trajectory(log, world) for log in resolved_logs]


def select_world_for_logs(logs: Sequence[Log], world: World) -> World:
    """Return `world` or, if it has derived gains and every log fits them better, the MJCF's own actuators.

    The result has the dynamics parameters that were varied in `world`.
    """
    if not world.is_hardware:
        return world
    simulator = require_simulator(world, "a hardware world")
    original = simulator.make_original_world()
    if original is None:
        return world
    if all(matches_original_actuators(log, simulator, original) for log in _resolve_logs(logs, world)):
        return original.vary(simulator.dynamics_parameters.find_changes(simulator.dynamics))
    return world


def merge_notes(logs: Sequence[Log], notes: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the distinct `notes` of all `logs`. With several logs, each note begins with its log's name."""
    merged_notes = [
        f"{log.name}: {note}" if len(logs) > 1 else note
        for log, log_notes in zip(logs, notes, strict=True)
        for note in log_notes
    ]
    return tuple(dict.fromkeys(merged_notes))


def iterate_logs(logs: LogSources, columns: ColumnMapLike) -> Iterator[Log]:
    """Yield each of `logs` as a `Log`. Paths are read with the column map `columns`."""
    if isinstance(logs, Log):
        yield logs
    elif isinstance(logs, Episodes):
        yield convert_episodes(logs)
    elif isinstance(logs, str | os.PathLike):
        yield from load_logs([logs], columns)
    elif isinstance(logs, list | tuple) and all(isinstance(path, str | os.PathLike) for path in logs):
        yield from load_logs(logs, columns)
    elif isinstance(logs, list | tuple):
        for source in logs:
            yield from iterate_logs(source, columns)
    else:
        raise SurefootError(f"a log is a path, a Log or Episodes, not {type(logs).__name__}")


def _resolve_logs(logs: Iterable[Log], world: World) -> list[Log]:
    resolved_logs = [resolve_channel_names(log, world) for log in logs]
    if not resolved_logs:
        raise SurefootError("no log was given")
    return resolved_logs


def _compute_native_period(trajectories: Sequence[StateTrajectory], world: Simulator) -> float:
    """Return the multiple of the physics timestep that is nearest to the longest sample interval."""
    timestep = world.model.opt.timestep
    sample_interval = max(trajectory.sample_interval for trajectory in trajectories)
    period = max(1, round(sample_interval / timestep)) * timestep
    return world.period if np.isclose(period, world.period) else period
