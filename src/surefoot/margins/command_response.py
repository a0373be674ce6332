"""How a policy follows each run-time command in nominal physics: ignored commands, dead bands and ends."""

from dataclasses import dataclass, field, replace

import numpy as np

from surefoot.common.commands import CommandSchedule
from surefoot.common.signals import Signals
from surefoot.common.storage import Record
from surefoot.evaluation.rollout import Rollout
from surefoot.margins.axes import format_number
from surefoot.margins.trials import Scenarios
from surefoot.policies.base import step_policy

SWEEP_FRACTIONS = np.array([0.1, 0.2, 0.3, 0.5, 0.75, 1.0])  # of the way from rest to each end of a range
SWEEP_DURATION = 0.6  # of an episode; the response is the mean over the second half
EPISODES_PER_REPEAT = 24  # a sweep has one more start for each this many scenarios
MAX_REPEAT_COUNT = 3
MAX_IGNORED_GAIN = 0.2  # the response per unit of command
MAX_DEAD_GAIN = 0.3
MAX_RELATIVE_ERROR = 0.3  # of a command's distance from rest
MIN_ERROR = 0.08  # of a command's range; a smaller error or dead band is not reported
MAX_IGNORED_ACTION_CHANGE = 0.02  # of the actions' variation over time

Span = tuple[float, float]


@dataclass(frozen=True)
class CommandResponse:
    """One command, swept over its range while the others are at rest.

    Attributes:
        name: The command.
        signal: The signal that the task compares with it, or None.
        unit: That signal's unit.
        values: The swept values (num_values,), in increasing order.
        rest: The value at rest: 0 if that is in the range, and otherwise its center.
        responses: The signal's steady value at each; NaN after a fall, or without a signal.
        fell: The mask (num_values,) of the values at which the robot falls.
        combined_gain: The response per unit of command when all the commands are random, or None.
        changes_actions: Whether the command changes the actions, given the same observations.
    """

    name: str
    signal: str | None
    unit: str
    values: np.ndarray = field(repr=False)
    rest: float
    responses: np.ndarray = field(repr=False)
    fell: np.ndarray = field(repr=False)
    combined_gain: float | None
    changes_actions: bool

    @property
    def gain(self) -> float | None:
        """The slope of the response against the command, or None if fewer than two were measured."""
        is_measured = np.isfinite(self.responses)
        if is_measured.sum() < 2:
            return None
        return float(np.polyfit(self.values[is_measured], self.responses[is_measured], 1)[0])

    @property
    def is_ignored(self) -> bool:
        """Whether the command leaves the actions unchanged, or its signal barely responds to it alone."""
        return not self.changes_actions or (self.gain is not None and abs(self.gain) < MAX_IGNORED_GAIN)

    @property
    def dead_band(self) -> Span | None:
        """The swept values around `rest` whose response is almost that at rest, and far from the command."""
        distances = np.abs(self.values - self.rest)
        changes = np.abs(self.responses - self.responses[distances == 0])
        errors = np.abs(self.responses - self.values)
        is_dead = (changes < MAX_DEAD_GAIN * distances) & (errors > (1 - 2 * MAX_DEAD_GAIN) * distances)
        spans = self._find_spans(is_dead | (distances == 0))
        low, high = next(span for span in spans if span[0] <= self.rest <= span[1])
        is_wide = high - low > MIN_ERROR * np.ptp(self.values)
        return (low, high) if is_wide and not self.is_ignored else None

    @property
    def unfollowed(self) -> list[Span]:
        """The runs of swept values outside the dead band whose response is clearly wrong."""
        distances = np.abs(self.values - self.rest)
        tolerances = np.maximum(MAX_RELATIVE_ERROR * distances, MIN_ERROR * np.ptp(self.values))
        is_wrong = np.abs(self.responses - self.values) > tolerances
        if dead_band := self.dead_band:
            is_wrong &= (self.values < dead_band[0]) | (self.values > dead_band[1])
        return [] if self.is_ignored else self._find_spans(is_wrong)

    def _find_spans(self, mask: np.ndarray) -> list[Span]:
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
        return [(float(self.values[start]), float(self.values[stop - 1])) for start, stop in edges]

    @property
    def finding(self) -> str:
        """The result, as a phrase."""
        parts = []
        if not self.changes_actions:
            parts.append("ignored: it does not change the actions")
        elif self.is_ignored and (self.combined_gain or 0) >= MAX_IGNORED_GAIN:
            parts.append(f"ignored alone; {self.combined_gain:.0%} followed among other commands")
        elif self.is_ignored:
            parts.append(f"ignored: {self.signal} barely responds")
        elif self.signal is None:
            parts.append("changes the actions; the task compares no signal with it")
        if dead_band := self.dead_band:
            parts.append(f"dead band {_format_span(dead_band)}")
        spans = self.unfollowed
        if spans and self.gain is not None and abs(self.gain - 1) > MAX_RELATIVE_ERROR:
            parts.append(f"{self.signal} changes by {self.gain:.0%} of the command")
            spans = []
        for low, high in spans:
            responses = self.responses[np.isin(self.values, (low, high))]
            response_text = _format_span((responses[0], responses[-1]), digits=2)
            parts.append(f"{_format_span((low, high))} gives {response_text}")
        parts += [f"falls at {_format_span(span)}" for span in self._find_spans(self.fell)]
        return "; ".join(parts) or "followed"

    def to_json(self) -> Record:
        return {
            "finding": self.finding,
            "ignored": self.is_ignored,
            "dead_band": self.dead_band,
            "unfollowed": self.unfollowed,
            "signal": self.signal,
            "gain": self.gain,
            "combined_gain": self.combined_gain,
            "values": self.values.tolist(),
            "responses": [value if np.isfinite(value) else None for value in self.responses.tolist()],
            "fell": self.fell.tolist(),
        }


def _format_span(span: Span, digits: int = 3) -> str:
    return " to ".join(dict.fromkeys(format_number(value, digits) for value in span))


def measure_command_responses(scenarios: Scenarios, nominal_rollout: Rollout) -> dict[str, CommandResponse]:
    """Return the response to each command that is not held constant, by name."""
    spec = scenarios.reward.commands
    rest = np.where((spec.low <= 0) & (spec.high >= 0), 0.0, (spec.low + spec.high) / 2)
    sweeps = {}  # each (num_values, command_dim)
    for index, (name, bounds) in enumerate(spec.items()):
        if bounds[0] < bounds[1]:
            offsets = np.outer(np.subtract(bounds, rest[index]), np.append(SWEEP_FRACTIONS, 0))
            sweeps[name] = rest + np.unique(offsets)[:, None] * np.eye(len(spec))[index]
    if not sweeps:
        return {}
    commands = np.concatenate([*sweeps.values()])
    repeat_count = int(np.clip(len(scenarios) // EPISODES_PER_REPEAT, 1, MAX_REPEAT_COUNT))
    num_steps = max(1, round(SWEEP_DURATION * scenarios.num_steps))
    rollout = replace(
        scenarios.select_episodes(np.arange(repeat_count).repeat(len(commands))),
        commands=CommandSchedule(spec, np.tile(commands, (1, repeat_count, 1)).astype(np.float32), num_steps),
        num_steps=num_steps,
    ).simulate_episodes()

    window = np.hanning(num_steps - num_steps // 2 + 2)[1:-1]  # it suppresses the gait's oscillation
    means = np.average(rollout.signals[-len(window) :], axis=0, weights=window)
    is_incomplete = (rollout.lengths < num_steps).reshape(repeat_count, -1)
    means = np.ma.masked_array(means.reshape(repeat_count, len(commands), -1))
    means[is_incomplete] = np.ma.masked
    fell = scenarios.find_falls(rollout).reshape(repeat_count, -1).mean(axis=0) >= 0.5
    medians = np.where(fell[:, None], np.nan, np.ma.median(means, axis=0).filled(np.nan))

    world = rollout.world
    tracked_signals = scenarios.reward.find_tracked_signals(world.signal_columns)
    sweep_names = np.repeat([*sweeps], [len(sweep) for sweep in sweeps.values()])
    responses = {}
    for name, sweep in sweeps.items():
        index = list(spec).index(name)
        signal = tracked_signals.get(name)
        rows = sweep_names == name
        responses[name] = CommandResponse(
            name=name,
            signal=signal,
            unit=world.units.get(signal or "", ""),
            values=sweep[:, index],
            rest=float(rest[index]),
            responses=medians[rows, world.signal_columns[signal]] if signal else np.full(len(sweep), np.nan),
            fell=fell[rows],
            combined_gain=_compute_combined_gain(scenarios, nominal_rollout, name, signal)
            if signal
            else None,
            changes_actions=_changes_actions(scenarios, nominal_rollout, name),
        )
    return responses


def _compute_combined_gain(scenarios: Scenarios, rollout: Rollout, name: str, signal: str) -> float | None:
    """Return the coefficient of the command `name` in a regression of `signal` on all the commands."""
    hold_steps = scenarios.commands.hold_steps
    is_settled = (np.arange(len(rollout.signals)) - 1) % hold_steps >= hold_steps // 2
    is_settled[0] = False
    mask = rollout.valid_mask & is_settled[:, None]
    if not mask.any():
        return None
    inputs = np.column_stack([values[mask] for values in rollout.commands.values()])
    outputs = Signals(rollout.world.signal_columns, rollout.signals)[signal][mask]
    coefficients = np.linalg.lstsq(inputs - inputs.mean(axis=0), outputs - outputs.mean())[0]
    return float(coefficients[list(rollout.commands).index(name)])


def _changes_actions(scenarios: Scenarios, rollout: Rollout, name: str) -> bool:
    """Return whether the policy's actions differ across the range of the command `name`.

    The observations of the longest nominal episode are replayed, so a chaotic gait cannot amplify a
    negligible change.
    """
    policy = scenarios.policy
    if name not in policy.commands or policy.observes_images:
        return name in policy.commands
    env = rollout.lengths.argmax()
    values = np.linspace(*scenarios.reward.commands[name], 3)
    signals = Signals(rollout.world.signal_columns, rollout.signals[: rollout.lengths[env] + 1, env])
    memory = None
    actions = []
    for step, obs in enumerate(signals.stack(policy.require_world().observation)):
        command = {key: rollout.commands[key][step, env] for key in policy.commands} | {name: values}
        is_reset = np.full(len(values), step == 0)
        action, memory = step_policy(policy, np.tile(obs, (len(values), 1)), memory, is_reset, command)
        actions.append(action)
    return bool(np.ptp(actions, axis=1).mean() > MAX_IGNORED_ACTION_CHANGE * np.std(actions, axis=0).mean())
