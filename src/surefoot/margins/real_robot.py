"""Where a fitted twin lies on each axis, and how the policy fares in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surefoot.common.errors import format_names
from surefoot.common.storage import Record
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.identification.twin import Twin
from surefoot.identification.uncertainty import ParameterChange
from surefoot.margins.axes import Axis, AxisRange, format_number
from surefoot.margins.baseline import Baseline
from surefoot.margins.search import Margin
from surefoot.margins.trials import Scenarios, Trial

MAX_TWIN_EPISODES = 24


@dataclass(frozen=True)
class Reading:
    """The real robot on one axis.

    Attributes:
        status: "inside", "near" or "beyond" the margin; "measured" if there is no margin; "untrusted" for a
            value from a twin that failed validation; or, with no value, "unchanged" or "unknown".
        value: The fitted value, in the axis's unit.
        low: The lower end of the twin's 95% interval.
        high: Its upper end.
        alternatives: The parameters that could explain the log in place of this one.
    """

    status: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    alternatives: tuple[str, ...] = ()

    def format_text(self, axis_range: AxisRange) -> str:
        if self.value is None or self.low is None or self.high is None:
            return "no change seen" if self.status == "unchanged" else "not readable from the log"
        text = (
            f"{axis_range.format_value(self.value)} [{format_number(self.low)}, {format_number(self.high)}]"
        )
        return text if self.status == "measured" else f"{text}: {self.status}"

    def to_json(self) -> Record:
        return {
            "status": self.status,
            "value": self.value,
            "low": self.low,
            "high": self.high,
            "alternatives": self.alternatives,
        }


@dataclass(frozen=True)
class RealRobot:
    """The robot that recorded the logs.

    Attributes:
        twin: The fitted simulator.
        readings: Its position on each axis, by name.
        other_changes: The twin's changes that are on no axis.
        trials: The policy's episodes in the twin; none if the twin is not trusted.
        failures: Those that fail.
    """

    twin: Twin
    readings: Mapping[str, Reading]
    other_changes: tuple[str, ...]
    trials: tuple[Trial, ...]
    failures: tuple[Trial, ...]

    @property
    def score(self) -> MeanEstimate | None:
        return (
            MeanEstimate.from_samples(np.array([trial.score for trial in self.trials]))
            if self.trials
            else None
        )

    def list_notes(self) -> list[str]:
        """Return the caveats of the readings."""
        notes = [
            f"the log does not separate {name.replace('_', ' ')} from {format_names(reading.alternatives)}"
            for name, reading in self.readings.items()
            if reading.alternatives
        ]
        if self.other_changes:
            notes.append(f"the twin also changes {format_names(self.other_changes)}, which no axis shows")
        return [*notes, *self.twin.notes]

    def to_json(self) -> Record:
        return {
            "readings": {name: reading.to_json() for name, reading in self.readings.items()},
            "episodes": len(self.trials),
            "failures": len(self.failures),
            "score": self.score and self.score.to_json(),
            "twin": self.twin.to_json(),
        }


def locate_real_robot(
    twin: Twin, scenarios: Scenarios, baseline: Baseline, axes: Sequence[Axis], margins: Mapping[str, Margin]
) -> RealRobot:
    """Return the twin's position on `axes`, and the episodes with all of its changes at once."""
    trials = []
    if twin.trusted:
        twin_scenarios = replace(scenarios, world=twin.world)
        indices = np.arange(min(len(scenarios), MAX_TWIN_EPISODES))
        trials = twin_scenarios.run_trials(indices, [twin_scenarios.nominal_condition] * len(indices))
    parameters = {axis.parameter for axis in axes}
    changed_parameters = dict.fromkeys(map(_get_parameter, twin.changes))
    return RealRobot(
        twin=twin,
        readings={axis.name: _read_axis(twin, axis, margins.get(axis.name)) for axis in axes},
        other_changes=tuple(name for name in changed_parameters if name not in parameters),
        trials=tuple(trials),
        failures=tuple(filter(baseline.has_failed, trials)),
    )


def _get_parameter(change: ParameterChange) -> str:
    return change.name.partition(".")[0]


def _read_axis(twin: Twin, axis: Axis, margin: Margin | None) -> Reading:
    changes = [change for change in twin.changes if _get_parameter(change) == axis.parameter]
    if not changes:
        # An IMU's vertical is gravity, so a fit that leaves gravity vertical does not show a level ground.
        is_readable = axis.parameter not in (None, "slope", *twin.undetermined)
        return Reading("unchanged" if is_readable and twin.trusted else "unknown")
    low = axis.read_value(_move_to_bounds(twin, changes, [change.low for change in changes]))
    high = axis.read_value(_move_to_bounds(twin, changes, [change.high for change in changes]))
    least_severity, greatest_severity = sorted(map(axis.range.to_severity, (low, high)))
    if not twin.trusted:
        status = "untrusted"
    elif margin is None:
        status = "measured"
    elif greatest_severity < min(margin.estimate.low, 1):
        status = "inside"
    else:
        status = "beyond" if margin.far is not None and least_severity > margin.estimate.high else "near"
    alternatives = dict.fromkeys(
        name for change in changes for name in change.alternatives if name.partition(".")[0] != axis.parameter
    )
    return Reading(status, axis.read_value(twin.world.dynamics), low, high, tuple(alternatives))


def _move_to_bounds(twin: Twin, changes: Sequence[ParameterChange], bounds: Sequence[float]) -> np.ndarray:
    """Return the twin's dynamics (dynamics_dim,), with each of `changes` at its entry of `bounds`."""
    parameters = twin.world.dynamics_parameters
    dynamics = twin.world.dynamics.copy()
    for change, bound in zip(changes, bounds, strict=True):
        if change.name in parameters.names:
            dynamics[parameters.names.index(change.name)] += bound - change.value
        else:  # one factor of all the elements
            dynamics[parameters.slices[change.name]] *= bound / change.value
    return dynamics
