"""The search for the margin of every axis at once, in a few rounds of one vector environment each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from surefoot.common.progress import UpdateProgress
from surefoot.common.storage import Record
from surefoot.evaluation.rollout import MAX_NUM_ENVS
from surefoot.margins.axes import Axis, AxisRange
from surefoot.margins.baseline import Baseline
from surefoot.margins.threshold import ThresholdEstimate, ThresholdSearch
from surefoot.margins.trials import Scenarios, Trial

MIN_ROUND_COUNT = 8
NEARBY_FACTOR = 1.25  # failures up to this multiple of the interval's far end give the cause and the example


@dataclass(frozen=True)
class AxisTrial:
    """An episode at one severity of an axis."""

    severity: float
    score_change: float  # from the same scenario in nominal physics
    has_failed: bool
    episode: Trial = field(repr=False)


@dataclass(frozen=True)
class Margin:
    """The value of one axis at which one episode in five fails.

    Attributes:
        name: The axis.
        range: Its `unit`, its `nominal` value, and the `limit` of the search.
        estimate: The margin and its interval, as severities.
        trials: The episodes of the search.
    """

    name: str
    range: AxisRange
    estimate: ThresholdEstimate = field(repr=False)
    trials: tuple[AxisTrial, ...] = field(repr=False)

    @property
    def value(self) -> float | None:
        """The margin, or None if it is beyond the limit."""
        return self._to_value(self.estimate.median)

    @property
    def near(self) -> float:
        """The end of the 95% interval that is nearer to nominal; at most the limit."""
        return self.range.to_value(min(self.estimate.low, 1.0))

    @property
    def far(self) -> float | None:
        """The other end, or None if it is beyond the limit."""
        return self._to_value(self.estimate.high)

    def _to_value(self, severity: float) -> float | None:
        return self.range.to_value(severity) if severity <= 1 else None

    @property
    def cause(self) -> str | None:
        """How most of the failures near the margin happen: "falls", "score loss" or "divergence"."""
        causes = [_classify_failure(trial.episode) for trial in self._list_nearby_failures()]
        return max(causes, key=causes.count) if causes else None

    @property
    def example(self) -> AxisTrial | None:
        """The failure with that cause that is nearest to the margin."""
        cause = self.cause
        failures = [
            trial for trial in self._list_nearby_failures() if _classify_failure(trial.episode) == cause
        ]
        return min(failures, key=lambda trial: abs(trial.severity - self.estimate.median), default=None)

    def _list_nearby_failures(self) -> list[AxisTrial]:
        failures = [trial for trial in self.trials if trial.has_failed and self.value is not None]
        return [
            trial for trial in failures if trial.severity <= NEARBY_FACTOR * self.estimate.high
        ] or failures

    def to_json(self) -> Record:
        return {
            "unit": self.range.unit,
            "nominal": self.range.nominal,
            "limit": self.range.limit,
            "margin": self.value,
            "near": self.near,
            "far": self.far,
            "cause": self.cause,
            "episodes": [
                {
                    "value": self.range.to_value(trial.severity),
                    "score_change": trial.score_change,
                    "fell": trial.episode.fell,
                    "failed": trial.has_failed,
                }
                for trial in self.trials
            ],
        }


def _classify_failure(episode: Trial) -> str:
    return "divergence" if episode.diverged else "falls" if episode.fell else "score loss"


def search_margins(
    scenarios: Scenarios, baseline: Baseline, axes: Sequence[Axis], update_progress: UpdateProgress
) -> dict[str, Margin]:
    """Return the margins by name. An axis runs each scenario once, or fewer if its search converges."""
    nominal_failures = baseline.list_nominal_failures()
    searches = {axis.name: ThresholdSearch(nominal_failures) for axis in axes}
    trials: dict[str, list[AxisTrial]] = {axis.name: [] for axis in axes}
    round_count = max(MIN_ROUND_COUNT, math.ceil(len(axes) * len(scenarios) / MAX_NUM_ENVS))
    for round_index, indices in enumerate(np.array_split(np.arange(len(scenarios)), round_count)):
        active_axes = [axis for axis in axes if not searches[axis.name].has_converged]
        if not active_axes:
            break
        update_progress(round_index / round_count, f"searching {len(active_axes)} axes")
        probes = [
            (axis, axis.range.round_severity(float(severity)))
            for axis in active_axes
            for severity in searches[axis.name].propose_severities(len(indices))
        ]
        conditions = [axis.make_condition(axis.range.to_value(severity)) for axis, severity in probes]
        episodes = scenarios.run_trials(np.tile(indices, len(active_axes)), conditions)
        for (axis, severity), episode in zip(probes, episodes, strict=True):
            trial = AxisTrial(
                severity, baseline.compute_score_change(episode), baseline.has_failed(episode), episode
            )
            searches[axis.name].add_outcome(severity, trial.has_failed)
            trials[axis.name].append(trial)
    return {
        axis.name: Margin(
            axis.name, axis.range, searches[axis.name].compute_estimate(), tuple(trials[axis.name])
        )
        for axis in axes
    }
