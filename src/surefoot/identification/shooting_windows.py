"""Short windows of a log, each with its start state, its commands and its later measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.logs.preprocessing import gaps
from surefoot.logs.preprocessing.state_trajectory import StateTrajectory
from surefoot.worlds.mujoco.actuators import find_position_inputs
from surefoot.worlds.mujoco.parameters import MAX_DELAY
from surefoot.worlds.mujoco.simulator import Simulator

# Seconds in a window. Under torque control a replay diverges quickly, above all with contacts. Position
# servos remove an error in the start, so their windows can be longer, which shows steady loads better.
FIXED_BASE_HORIZONS = (0.2, 1.2)  # under torque control, and at most under position control
MOVING_BASE_HORIZONS = (0.1, 0.4)
TARGET_WINDOW_COUNT = 60  # a short log gets short windows, to have this many
MIN_WINDOW_COUNT = 10
MAX_WINDOW_COUNT = 96
MAX_SHORT_WINDOW_COUNT = 144
MAX_NONSMOOTH_WINDOW_COUNT = 320  # where start noise toggles contacts, a window is less informative
MAX_HELD_OUT_COUNT = 32
MAX_CHECKPOINT_COUNT = 10
# A fixed base with more joints gets fewer windows, since each is slower to replay and has more channels.
MAX_FULL_COUNT_JOINTS = 16
MIN_SCALED_WINDOW_COUNT = 6
HELD_OUT_STRIDE = 5  # every fifth window is held out


@dataclass(frozen=True)
class ShootingWindows:
    """Windows on the log's own clock. Measurements are never interpolated; the simulation is."""

    start_states: np.ndarray  # (windows, state)
    times: np.ndarray  # (windows, checkpoints) seconds after the start
    states: np.ndarray  # (windows, checkpoints, state)
    sensors: np.ndarray  # (windows, checkpoints, sensors)
    command_integrals: np.ndarray  # (windows, samples, actuators) at each physics step from -history_steps on
    history_steps: int
    timestep: float
    max_position_noise: np.ndarray  # (nv,) an upper bound on the standard deviation of the sensors

    def __len__(self) -> int:
        return len(self.start_states)

    @property
    def horizon(self) -> float:
        """The median length of a window, in seconds."""
        return float(np.median(self.times[:, -1]))

    def select_windows(self, windows: slice | np.ndarray, checkpoint_count: int | None) -> "ShootingWindows":
        """Return some of the `windows`, each cut after `checkpoint_count` checkpoints."""
        checkpoints = (windows, slice(checkpoint_count))
        return replace(
            self,
            start_states=self.start_states[windows],
            times=self.times[checkpoints],
            states=self.states[checkpoints],
            sensors=self.sensors[checkpoints],
            command_integrals=self.command_integrals[windows],
        )

    def compute_commands(self, delays: np.ndarray, step_count: int, stride: int) -> np.ndarray:
        """Return the mean command in each step of `stride` physics steps, (windows, step_count, actuators).

        `delays` (actuators,) are in physics steps and may be fractional, so the result is continuous in them.
        """
        positions = self.history_steps + stride * np.arange(step_count + 1)[:, None] - delays
        indices = np.minimum(positions.astype(int), self.command_integrals.shape[1] - 2)
        actuators = np.arange(len(delays))
        before = self.command_integrals[:, indices, actuators]
        after = self.command_integrals[:, indices + 1, actuators]
        return np.diff(before + (positions - indices) * (after - before), axis=1) / (stride * self.timestep)


def sample_windows(
    world: Simulator,
    trajectories: Sequence[StateTrajectory],
    sensor_names: Sequence[str],
    rng: np.random.Generator,
) -> tuple[ShootingWindows, ShootingWindows]:
    """Return the training windows and the held-out windows. No two of them overlap."""
    horizon = _choose_horizon(world, trajectories)
    horizon = max(horizon, *(2 * trajectory.sample_interval for trajectory in trajectories))
    row_counts = [round(horizon / trajectory.sample_interval) for trajectory in trajectories]
    candidates = []  # (trajectory index, first row)
    changes = []
    for index, (trajectory, row_count) in enumerate(zip(trajectories, row_counts, strict=True)):
        remaining = gaps.compute_segment_bounds(trajectory.is_continuous)[1] - np.arange(
            len(trajectory.states)
        )
        first_rows = np.flatnonzero((remaining >= row_count) & (remaining % row_count == 0))
        candidates += [(index, row) for row in first_rows.tolist()]
        changes.append(np.abs(trajectory.states[first_rows + row_count] - trajectory.states[first_rows]))
    if len(candidates) < MIN_WINDOW_COUNT:
        raise SurefootError(
            f"the log is too short to fit: it needs {MIN_WINDOW_COUNT} unbroken windows of "
            f"{horizon:.2g} s and has {len(candidates)}; record for longer"
        )
    # A robot at rest shows little of its dynamics, so windows with more motion are sampled more often.
    change = np.concatenate(changes)
    weights = np.sqrt(np.mean(change / (change.mean(axis=0) + 1e-9), axis=1)) + 1e-3
    is_held_out = np.arange(len(candidates)) % HELD_OUT_STRIDE == HELD_OUT_STRIDE // 2
    checkpoint_count = min(MAX_CHECKPOINT_COUNT, *row_counts)

    def sample_indices(indices: np.ndarray, max_count: int, generator: np.random.Generator) -> np.ndarray:
        probabilities = weights[indices] / weights[indices].sum()
        return generator.choice(indices, min(max_count, len(indices)), replace=False, p=probabilities)

    def build_subset(selected: np.ndarray) -> ShootingWindows:
        fractions = np.arange(checkpoint_count + 1) / checkpoint_count
        windows = [
            (trajectories[index], first_row + np.round(fractions * row_counts[index]).astype(int))
            for index, first_row in (candidates[selection] for selection in selected)
        ]
        return _build_windows(world, windows, sensor_names)

    max_count = MAX_WINDOW_COUNT if horizon >= FIXED_BASE_HORIZONS[0] else MAX_SHORT_WINDOW_COUNT
    training = sample_indices(np.flatnonzero(~is_held_out), scale_window_count(world, max_count), rng)
    held_out = sample_indices(np.flatnonzero(is_held_out), MAX_HELD_OUT_COUNT, rng)
    unused = np.setdiff1d(np.flatnonzero(~is_held_out), training)
    if is_torque_controlled_base(world) and len(unused):
        # Only a noisy log's fit uses these, so they have their own generator and do not affect other fits.
        extra = sample_indices(unused, MAX_NONSMOOTH_WINDOW_COUNT - max_count, rng.spawn(1)[0])
        training = np.append(training, extra)
    return build_subset(training), build_subset(held_out)


def scale_window_count(world: Simulator, count: int) -> int:
    """Return `count`, or fewer windows for a fixed base with many joints."""
    if world.base is not None or world.model.nv <= MAX_FULL_COUNT_JOINTS:
        return count
    return max(MIN_SCALED_WINDOW_COUNT, count * MAX_FULL_COUNT_JOINTS // world.model.nv)


def is_position_controlled(world: Simulator) -> bool:
    """Return whether most of the robot's actuators are position servos."""
    return bool(find_position_inputs(world.model).mean() > 0.5)


def is_legged_on_servos(world: Simulator) -> bool:
    """Return whether the robot has a moving base and is position controlled."""
    return world.base is not None and is_position_controlled(world)


def is_torque_controlled_base(world: Simulator) -> bool:
    """Return whether the robot has a moving base and is not position controlled."""
    return world.base is not None and not is_position_controlled(world)


def _choose_horizon(world: Simulator, trajectories: Sequence[StateTrajectory]) -> float:
    """Return the length of a window in seconds."""
    shortest, longest = MOVING_BASE_HORIZONS if world.base else FIXED_BASE_HORIZONS
    if not is_position_controlled(world):
        return shortest
    duration = sum(trajectory.is_continuous.sum() * trajectory.sample_interval for trajectory in trajectories)
    segment_count = sum(
        np.count_nonzero(np.diff(trajectory.is_continuous, prepend=False) & trajectory.is_continuous)
        for trajectory in trajectories
    )
    return float(np.clip(duration / max(TARGET_WINDOW_COUNT, 4 * segment_count), shortest, longest))


def _build_windows(
    world: Simulator, windows: Sequence[tuple[StateTrajectory, np.ndarray]], sensor_names: Sequence[str]
) -> ShootingWindows:
    """Each of `windows` is a trajectory and its rows: the start, then the checkpoints."""
    timestep = world.model.opt.timestep
    times = np.stack([trajectory.time[trajectory.log_rows[rows]] for trajectory, rows in windows])
    states = np.stack([trajectory.states[rows] for trajectory, rows in windows])
    sensors = np.array(
        [[trajectory.sensors[name][rows[1:]] for name in sensor_names] for trajectory, rows in windows]
    )
    history_steps = int(np.ceil(MAX_DELAY / timestep)) + 1
    grid = np.arange(-history_steps, np.ceil(np.ptp(times, axis=1).max() / timestep) + 2) * timestep
    return ShootingWindows(
        start_states=states[:, 0],
        times=times[:, 1:] - times[:, :1],
        states=states[:, 1:],
        sensors=sensors.reshape(len(windows), len(sensor_names), times.shape[1] - 1).swapaxes(1, 2),
        command_integrals=np.stack(
            [_integrate_commands(world, trajectory, rows[0], grid) for trajectory, rows in windows]
        ),
        history_steps=history_steps,
        timestep=timestep,
        max_position_noise=_bound_position_noise(windows),
    )


def _bound_position_noise(windows: Sequence[tuple[StateTrajectory, np.ndarray]]) -> np.ndarray:
    """Return (nv,) from the positions' third differences, which hold the noise and little of the motion."""
    segments = [trajectory.states[rows[0] : max(rows[-1], rows[0] + 3) + 1] for trajectory, rows in windows]
    joints = windows[0][0].joint_layout
    differences = np.concatenate(
        [np.diff(joints.compute_displacements(segment), 2, axis=0) for segment in segments]
    )
    return np.sqrt(np.mean(differences**2, axis=0) / 20)  # 20 is the sum of the squared coefficients


def _integrate_commands(
    world: Simulator, trajectory: StateTrajectory, row: int, grid: np.ndarray
) -> np.ndarray:
    """Return the commands' integral at `grid` seconds from the trajectory's `row`, (samples, actuators).

    Before an episode begins, a servo is taken to hold its first command and a motor to have none.
    """
    start_row = trajectory.log_rows[row]
    times = trajectory.time[start_row] + grid
    first_row, last_row = np.searchsorted(trajectory.time, times[[0, -1]], "right") - 1
    first_row = max(first_row, 0)
    first_row += np.flatnonzero(np.append(True, trajectory.log.terminals[first_row:start_row]))[-1]
    commands = trajectory.commands[first_row : last_row + 1]
    commands = np.vstack([commands[0] * find_position_inputs(world.model), commands])
    knots = trajectory.time[first_row : last_row + 1]
    knots = np.concatenate([[min(times[0], knots[0]) - 1], knots, [times[-1] + 1]])
    integrals = gaps.compute_prefix_sums(commands * np.diff(knots)[:, None])
    return np.column_stack([np.interp(times, knots, column) for column in integrals.T])
