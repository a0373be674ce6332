"""Reconstruction of a simulator's full state from a log, at the log's recorded timestamps."""

from dataclasses import dataclass

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.log import Channels, Log
from surefoot.logs.preprocessing import (
    discontinuities,
    gaps,
    imu,
    leg_odometry,
    state_estimation,
    unit_checks,
)
from surefoot.logs.preprocessing.channel_matching import match_sensor_channels, match_state_channels
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.logs.preprocessing.rotations import may_be_wrapped, round_to_revolutions
from surefoot.worlds.mujoco.simulator import Simulator

MIN_SAMPLE_INTERVAL = 1e-7  # seconds
MAX_SPEED_FROM_REST = 50.0  # rad/s or m/s within one transition, for a joint with no measured velocity


@dataclass(frozen=True)
class StateTrajectory:
    """Validated states and commands from one log. There is a state for each of `log_rows`."""

    log: Log
    joint_layout: JointLayout
    time: np.ndarray  # (len(log),) seconds, increasing through the whole log
    commands: np.ndarray  # (len(log), action_dim), each held until the next row
    log_rows: np.ndarray  # (rows,) the rows of the log at which positions were measured
    states: np.ndarray  # (rows, state_dim)
    is_continuous: np.ndarray  # (rows - 1,) false at a gap, a reset or a corrupted sample
    sample_interval: float  # the median seconds between `log_rows`
    notes: list[str]
    is_measured: np.ndarray  # (2 nv,) positions and then velocities; false where the state is an estimate
    sensors: Channels  # each (rows,): the accelerometer and the torques, where logged


def build_trajectory(log: Log, world: Simulator) -> StateTrajectory:
    """Return the trajectory in `log`, validated, split at discontinuities and with missing states filled."""
    layout = JointLayout.from_model(world.model)
    channels = match_state_channels(log, world)
    logged_commands = [channels.pop(name) for name in world.actions]
    time, notes = gaps.compute_monotonic_time(log, world.period)
    if (is_zero_filled := discontinuities.find_zero_filled_rows(log, channels.values())).any():
        channels = {name: np.where(is_zero_filled, np.nan, values) for name, values in channels.items()}
        notes.append(
            f"dropped rows of zeros, where data was lost: {log.format_rows(np.flatnonzero(is_zero_filled))}"
        )
    is_covered, gap_notes = gaps.find_continuous_transitions(
        log, time, channels.values(), logged_commands, world.period
    )
    notes += gap_notes

    rows = _select_state_rows(layout, channels)
    is_continuous = np.diff(gaps.compute_prefix_sums(~is_covered)[rows]) == 0
    intervals = np.diff(time[rows])[:, None]
    sample_interval = _compute_sample_interval(log, intervals[is_continuous])
    states = state_estimation.assemble_states(layout, channels, time, rows)
    sensors = {
        name: np.interp(time[rows], time[~np.isnan(values)], values[~np.isnan(values)])
        for name, values in match_sensor_channels(log, world).items()
    }
    odometry_indices = _find_unlogged_translation(world, layout, states)
    is_logged = ~np.isnan(states[0])
    states[:, odometry_indices] = 0  # until leg odometry replaces it
    unit_checks.check_position_ranges(log, layout, states)
    unit_checks.check_quaternions(log, layout, states, time[rows])
    notes += unit_checks.discard_constant_velocities(layout, states, intervals, is_continuous)

    velocities = states[:, layout.qvel_slice]
    expected = (velocities[:-1] + velocities[1:]) / 2 * intervals
    logged_displacements = layout.compute_displacements(states)
    displacements, wraps = _remove_wraps(layout, states, logged_displacements, expected)
    if log.time is None:
        is_dropped = discontinuities.find_dropped_rows(displacements, np.nan_to_num(expected), is_continuous)
        if is_dropped.any():
            notes.append(
                f"split where rows seem to be missing, after {log.format_rows(rows[:-1][is_dropped])}"
            )
            is_continuous &= ~is_dropped
    unit_checks.check_velocity_consistency(
        log, layout, logged_displacements, expected, is_continuous, sample_interval
    )

    unit_checks.check_commands(log, world, layout, states, logged_commands, rows)
    commands, clip_notes = _hold_and_clip_commands(world, logged_commands)
    tolerances = _compute_jump_tolerances(
        layout, states, commands[rows], displacements, intervals, is_continuous
    )
    is_jump = discontinuities.find_jumps(displacements, np.nan_to_num(expected), tolerances, is_continuous)
    if len(jump_indices := np.flatnonzero(is_jump.any(axis=1))):
        notes.append(
            "split where the state jumps with no done flag, as at a reset or a corrupted sample, "
            f"after {log.format_rows(rows[jump_indices])}"
        )
        is_continuous[jump_indices] = False

    notes += state_estimation.unwrap_angles(layout, states, wraps, is_continuous)
    is_logged &= ~np.isnan(states[0])
    notes += state_estimation.fill_unmeasured_states(
        layout, states, time[rows], displacements, expected, is_continuous, sample_interval
    )
    is_measured = np.append(np.ones(layout.nv, dtype=bool), is_logged[layout.qvel_slice])
    is_measured[list(layout.scalar_dofs.values())] = is_logged[list(layout.scalar_dofs)]
    trajectory = StateTrajectory(
        log=log,
        joint_layout=layout,
        time=time,
        commands=commands,
        log_rows=rows,
        states=states,
        is_continuous=is_continuous,
        sample_interval=sample_interval,
        notes=[*log.notes, *notes],
        is_measured=is_measured,
        sensors=sensors,
    )
    if odometry_indices:
        _apply_leg_odometry(trajectory, world, odometry_indices)
    trajectory.notes.extend(unit_checks.check_speeds(log, layout, states) + clip_notes)
    return trajectory


def _select_state_rows(layout: JointLayout, channels: Channels) -> np.ndarray:
    """Return the sampled rows of the position channel with the most samples, else of the first channel."""
    positions = [channels[name] for name in layout.state_names[: layout.nq] if name in channels]
    masks = [~np.isnan(values) for values in positions or [next(iter(channels.values()))]]
    return np.flatnonzero(max(masks, key=np.sum))


def _compute_sample_interval(log: Log, intervals: np.ndarray) -> float:
    """Return the median of `intervals`. Raise `SurefootError` if there are none or it is implausible."""
    if not len(intervals):
        raise gaps.make_no_transitions_error(log)
    sample_interval = float(np.median(intervals))
    if sample_interval < MIN_SAMPLE_INTERVAL:
        raise SurefootError(
            f"{log.name} has a row every {sample_interval:.3g} s, under the minimum of "
            f"{MIN_SAMPLE_INTERVAL:g} s; give the time's unit or the period in the column map"
        )
    return sample_interval


def _find_unlogged_translation(world: Simulator, layout: JointLayout, states: np.ndarray) -> list[int]:
    """Return the indices of the state that need leg odometry. A horizontal velocity can be integrated."""
    is_blank = np.isnan(states[0])
    if world.base is None or not is_blank[: layout.nq].any():
        return []
    indices = []
    for position_index in leg_odometry.get_translation_indices(world):
        velocity_index = layout.get_velocity_index(position_index)
        is_vertical = position_index == world.base.vertical_qpos_index
        if is_blank[position_index] and (is_blank[velocity_index] or is_vertical):
            indices += [index for index in (position_index, velocity_index) if is_blank[index]]
    return sorted(indices)


def _remove_wraps(
    layout: JointLayout, states: np.ndarray, displacements: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Return `displacements` without the hinges' jumps of 2 pi, and those (rows - 1,) jumps by qpos index."""
    displacements = displacements.copy()
    wraps = {}
    for qpos_index in layout.hinge_indices:
        if may_be_wrapped(states[:, qpos_index]):
            dof_index = layout.scalar_dofs[qpos_index]
            errors = displacements[:, dof_index] - np.nan_to_num(expected[:, dof_index])
            wraps[qpos_index] = round_to_revolutions(errors)
            displacements[:, dof_index] -= wraps[qpos_index]
    return displacements, wraps


def _hold_and_clip_commands(
    world: Simulator, logged_commands: list[np.ndarray]
) -> tuple[np.ndarray, list[str]]:
    """Return (len(log), action_dim) commands, forward-filled and clipped to ctrlrange, and notes."""
    model = world.model
    commands = np.empty((len(logged_commands[0]), len(logged_commands)))
    clipped_labels = []
    for index, values in enumerate(logged_commands):
        if not (is_measured := np.isfinite(values)).all():
            values = values[gaps.find_neighbor_samples(is_measured)[0]]
        bounds = model.actuator_ctrlrange[index] if model.actuator_ctrllimited[index] else (None, None)
        commands[:, index] = np.clip(values.astype(float), *bounds)
        if clipped_fraction := np.mean(~np.isclose(commands[:, index], values)):
            clipped_labels.append(f"{world.actions[index]} in {100 * clipped_fraction:.2g}% of rows")
    note = f"clipped commands to the model's ctrlrange: {format_names(clipped_labels)}"
    return commands, [note] if clipped_labels else []


def _compute_jump_tolerances(
    layout: JointLayout,
    states: np.ndarray,
    commands: np.ndarray,
    displacements: np.ndarray,
    intervals: np.ndarray,
    is_continuous: np.ndarray,
) -> np.ndarray:
    """Return the (rows - 1, nv) largest plausible displacement errors.

    An impact can change a velocity instantly, so the bound is each coordinate's maximum speed in the log.
    """
    tolerances = np.abs(states[:, layout.qvel_slice]).max(axis=0) * intervals
    lacks_velocity = np.isnan(states[0, layout.qvel_slice])
    tolerances[:, lacks_velocity] = np.maximum(
        discontinuities.estimate_max_displacements(displacements[:, lacks_velocity], is_continuous),
        MAX_SPEED_FROM_REST * intervals,
    )
    # A stiff servo can reach its target and stop between two rows.
    for qpos_index, (actuator_index, target_scale) in layout.servos.items():
        tracking_errors = target_scale * commands[:-1, actuator_index] - states[:-1, qpos_index]
        tolerances[:, layout.scalar_dofs[qpos_index]] += 2 * np.abs(tracking_errors)
    return tolerances


def _apply_leg_odometry(trajectory: StateTrajectory, world: Simulator, state_indices: list[int]) -> None:
    """Estimate `state_indices` of the trajectory's states in place, and exclude the rows after a fall."""
    is_continuous = trajectory.is_continuous
    if (is_fallen := leg_odometry.find_fallen_rows(world, trajectory.states)).any():
        is_continuous &= ~(is_fallen[:-1] | is_fallen[1:])
        trajectory.notes.append(f"dropped {is_fallen.sum():,} rows in which the robot had fallen over")
        if not is_continuous.any():
            raise SurefootError(
                f"{trajectory.log.name}: the base is upside down throughout; "
                "check the IMU's axes, or name its site with imu in the robot file"
            )
    axes = [trajectory.sensors[name] for name in imu.ACCELEROMETER if name in trajectory.sensors]
    time = trajectory.time[trajectory.log_rows]
    estimates = leg_odometry.estimate_base_translation(
        world, trajectory.states, time, is_continuous, np.column_stack(axes) if axes else None
    )
    trajectory.states[:, state_indices] = estimates[:, state_indices]
    names = format_names(trajectory.joint_layout.state_names[index] for index in state_indices)
    trajectory.notes.append(f"not measured, so estimated by leg odometry on level ground: {names}")
