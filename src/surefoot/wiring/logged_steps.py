"""A log's control steps: when the targets changed, and the readings at any time before that.

Nothing is resampled or checked for units here, because a log with a wiring error would fail those checks.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import median_abs_deviation

from surefoot.common.episodes import COMMAND_PREFIX
from surefoot.common.errors import format_names
from surefoot.logs.log import Channels, Log
from surefoot.logs.preprocessing.channel_matching import COLUMN_MAP_HINT, check_magnitudes, match_channels
from surefoot.logs.preprocessing.channel_names import resolve_channel_names
from surefoot.logs.preprocessing.gaps import compute_monotonic_time
from surefoot.logs.preprocessing.imu import QUATERNION
from surefoot.wiring.report import UncheckableLogError
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasMujocoModel
from surefoot.worlds.mujoco.sensors import get_state_units

GRAVITY = tuple(f"imu.gravity_{axis}" for axis in "xyz")
MIN_STEP_COUNT = 10
MAX_RATE_ERROR = 0.1  # relative
MAX_GAP_STEPS = 1.75  # a longer interval between two steps, or age of a reading, means that data was lost
MIN_CHANGE_FRACTION = 0.95  # of the rows whose targets change, in a log with one row for each step


class LoggedSteps:
    """The inputs and the targets of a policy in `log`.

    Attributes:
        input_names: The world's observation, followed by `command.NAME` for each command.
        is_logged: Whether the log has each input, (input_dim,).
        values: The latest sample of each input (num_rows, input_dim), or 0 where there is none.
        quaternions: The latest orientation (num_rows, 4), or None if it is not logged.
        targets: The logged targets of each step, (num_steps, action_dim).
        episodes: The index of each step's episode, (num_steps,).
        counts: The control steps since the first one of the episode, lost ones included, (num_steps,).
        run_lengths: The number of consecutive valid steps that end at each step, (num_steps,).
        notes: What was assumed about the log.
        interval: The seconds between steps.
        sample_interval: The seconds between samples of the readings.
        is_every_row_a_step: If true, a longer `interval` than the policy's may be the logger's.
    """

    def __init__(
        self, log: Log, world: World, command_names: Sequence[str], action_names: Sequence[str]
    ) -> None:
        log = resolve_channel_names(log, world)
        self.name = log.name
        self.input_names = [*world.observation, *(COMMAND_PREFIX + name for name in command_names)]
        channels = _match_inputs(log, world, self.input_names) | match_channels(
            log, "action", world.actions, world.name
        )
        channels = {name: values for name, values in channels.items() if not np.isnan(values).all()}
        check_magnitudes(log, channels, world.actions)
        self.is_logged = np.array([name in channels for name in self.input_names])
        unlogged_names = [name for name in self.input_names if name not in channels]
        missing_names = [name for name in action_names if name not in channels]
        if 2 * len(unlogged_names) > len(action_names):  # too many to estimate from the targets
            missing_names += unlogged_names
        if missing_names:
            raise UncheckableLogError(str(log.make_missing_channels_error(missing_names, COLUMN_MAP_HINT)))

        self._time, self.notes = compute_monotonic_time(log, world.period)
        self._row_episodes = log.episode_indices
        self._episode_first_rows = np.flatnonzero(np.roll(log.terminals, 1))
        self._episode_last_rows = np.flatnonzero(log.terminals)
        samples = np.column_stack([channels.get(name, np.zeros(len(log))) for name in self.input_names])
        self.values, ages = self._hold_samples(samples)
        self.quaternions = None
        if channels.keys() >= set(QUATERNION):
            self.quaternions = self._hold_samples(np.column_stack([channels[name] for name in QUATERNION]))[0]
        first_reading = samples[:, self.is_logged.argmax()]
        self.sample_interval = log.compute_sample_interval(~np.isnan(first_reading)) or world.period

        self._find_steps(log, np.column_stack([channels[name] for name in action_names]), world.period)
        num_readings = len(world.observation)
        is_valid = (ages[self._rows, :num_readings] < MAX_GAP_STEPS * self.interval).all(axis=1)
        is_valid &= np.isfinite(ages[self._rows]).all(axis=1) & self.values[self._rows].any(axis=1)
        self._count_steps(is_valid)

    def _hold_samples(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the latest sample in each row and column, and its age in seconds (infinite for none)."""
        rows = np.maximum.accumulate(np.where(np.isnan(samples), -1, np.arange(len(samples))[:, None]))
        values = np.where(rows < 0, 0, np.take_along_axis(samples, rows, axis=0)).astype(np.float32)
        return values, np.where(rows < 0, np.inf, self._time[:, None] - self._time[rows])

    def _find_steps(self, log: Log, target_samples: np.ndarray, period: float) -> None:
        """Select the rows at which the policy ran. An episode's last action is unused."""
        targets, ages = self._hold_samples(target_samples)
        rows = np.flatnonzero((ages[:, 0] == 0) & np.isfinite(ages).all(axis=1) & ~log.terminals)
        is_changed = np.diff(targets[rows], axis=0, prepend=np.nan).any(axis=1)
        if is_changed.sum() < MIN_STEP_COUNT:
            raise UncheckableLogError(
                f"the targets change in {is_changed.sum()} rows of {log.name}; "
                f"the check needs {MIN_STEP_COUNT}"
            )
        self.is_every_row_a_step = bool(is_changed.mean() > MIN_CHANGE_FRACTION)
        self._rows = rows if self.is_every_row_a_step else rows[is_changed]
        self.targets = targets[self._rows]
        self.episodes = self._row_episodes[self._rows]
        intervals = np.diff(self._time[self._rows])[np.diff(self.episodes) == 0]
        intervals = intervals if len(intervals) else np.array([period])
        max_ratio = MAX_GAP_STEPS if self.is_every_row_a_step else 2.5  # a logger's clock quantizes them
        self.interval = float(intervals[intervals <= max_ratio * np.median(intervals)].mean())

    def _count_steps(self, is_valid: np.ndarray) -> None:
        indices = np.arange(len(self._rows))
        ratios = np.diff(self._time[self._rows], prepend=0) / self.interval
        is_first = np.diff(self.episodes, prepend=-1) > 0
        counts = np.cumsum(np.where(ratios < MAX_GAP_STEPS, 1, np.round(ratios)))
        self.counts = counts - counts[np.maximum.accumulate(np.where(is_first, indices, 0))]
        starts_run = is_first | (ratios >= MAX_GAP_STEPS) | ~np.roll(is_valid, 1)
        self.run_lengths = is_valid * (1 + indices - np.maximum.accumulate(np.where(starts_run, indices, 0)))

    def find_rows(self, steps: np.ndarray, latency: float) -> np.ndarray:
        """Return the rows that are `latency` seconds before `steps`, within the same episodes."""
        rows = self._rows[steps]
        if not latency:
            return rows
        times = self._time[rows] - latency + self.sample_interval / 2
        episodes = self.episodes[steps]
        return np.clip(
            np.searchsorted(self._time, times) - 1,
            self._episode_first_rows[episodes],
            self._episode_last_rows[episodes],
        )

    def estimate_noise(self) -> np.ndarray:
        """Return the standard deviation (input_dim,) of each input's white noise, from third differences."""
        differences = np.diff(self.values[self._rows], n=3, axis=0)
        return median_abs_deviation(differences, scale="normal") / np.sqrt(20)  # 1 + 9 + 9 + 1

    def select_steps(self, window_length: int, max_count: int) -> np.ndarray:
        """Return up to `max_count` steps in random order, each at the end of `window_length` valid steps.

        Steps near a saturated target are avoided, because the log does not show the output before clipping.
        """
        steps = np.flatnonzero(self.run_lengths >= window_length)
        if len(steps) < MIN_STEP_COUNT:
            raise UncheckableLogError(
                f"{self.name} has {len(steps)} control steps that end {window_length} consecutive ones, "
                f"and the check needs {MIN_STEP_COUNT}; "
                f"log {format_names(self.input_names)} at every step"
            )
        is_extreme = (self.targets == self.targets.min(axis=0)) | (self.targets == self.targets.max(axis=0))
        is_saturated = (is_extreme & (is_extreme.sum(axis=0) > 3) & ~is_extreme.all(axis=0)).any(axis=1)
        is_near_saturation = np.convolve(is_saturated, np.ones(window_length))[steps] > 0
        if (~is_near_saturation).sum() >= max(2 * MIN_STEP_COUNT, len(steps) // 4):
            steps = steps[~is_near_saturation]
        return np.random.default_rng(0).permutation(steps)[:max_count]


def compute_gravity(quaternions: np.ndarray) -> np.ndarray:
    """Return the unit gravity direction (..., 3) in the frames `quaternions` (..., 4), or NaN for none."""
    is_valid = np.linalg.norm(quaternions, axis=-1) > 0  # false for NaN
    gravity = np.full((*is_valid.shape, 3), np.nan)
    if is_valid.any():
        gravity[is_valid] = -Rotation.from_quat(quaternions[is_valid], scalar_first=True).as_matrix()[:, 2]
    return gravity


def _match_inputs(log: Log, world: World, input_names: Sequence[str]) -> Channels:
    """Return the inputs that `log` has or determines, and its orientation."""
    channels: Channels = {}
    if isinstance(world, HasMujocoModel):
        state_names = list(get_state_units(world.model))
        channels |= match_channels(log, "physics", state_names, world.name)
        name_groups = np.split(state_names, np.cumsum([*world.state_layout.values()]))
        for array_name, names in zip(world.state_layout, name_groups, strict=False):
            channels |= match_channels(log, array_name, names.tolist(), world.name)
    state_channels = dict(channels)
    channels |= match_channels(log, "", [*input_names, *QUATERNION], world.name)
    if log.get_array_dim("obs") == len(world.observation):
        channels |= match_channels(log, "obs", world.observation, world.name)
    if channels.keys() >= set(QUATERNION):
        gravity = compute_gravity(np.column_stack([channels[name] for name in QUATERNION]))
        channels = dict(zip(GRAVITY, gravity.T, strict=True)) | channels
    missing_names = [name for name in world.observation if name not in channels]
    if missing_names and isinstance(world, HasMujocoModel) and len(state_channels) == len(state_names):
        states = np.column_stack([state_channels[name] for name in state_names])
        if np.isfinite(states).all():
            signals = world.compute_signals(states, world.compute_hold_actions(states))
            channels |= {name: signals[name] for name in missing_names if name not in world.non_state_signals}
    return channels
