"""Resampling of a trajectory to a fixed period: states are interpolated, and commands averaged."""

import numpy as np

from surefoot.common import limits
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.logs.log import Log
from surefoot.logs.preprocessing import gaps
from surefoot.logs.preprocessing.state_trajectory import StateTrajectory
from surefoot.worlds.mujoco.simulator import Simulator

TIME_TOLERANCE = 0.01  # of a period, so that rounded timestamps still lie on the grid
MAX_UPSAMPLING_FACTOR = 5


def resample_trajectory(trajectory: StateTrajectory, world: Simulator, period: float) -> Episodes:
    """Return an episode for each segment, with a row every `period` seconds.

    A trajectory that is already sampled at `period` is copied exactly.
    """
    log = trajectory.log
    interval = trajectory.sample_interval
    if interval > MAX_UPSAMPLING_FACTOR * period * (1 + TIME_TOLERANCE):
        raise SurefootError(
            f"{log.name} has a row every {interval:g} s, over {MAX_UPSAMPLING_FACTOR} steps of {period:g} s; "
            'log faster, or if its time is in milliseconds give it unit = "ms" in the column map'
        )
    time = trajectory.time[trajectory.log_rows]
    first_rows, last_rows = gaps.compute_segment_bounds(trajectory.is_continuous)
    rows = np.arange(len(time))
    is_in_segment = first_rows < last_rows
    notes = list(trajectory.notes)
    drift = time - time[first_rows] - (rows - first_rows) * period
    is_on_grid = np.abs(drift).max() <= TIME_TOLERANCE * period and _are_commands_held(trajectory)
    if is_on_grid:
        states = trajectory.states[is_in_segment]
        actions = trajectory.commands[trajectory.log_rows[is_in_segment]]
        terminals = (rows == last_rows)[is_in_segment]
        end_rows = last_rows[is_in_segment]
    else:
        start_rows = np.flatnonzero((rows == first_rows) & is_in_segment)
        grid, end_rows, terminals = _build_time_grid(trajectory, start_rows, last_rows[start_rows], period)
        previous_rows = np.clip(np.searchsorted(time, grid, "right") - 1, first_rows[end_rows], end_rows - 1)
        states = _interpolate_states(trajectory, grid, previous_rows)
        actions = _average_commands(trajectory, grid, period)
        caveat = ", so the motion between its rows is interpolated" if interval > 1.5 * period else ""
        notes.append(f"resampled from about {1 / interval:.4g} Hz to a uniform {1 / period:.4g} Hz{caveat}")
    if not len(states):
        raise gaps.make_no_transitions_error(log)
    if dropped_count := int(np.sum(rows == last_rows) - terminals.sum()):
        notes.append(f"dropped {dropped_count:,} segments that are shorter than one step")

    actions = np.where(terminals[:, None], 0, actions).astype(np.float32)
    absorbing = terminals & log.absorbing[trajectory.log_rows[end_rows]]
    states = np.ascontiguousarray(states)
    previous_actions = world.compute_previous_actions(states, actions, terminals)
    observations = world.compute_signals(states, previous_actions).stack(world.observation)
    if is_on_grid:
        _copy_logged_forces(observations, log, trajectory.log_rows[is_in_segment], world)
    return Episodes(
        observations, actions, states, terminals, absorbing, world.state_layout, period, tuple(notes)
    )


def _interpolate_states(
    trajectory: StateTrajectory, grid: np.ndarray, previous_rows: np.ndarray
) -> np.ndarray:
    """Return the states at the times `grid`, each between one of `previous_rows` and the row after it."""
    time = trajectory.time[trajectory.log_rows]
    next_rows = previous_rows + 1
    fractions = np.clip((grid - time[previous_rows]) / (time[next_rows] - time[previous_rows]), 0, 1)
    return trajectory.joint_layout.interpolate_states(
        trajectory.states[previous_rows], trajectory.states[next_rows], fractions
    )


def _average_commands(trajectory: StateTrajectory, grid: np.ndarray, period: float) -> np.ndarray:
    """Return the (len(grid), action_dim) mean commands from each time of `grid` to the next."""
    integrals = gaps.compute_prefix_sums(trajectory.commands[:-1] * np.diff(trajectory.time)[:, None])
    grid_integrals = np.stack([np.interp(grid, trajectory.time, column) for column in integrals.T], axis=1)
    return np.diff(grid_integrals, axis=0, append=grid_integrals[-1:]) / period


def _copy_logged_forces(observations: np.ndarray, log: Log, rows: np.ndarray, world: Simulator) -> None:
    """Overwrite the forces in `observations`, which assume nominal dynamics, with the log's at `rows`.

    That is done only if the log's `obs[i]` agree with the other entries of `observations`.
    """
    is_state_derived = world.is_state_derived(world.observation)
    obs_dim = len(is_state_derived)
    if is_state_derived.all() or log.get_array_dim("obs") != obs_dim:
        return
    logged = np.stack([log.channels[f"obs[{index}]"][rows] for index in range(obs_dim)], axis=1)
    is_close = np.isclose(logged, observations, rtol=0.05, atol=0.05)
    if is_close[:, is_state_derived].mean() > 0.9 and np.isfinite(logged).all():
        observations[:, ~is_state_derived] = logged[:, ~is_state_derived]


def _find_command_changes(trajectory: StateTrajectory) -> np.ndarray:
    """Return the rows of the log at which a command changes."""
    return 1 + np.flatnonzero((trajectory.commands[1:] != trajectory.commands[:-1]).any(axis=1))


def _are_commands_held(trajectory: StateTrajectory) -> bool:
    """Return whether the commands are constant within every continuous transition."""
    intermediate_rows = np.setdiff1d(
        _find_command_changes(trajectory), trajectory.log_rows, assume_unique=True
    )
    transition_indices = np.searchsorted(trajectory.log_rows, intermediate_rows)
    return not np.pad(trajectory.is_continuous, 1)[transition_indices].any()


def _build_time_grid(
    trajectory: StateTrajectory, start_rows: np.ndarray, end_rows: np.ndarray, period: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return uniform times in each segment and, for each time, its segment's end row and a terminal flag."""
    time = trajectory.time[trajectory.log_rows]
    start_times = time[start_rows]
    if trajectory.sample_interval < period / 1.5:
        change_times = trajectory.time[_find_command_changes(trajectory)]
        start_indices = np.searchsorted(change_times, start_times, "right")
        stop_indices = np.searchsorted(change_times, time[end_rows])
        for index, (start, stop) in enumerate(zip(start_indices, stop_indices, strict=True)):
            start_times[index] += _estimate_control_phase(
                change_times[start:stop] - start_times[index], period
            )
    row_counts = np.floor((time[end_rows] - start_times) / period + TIME_TOLERANCE).astype(int) + 1
    row_counts[row_counts < 2] = 0
    limits.check_table_size(trajectory.log.name, int(row_counts.sum()), trajectory.states.shape[1])
    steps = np.arange(row_counts.sum()) - np.repeat(np.cumsum(row_counts) - row_counts, row_counts)
    grid = np.repeat(start_times, row_counts) + steps * period
    return grid, np.repeat(end_rows, row_counts), steps == np.repeat(row_counts - 1, row_counts)


def _estimate_control_phase(change_times: np.ndarray, period: float) -> float:
    """Return the seconds until a controller's first step, or 0 if commands do not change at `period`."""
    phasor = np.exp(2j * np.pi * change_times / period).sum()
    if len(change_times) > 2 and abs(phasor) > 0.9 * len(change_times):
        return max(0.0, (np.angle(phasor) / (2 * np.pi) + TIME_TOLERANCE) % 1 - TIME_TOLERANCE) * period
    return 0.0
