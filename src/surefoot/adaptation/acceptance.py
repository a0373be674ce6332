"""The never-worse check: a candidate must have a clearly higher return, and not clearly more falls.

For a task with run-time commands, it must also not be clearly worse in any third of a command's range.
"""

from typing import NamedTuple

import numpy as np

from surefoot.common.commands import CommandSchedule, CommandSpec
from surefoot.common.storage import Record
from surefoot.evaluation.falls import detect_falls
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.evaluation.physical_metrics import (
    enable_metric_signals,
    measure_episodes,
    summarize_measurements,
)
from surefoot.evaluation.rollout import Rollout, collect_rollout
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.evaluation.task_failure import compute_hold_still_returns, describe_failures
from surefoot.policies.base import Policy
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.tasks import Reward

HOLD_STILL_EPISODES = 4  # that baseline serves only a warning
NUM_COMMAND_INTERVALS = 3  # the equal intervals of each command's range that are checked separately
MAX_INTERVAL_LOSS = 0.02  # per step, as a fraction of the reward's range; a smaller loss is tolerated


class PolicyAssessment(NamedTuple):
    """One policy's results over full episodes in the twin."""

    mean_return: MeanEstimate
    metrics: Record  # from `summarize_measurements`
    warnings: list[str]  # from `describe_failures`


class AcceptanceTest(NamedTuple):
    """Two policies' results from the same initial states, and the paired difference of their returns."""

    baseline: PolicyAssessment
    candidate: PolicyAssessment
    gain: MeanEstimate
    falls_more_often: bool  # whether the candidate clearly falls more often than the original policy
    worse_commands: CommandSpec | None = None  # an interval in which the candidate is clearly worse

    @property
    def is_passed(self) -> bool:
        """Whether the gain's 95% confidence interval is above zero, with no clear regression."""
        return self.gain.low > 0 and not self.falls_more_often and not self.worse_commands

    def describe_failure(self) -> str:
        """Return why the candidate fails, as the predicate of a sentence about it."""
        if self.gain.low <= 0:
            return f"gave no clear gain ({self.gain:+})"
        if self.worse_commands:
            return f"gained {self.gain:+}, but was clearly worse at {self.worse_commands}"
        fall_count = "{fell} of {episodes} episodes".format(**self.candidate.metrics["falls"])
        return f"gained {self.gain:+}, but fell in {fall_count}, clearly more than the original policy"

    def format_verdict(self, candidate_name: str) -> str:
        """Return the sentence that says whether the candidate replaces the original policy."""
        if self.is_passed:
            return f"Adapted: the gain from new initial states in the twin is {self.gain:+}."
        return f"Unadapted: {candidate_name} {self.describe_failure()}."

    @property
    def selected(self) -> PolicyAssessment:
        """The candidate's assessment if it passes, and otherwise the baseline's."""
        return self.candidate if self.is_passed else self.baseline


def compare_policies(
    reward: Reward,
    original: Policy,
    world: Simulator,
    baseline: Rollout,
    candidate: Rollout,
    commands: CommandSchedule,
    sensor_noise: SensorNoise | None = None,
) -> AcceptanceTest:
    """Compare paired rollouts with physical signals. `world` has the dynamics of each of their episodes.

    `original` is the policy before any adaptation, in its nominal world.
    """
    batch = slice(HOLD_STILL_EPISODES)
    hold_still_returns = compute_hold_still_returns(
        world.with_dynamics(np.atleast_2d(world.dynamics)[batch]),
        reward,
        baseline.states[0, batch],
        commands.select_envs(batch),
    )

    def assess_policy(rollout: Rollout, returns: np.ndarray) -> PolicyAssessment:
        metrics = summarize_measurements(measure_episodes(rollout, reward), world, reward)
        warnings = describe_failures(returns, hold_still_returns, metrics)
        return PolicyAssessment(MeanEstimate.from_samples(returns), metrics, warnings)

    baseline_rewards = baseline.compute_rewards(reward)
    candidate_rewards = candidate.compute_rewards(reward)
    baseline_returns = baseline_rewards.sum(axis=0)
    candidate_returns = candidate_rewards.sum(axis=0)
    return AcceptanceTest(
        baseline=assess_policy(baseline, baseline_returns),
        candidate=assess_policy(candidate, candidate_returns),
        gain=MeanEstimate.from_samples(candidate_returns - baseline_returns),
        falls_more_often=_falls_more_than_original(original, candidate, world, commands, sensor_noise),
        worse_commands=find_worse_commands(baseline_rewards, candidate_rewards, commands),
    )


def find_worse_commands(
    baseline_rewards: np.ndarray, candidate_rewards: np.ndarray, commands: CommandSchedule
) -> CommandSpec | None:
    """Return an interval of a command in which the paired rewards (num_steps, num_envs) clearly decrease."""
    gains = candidate_rewards - baseline_rewards
    tolerance = MAX_INTERVAL_LOSS * np.ptp(baseline_rewards)
    for name, frames in commands.expand_to_frames(len(gains)).items():
        edges = np.linspace(*commands.spec[name], NUM_COMMAND_INTERVALS + 1)
        interval_indices = np.digitize(frames[1:], edges[1:-1])
        for index in range(NUM_COMMAND_INTERVALS):
            is_inside = interval_indices == index
            step_counts = is_inside.sum(axis=0)
            episode_gains = (gains * is_inside).sum(axis=0)[step_counts > 0] / step_counts[step_counts > 0]
            if len(episode_gains) > 1 and MeanEstimate.from_samples(episode_gains).high < -tolerance:
                return CommandSpec({name: edges[index : index + 2]})
    return None


def _falls_more_than_original(
    original: Policy,
    candidate: Rollout,
    world: Simulator,
    commands: CommandSchedule,
    sensor_noise: SensorNoise | None,
) -> bool:
    """Return whether `candidate` clearly falls more often than `original`, in a task that needs no falls."""
    # From the ground, a policy that never stands up has no falls, so fall counts do not rank policies.
    if not (world.posture and world.stance and world.stance.starts_standing):
        return False
    candidate_falls = _get_fall_indicators(candidate)
    if MeanEstimate.from_samples(candidate_falls).low <= 0:
        return False
    # A task such as rolling over needs falls. `original` then has them in the nominal dynamics too.
    for reference_world in map(enable_metric_signals, (world, original.require_world())):
        reference = collect_rollout(
            reference_world,
            original,
            candidate.states[0],
            world.episode_steps,
            commands=commands,
            sensor_noise=sensor_noise,
        )
        if MeanEstimate.from_samples(candidate_falls - _get_fall_indicators(reference)).low <= 0:
            return False
    return True


def _get_fall_indicators(rollout: Rollout) -> np.ndarray:
    """Return 1.0 for each episode with a fall and 0.0 for the others, (num_envs,)."""
    falls = detect_falls(rollout)
    assert falls is not None
    return falls.fell.astype(float)
