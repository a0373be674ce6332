"""Wiring errors of the IMU, the commands, the previous action, the history, the clock and the timing."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from surefoot.common.episodes import COMMAND_PREFIX
from surefoot.common.errors import format_names
from surefoot.wiring.faults import DEGREES_PER_RADIAN, Fault, FaultFamily
from surefoot.wiring.hypothesis import Wiring, WiringScorer

MAX_LATENCY_STEPS = 10
MAX_GROUP_LATENCY_STEPS = 4
MAX_ZERO_GAIN = 0.01
INITIAL_GAINS = (0, 1 / DEGREES_PER_RADIAN, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 10, 20, DEGREES_PER_RADIAN, -9.81)
_QUATERNION_ERRORS = {  # each matrix maps the logged (w, x, y, z) to what was taken for (w, x, y, z)
    "The quaternion order is wrong: the logged w, x, y, z were read as x, y, z, w.": np.roll(np.eye(4), 1, 1),
    "The quaternion order is wrong: x, y, z, w were passed to code that expects w, x, y, z.": np.roll(
        np.eye(4), -1, 1
    ),
    "The quaternion is inverted: gravity is rotated to the world's frame, not the IMU's.": np.diag(
        [1.0, -1, -1, -1]
    ),
}


class SignalFaults:
    """Generates faults on top of `wiring`, given the columns of the joints' positions and velocities."""

    def __init__(
        self, scorer: WiringScorer, wiring: Wiring, position_columns: np.ndarray, velocity_columns: np.ndarray
    ) -> None:
        self._replay = scorer.replay
        self._steps = scorer.steps
        self._wiring = wiring
        names = self._steps.input_names
        is_logged = self._steps.is_logged

        def find_columns(*prefixes: str) -> np.ndarray:
            return np.flatnonzero(np.array([name.startswith(prefixes) for name in names]) & is_logged)

        layout = self._replay.layout
        blocks = [block for block in layout.blocks if block.name == "base_lin_vel"] if layout else []
        self._gyroscope = find_columns("imu.gyro_")
        self._gravity = find_columns("imu.gravity_")
        self._joints = {"the joint positions": position_columns, "the joint velocities": velocity_columns}
        self._vectors = {
            "the gyroscope's angular velocity": self._gyroscope,
            "the gravity vector": self._gravity,
            "the base's linear velocity": find_columns(*(name for block in blocks for name in block.sources)),
            "the commands": find_columns(COMMAND_PREFIX),
        }

    def iterate_axis_faults(self) -> Iterator[Fault]:
        wiring = self._wiring
        names = self._steps.input_names
        for label, columns in self._vectors.items():
            subsets = [
                *itertools.combinations(columns, 1),
                *itertools.combinations(columns, 2),
                tuple(columns),
            ]
            for subset in dict.fromkeys(filter(None, subsets)):
                finding = (
                    f"The sign of {format_names(names[index] for index in subset)} is flipped, in {label}."
                )
                yield Fault("sign", finding, wiring.map_inputs(np.array(subset), -1.0, 0.0))
            for pair in itertools.combinations(columns, 2):
                finding = f"{names[pair[0]]} and {names[pair[1]]} are swapped, in {label}."
                yield Fault(
                    "axis order", finding, wiring.reorder_inputs(np.array(pair), np.array(pair[::-1]))
                )
        if len(self._gravity) == 3 and self._steps.quaternions is not None:
            for finding, matrix in _QUATERNION_ERRORS.items():
                yield Fault("quaternion order", finding, replace(wiring, quaternion_matrix=matrix))
        if len(self._gravity) == len(self._gyroscope) == 3:
            mountings = itertools.product(
                itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
            )
            for order, signs in itertools.islice(mountings, 1, None):  # the first is the identity
                remounted = wiring
                for columns in (self._gyroscope, self._gravity):
                    remounted = remounted.reorder_inputs(columns, columns[list(order)])
                    remounted = remounted.map_inputs(columns, np.array(signs), 0.0)
                axes = ", ".join(
                    "-"[: sign < 0] + "xyz"[axis] for axis, sign in zip(order, signs, strict=True)
                )
                finding = (
                    f"The IMU's axes have the wrong order or sign: the policy's x, y, z are the log's {axes}."
                )
                yield Fault("axis order", finding, remounted, penalty=0.02)

    def iterate_timing_faults(self) -> Iterator[Fault]:
        wiring = self._wiring
        interval = self._steps.interval

        def format_latency(num_steps: int) -> str:
            count = abs(num_steps)
            return f"{count} control step{'s' * (count > 1)} ({count * interval * 1e3:.0f} ms)"

        for num_steps in (*range(1, MAX_LATENCY_STEPS + 1), -1):
            finding = (
                f"There is a latency of {format_latency(num_steps)} between the readings and the targets."
            )
            if num_steps < 0:
                finding = (
                    f"The latency is negative: the targets lead the readings by "
                    f"{format_latency(num_steps)}, so each row probably has the readings from after its step."
                )
            delayed = replace(wiring, latency=wiring.latency + num_steps * interval)
            yield Fault("latency", finding, delayed)
            if self._replay.gait_steps:  # the clock is delayed too if the targets are queued
                yield Fault(
                    "latency",
                    finding,
                    replace(delayed, clock_offsets=np.full_like(wiring.clock_offsets, -num_steps)),
                )
        groups = (
            self._joints
            | self._vectors
            | {
                "the IMU": np.concatenate([self._gyroscope, self._gravity]),
                "the joint readings": np.concatenate([*self._joints.values()]),
            }
        )
        for label, columns in groups.items():
            for num_steps in range(1, MAX_GROUP_LATENCY_STEPS + 1) if len(columns) else ():
                latencies = (*wiring.group_latencies, (columns, num_steps * interval))
                finding = f"There is a latency of {format_latency(num_steps)} in {label}."
                yield Fault("latency", finding, replace(wiring, group_latencies=latencies), penalty=0.02)

    def iterate_memory_faults(self) -> Iterator[Fault]:
        """Yield the errors in state that only the caller of an imported network keeps."""
        layout = self._replay.layout
        scale = self._replay.output_scale
        if layout is None or scale is None:
            return
        wiring = self._wiring
        default = self._replay.default_targets
        for description, gain, shift in (
            ("is always zero", 0.0, default),
            ("is scaled by the action scale", scale, default * (1 - scale)),
            ("is the joint target", scale, default),
        ):
            finding = (
                f"The last action that the policy reads {description}; it must be the network's raw output."
            )
            yield Fault("last action", finding, replace(wiring, feedback_gain=gain, feedback_shift=shift))
        finding = "The last action that the policy reads is one step too old."
        yield Fault("last action", finding, replace(wiring, feedback_age=2.0))

        order = "oldest" if layout.is_newest_first else "newest"
        grouping = "term" if layout.is_frame_major else "frame"
        reversal = {"is_newest_first": not layout.is_newest_first}
        regrouping = {"is_frame_major": not layout.is_frame_major}
        for description, changes in (
            (f"reversed, with the {order} frame first", reversal),
            (f"stacked {grouping} by {grouping}", regrouping),
            (f"stacked {grouping} by {grouping}, with the {order} frame first", reversal | regrouping),
        ):
            if layout.history > 1:
                finding = f"The history order is wrong: it is {description}."
                yield Fault("history order", finding, replace(wiring, layout_changes=changes))

        if gait_steps := self._replay.gait_steps:
            finding = "The gait clock's sine and cosine are swapped, or it runs backwards."
            offsets = np.full_like(wiring.clock_offsets, gait_steps / 4)
            yield Fault("clock", finding, replace(wiring, clock_rate=-1.0, clock_offsets=offsets))
            seconds = gait_steps * self._replay.world.period
            periods = np.unique(np.round([*np.arange(0.2, 1.55, 0.05), 1 / 1.5, seconds / 2, 2 * seconds], 6))
            for period in (*periods[~np.isclose(periods, seconds)], np.inf):
                finding = (
                    f"The gait clock has the wrong rate: its period is {period:.3g} s, not {seconds:.3g} s."
                )
                changed = replace(wiring, clock_rate=seconds / period, clock_offsets=0 * offsets)
                yield Fault(
                    "clock", finding if period < np.inf else "The gait clock does not advance.", changed
                )

    def iterate_families(self) -> Iterator[FaultFamily]:
        for label, columns in (self._joints | self._vectors).items():
            if len(columns):
                center = self._replay.default_targets if label == "the joint positions" else 0.0
                yield self._make_scale_family(label, columns, center)
        for column in self._vectors["the commands"]:
            yield self._make_scale_family(self._steps.input_names[column], np.array([column]), 0.0)

        def make_smoothing_fault(parameters: np.ndarray) -> Fault:
            weight = float(np.clip(parameters[0], 0, 0.95))
            finding = (
                f"The targets are low-pass filtered, which adds latency: each keeps {weight:.0%} of the last."
            )
            return Fault("filter", finding, replace(self._wiring, smoothing=weight), penalty=0.03)

        yield FaultFamily(make_smoothing_fault, [[0.2], [0.5], [0.8]])

    def _make_scale_family(self, label: str, columns: np.ndarray, center: np.ndarray | float) -> FaultFamily:
        def make_fault(parameters: np.ndarray) -> Fault:
            gain = float(parameters[0])
            cause = "scale"
            finding = f"The scale of {label} is wrong: the policy reads {gain:.3g} times the logged value."
            if abs(gain) < MAX_ZERO_GAIN:
                finding = f"The policy reads a constant in place of {label}: the scale is zero."
            elif np.isclose(max(gain, 1 / gain), DEGREES_PER_RADIAN, rtol=0.1):
                cause = "degrees"
                finding = f"Degrees are confused with radians: the policy reads {gain:.3g} times {label}."
            wiring = self._wiring.map_inputs(columns, gain, (1 - gain) * center)
            wiring = replace(wiring, clips_commands=wiring.clips_commands and "command" not in label)
            return Fault(cause, finding, wiring, attenuates_noise=abs(gain) < 1, penalty=0.03)

        return FaultFamily(make_fault, [[gain] for gain in INITIAL_GAINS])
