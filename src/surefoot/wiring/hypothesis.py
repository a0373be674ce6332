"""A hypothesis on how deployment code connected a policy to a robot, and its agreement with a log."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from surefoot.wiring.logged_steps import GRAVITY, LoggedSteps, compute_gravity
from surefoot.wiring.replay import Replay, Windows

MAX_SAMPLE_COUNT = 192
MAX_BATCH_SIZE = 1024  # windows in one call of the network
OUTLIER_FRACTION = 0.1  # of the steps, such as those in which the robot was not under the policy's control
MAX_NOISE_FACTOR = 4.0  # by which a log's estimated noise may exceed what the policy declares
INITIAL_ESTIMATE = 0.1  # of an unlogged input; commands of 0 may stop the gait clock
RELATIVE_NOISE = 0.02  # of a reading's standard deviation, for a policy that declares no sensor noise


@dataclass(frozen=True)
class Wiring:
    """What the policy received, and what became of its targets.

    Input i was `input_gain[i]` * logged input `input_order[i]` + `input_shift[i]`. Likewise, the logged
    target `output_order[k]` was `output_gain[k]` * target k + `output_shift[k]`.
    """

    input_order: np.ndarray
    input_gain: np.ndarray
    input_shift: np.ndarray
    output_order: np.ndarray
    output_gain: np.ndarray
    output_shift: np.ndarray
    clock_offsets: np.ndarray  # the clock's count at the start of each episode, in control steps
    estimates: np.ndarray  # of the inputs that are not logged, (num_samples, num_unlogged)
    latency: float = 0.0  # seconds, of every input
    group_latencies: tuple[tuple[np.ndarray, float], ...] = ()  # (input columns, additional seconds)
    quaternion_matrix: np.ndarray | None = None  # (4, 4); gravity was computed from quaternion @ this
    smoothing: float = 0.0  # the weight of the previous logged target in each logged target
    feedback_age: float = 1.0  # of the "previous" target, in steps, from 0 to 2
    feedback_gain: np.ndarray | float = 1.0  # applied to the previous target
    feedback_shift: np.ndarray | float = 0.0
    clock_rate: float = 1.0
    clips_commands: bool = True
    layout_changes: dict[str, bool] = field(default_factory=dict)

    def with_estimates_from(self, other: "Wiring") -> "Wiring":
        """Return a copy with the clock phases and the estimated inputs of `other`."""
        return replace(self, clock_offsets=other.clock_offsets, estimates=other.estimates)

    def map_inputs(
        self, columns: np.ndarray, gain: np.ndarray | float, shift: np.ndarray | float
    ) -> "Wiring":
        """Return a copy in which the inputs `columns` become `gain` * input + `shift`."""
        input_gain = self.input_gain.copy()
        input_shift = self.input_shift.copy()
        input_gain[columns] *= gain
        input_shift[columns] = input_shift[columns] * gain + shift
        return replace(self, input_gain=input_gain, input_shift=input_shift)

    def reorder_inputs(self, columns: np.ndarray, source_columns: np.ndarray) -> "Wiring":
        """Return a copy in which the inputs `columns` are read from `source_columns`."""
        input_order = self.input_order.copy()
        input_order[columns] = self.input_order[source_columns]
        return replace(self, input_order=input_order)

    def map_outputs(self, gain: np.ndarray | float, shift: np.ndarray | float) -> "Wiring":
        """Return a copy in which the targets become `gain` * target + `shift`."""
        return replace(
            self, output_gain=self.output_gain * gain, output_shift=self.output_shift * gain + shift
        )


class WiringScorer:
    """Compares the targets under hypotheses with the logged ones, on a random sample of the log's steps.

    A `count` argument limits the comparison to the first `count` of the sampled steps.

    Attributes:
        nominal: The correct wiring.
        sampled_steps: The indices of the sampled steps, (num_samples,).
    """

    def __init__(self, replay: Replay, steps: LoggedSteps) -> None:
        self.replay = replay
        self.steps = steps
        self.sampled_steps = steps.select_steps(replay.window_length + 1, MAX_SAMPLE_COUNT)
        self._obs_dim = len(replay.world.observation)
        self._window_steps = self.sampled_steps[:, None] + np.arange(1 - replay.window_length, 1)
        self._gravity_columns = [
            steps.input_names.index(name) for name in GRAVITY if name in steps.input_names
        ]
        self.unlogged_columns = np.flatnonzero(~steps.is_logged)
        input_dim = len(steps.input_names)
        action_dim = len(replay.action_names)
        self.nominal = Wiring(
            input_order=np.arange(input_dim),
            input_gain=np.ones(input_dim, np.float32),
            input_shift=np.zeros(input_dim, np.float32),
            output_order=np.arange(action_dim),
            output_gain=np.ones(action_dim, np.float32),
            output_shift=np.zeros(action_dim, np.float32),
            clock_offsets=np.zeros(steps.episodes[-1] + 1),
            estimates=np.full(
                (len(self.sampled_steps), len(self.unlogged_columns)), INITIAL_ESTIMATE, np.float32
            ),
        )
        self._logged_noise = steps.estimate_noise()
        self._states = self._compute_states()[self.sampled_steps]
        # Each window's targets, preceded by two more. Few hypotheses read the first, which may precede a gap.
        target_steps = self.sampled_steps[:, None] + np.arange(-1 - replay.window_length, 1)
        self._targets = steps.targets[np.maximum(target_steps, 0)]

    def _compute_states(self) -> np.ndarray:
        steps = self.steps
        values = steps.values[steps.find_rows(np.arange(len(steps.targets)), 0.0), None]
        is_first = steps.counts == 0
        previous_targets = np.where(
            is_first[:, None], self.replay.default_targets, np.roll(steps.targets, 1, 0)
        )
        frames = Windows(
            values[..., : self._obs_dim],
            values[..., self._obs_dim :],
            previous_targets[:, None],
            steps.counts[:, None, None],
            np.zeros(0),
        )
        return self.replay.compute_states(frames, is_first)

    def _read_inputs(self, wiring: Wiring, window_steps: np.ndarray) -> np.ndarray:
        """Return the inputs (count, window_length, input_dim) that the policy received."""
        steps = self.steps
        rows = steps.find_rows(window_steps, wiring.latency)
        values = steps.values[rows]
        if wiring.quaternion_matrix is not None and steps.quaternions is not None:
            gravity = compute_gravity(steps.quaternions[rows] @ wiring.quaternion_matrix)
            values[..., self._gravity_columns] = np.nan_to_num(gravity)
        for columns, latency in wiring.group_latencies:
            values[..., columns] = steps.values[steps.find_rows(window_steps, wiring.latency + latency)][
                ..., columns
            ]
        if len(self.unlogged_columns):
            values[..., self.unlogged_columns] = wiring.estimates[: len(values), None]
        return values.take(wiring.input_order, axis=-1) * wiring.input_gain + wiring.input_shift

    def _build_windows(self, wiring: Wiring, count: int) -> tuple[Windows, np.ndarray]:
        """Return the policy's inputs, and the targets (count, action_dim) that it must have computed."""
        window_steps = self._window_steps[:count]
        inputs = self._read_inputs(wiring, window_steps)
        commands = inputs[..., self._obs_dim :]
        if wiring.clips_commands:
            spec = self.replay.policy.commands
            commands = np.minimum(np.maximum(commands, spec.low), spec.high)
        targets = self._targets[:count].take(wiring.output_order, axis=-1)
        if wiring.smoothing:
            targets[:, 1:] = (targets[:, 1:] - wiring.smoothing * targets[:, :-1]) / (1 - wiring.smoothing)
        targets = (targets - wiring.output_shift) / wiring.output_gain
        previous_targets = targets[:, 1:-1]
        if (age := wiring.feedback_age) != 1:
            neighbors = targets[:, :-2] if age > 1 else targets[:, 2:]
            previous_targets = previous_targets + abs(age - 1) * (neighbors - previous_targets)
        offsets = wiring.clock_offsets[self.steps.episodes[window_steps]]
        windows = Windows(
            inputs[..., : self._obs_dim],
            commands,
            previous_targets * wiring.feedback_gain + wiring.feedback_shift,
            (self.steps.counts[window_steps] * wiring.clock_rate + offsets)[..., None],
            self._states[:count],
        )
        return windows, targets[:, -1]

    def compute_residuals(self, wirings: Sequence[Wiring], count: int = MAX_SAMPLE_COUNT) -> np.ndarray:
        """Return the policy's targets minus the logged ones, (len(wirings), count, action_dim).

        A hypothesis that shrinks the targets does not shrink its residuals, or noise would favor it.
        """
        residuals = []
        chunk_size = max(1, MAX_BATCH_SIZE // count)
        for layout_changes, group in itertools.groupby(wirings, lambda wiring: wiring.layout_changes):
            while chunk := list(itertools.islice(group, chunk_size)):
                windows, targets = zip(*(self._build_windows(wiring, count) for wiring in chunk), strict=True)
                batch = Windows(*map(np.concatenate, zip(*windows, strict=True)))
                differences = self.replay.compute_targets(batch, layout_changes) - np.concatenate(targets)
                gains = np.maximum(np.abs([wiring.output_gain for wiring in chunk]), 1)
                residuals.append(differences.reshape(len(chunk), *targets[0].shape) * gains[:, None])
        return np.concatenate(residuals)

    def compute_error(self, wiring: Wiring) -> float:
        """Return `compute_mean_errors` over all sampled steps."""
        return float(compute_mean_errors(self.compute_residuals([wiring])[0]))

    def compute_noise_error(self, wiring: Wiring) -> float:
        """Return the error that would result if the logged readings had noise that the policy's did not."""
        windows, _ = self._build_windows(wiring, MAX_SAMPLE_COUNT)
        noise_std = self.replay.policy.observation_noise
        if noise_std is None:
            noise_std = RELATIVE_NOISE * windows.obs.std(axis=(0, 1))
        noise_std = np.clip(self._logged_noise[: self._obs_dim], noise_std, MAX_NOISE_FACTOR * noise_std)
        noise = np.random.default_rng(0).standard_normal(windows.obs.shape) * noise_std
        noise *= np.maximum(np.abs(wiring.input_gain[: self._obs_dim]), 1)
        clean_targets, noisy_targets = (
            self.replay.compute_targets(windows._replace(obs=obs), wiring.layout_changes)
            for obs in (windows.obs, windows.obs + noise.astype(np.float32))
        )
        gains = np.maximum(np.abs(wiring.output_gain), 1)
        return float(compute_mean_errors((noisy_targets - clean_targets) * gains))


def compute_step_errors(residuals: np.ndarray) -> np.ndarray:
    """Return the RMS over the last axis of `residuals`. It is infinite where they are not finite."""
    return np.nan_to_num(np.sqrt(np.square(residuals, dtype=float).mean(axis=-1)), nan=np.inf)


def compute_mean_errors(residuals: np.ndarray) -> np.ndarray:
    """Return the mean step error of `residuals` (..., num_steps, action_dim), without the largest ones."""
    errors = np.sort(compute_step_errors(residuals), axis=-1)
    return errors[..., : errors.shape[-1] - int(OUTLIER_FRACTION * errors.shape[-1])].mean(axis=-1)
