"""The policy in nominal physics, and the criterion of failure that follows from it."""

from dataclasses import dataclass, replace

import numpy as np

from surefoot.common.signals import Signals
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.evaluation.rollout import Rollout
from surefoot.evaluation.task_failure import beats_holding_still, make_hold_still_policy
from surefoot.margins.threshold import FAILURE_PROBABILITY
from surefoot.margins.trials import Scenarios, Trial

MIN_LOSS_FRACTION = 0.15  # of the score's scale
MAX_LOSS_FRACTION = 0.5
LOSS_PER_MEDIAN_DIFFERENCE = 4.5  # three standard deviations of a Gaussian
MIN_REPEAT_COUNT = 8
REPEAT_NOISE_CHANGE = 0.01  # enough for a chaotic episode to take another course


@dataclass(frozen=True)
class Baseline:
    """The nominal episodes.

    Attributes:
        trials: One episode of each scenario.
        repeats: The first scenarios again, with slightly more sensor noise.
        hold_still_scores: The scores of holding still in those scenarios, (len(repeats),).
    """

    trials: tuple[Trial, ...]
    repeats: tuple[Trial, ...]
    hold_still_scores: np.ndarray
    max_score_loss: float

    @property
    def scores(self) -> np.ndarray:
        return np.array([trial.score for trial in self.trials])

    @property
    def score(self) -> MeanEstimate:
        return MeanEstimate.from_samples(self.scores)

    @property
    def fall_count(self) -> int:
        return sum(trial.fell for trial in self.trials)

    @property
    def falls_too_often(self) -> bool:
        """Whether the nominal physics is already at or beyond a margin."""
        return self.fall_count >= FAILURE_PROBABILITY * len(self.trials)

    @property
    def beats_holding_still(self) -> bool:
        return beats_holding_still(self.scores, self.hold_still_scores)

    def compute_score_change(self, trial: Trial) -> float:
        """Return the score of `trial` minus that of its scenario in nominal physics."""
        return trial.score - self.trials[trial.scenario].score

    def has_failed(self, trial: Trial) -> bool:
        return trial.fell or self.compute_score_change(trial) < -self.max_score_loss

    def list_nominal_failures(self) -> np.ndarray:
        """Return the mask of failures among the episodes that estimate the nominal failure rate."""
        # Only a repeat can lose score, so if one does, the other episodes would understate the rate.
        has_score_loss = any(self.has_failed(repeat) and not repeat.fell for repeat in self.repeats)
        other_trials = () if has_score_loss else self.trials[len(self.repeats) :]
        return np.array([self.has_failed(trial) for trial in (*self.repeats, *other_trials)])


def measure_baseline(scenarios: Scenarios, rollout: Rollout) -> Baseline:
    """Return the baseline whose nominal episodes are in `rollout`."""
    condition = scenarios.nominal_condition
    trials = scenarios.to_trials(rollout, np.arange(len(scenarios)), [condition] * len(scenarios))
    indices = np.arange(max(MIN_REPEAT_COUNT, len(scenarios) // 3))
    noisier_condition = condition._replace(noise_level=condition.noise_level + REPEAT_NOISE_CHANGE)
    repeats = scenarios.run_trials(indices, [noisier_condition] * len(indices))

    still = scenarios.select_episodes(indices)
    still_policy = make_hold_still_policy(still.world, still.initial_states)
    still = replace(still, policy=still_policy, sensor_noise=still.sensor_noise._replace(std=None))
    hold_still_scores = still.simulate_episodes().compute_rewards(scenarios.reward).mean(axis=0)

    mean_score = np.mean([trial.score for trial in trials])
    scale = max(abs(mean_score), mean_score - hold_still_scores.mean())
    median_difference = np.median([abs(repeat.score - trials[repeat.scenario].score) for repeat in repeats])
    max_score_loss = np.clip(
        LOSS_PER_MEDIAN_DIFFERENCE * median_difference, MIN_LOSS_FRACTION * scale, MAX_LOSS_FRACTION * scale
    )
    return Baseline(tuple(trials), tuple(repeats), hold_still_scores, float(max_score_loss))


def add_default_noise(scenarios: Scenarios, rollout: Rollout) -> Scenarios:
    """Return `scenarios`, with the std of each observation in `rollout` if the policy declares no noise."""
    policy = scenarios.policy
    if policy.observes_images or policy.observation_noise is not None:
        return scenarios
    signals = Signals(rollout.world.signal_columns, rollout.flatten_frames(rollout.signals))
    std = signals.stack(policy.require_world().observation).std(axis=0)
    return replace(scenarios, sensor_noise=scenarios.sensor_noise._replace(std=std))
