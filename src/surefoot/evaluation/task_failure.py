"""Warnings that a policy does not do its task, from its physical metrics and a hold-still baseline."""

from dataclasses import replace
from typing import Any

import numpy as np

from surefoot.common.commands import CommandLike, CommandSchedule
from surefoot.common.signals import Signals
from surefoot.common.storage import Record
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.base import Policy
from surefoot.worlds.base import World
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward

MAX_HOLD_STILL_EPISODES = 20
REST_CHECK_STEPS = 40
REST_TOLERANCE = 0.02  # in each signal's own unit
MIN_RELATIVE_GAIN = 0.02  # over the magnitude of the hold-still return
MIN_EPISODES_FOR_INTERVAL = 10  # with fewer, the gain's interval is too wide to show a failure
MAX_FAILURE_FRACTION = 0.5  # of episodes with a fall, or of steps with a non-foot contact


class ConstantPolicy(Policy):
    """Repeats `actions` (num_envs, action_dim) at every step."""

    def __init__(self, world: World, actions: np.ndarray) -> None:
        self.world = world
        self._actions = actions

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        return self._actions, memory


class _RestDetector:
    """Detects the environments in which no signal has changed since the previous check."""

    def __init__(self) -> None:
        self._step_count = 0
        self._previous_values: np.ndarray | float = np.inf

    def __call__(self, signals: Signals) -> np.ndarray:
        self._step_count += 1
        if self._step_count % REST_CHECK_STEPS:
            return np.zeros(len(signals.values), dtype=bool)
        changes = np.abs(signals.values - self._previous_values)
        self._previous_values = signals.values
        return changes.max(axis=1) < REST_TOLERANCE


def make_hold_still_policy(world: World, initial_states: np.ndarray) -> ConstantPolicy:
    """Return the policy that keeps each position servo at its initial pose, and other actions at 0."""
    return ConstantPolicy(world, world.project_actions(world.compute_hold_actions(initial_states)))


def compute_hold_still_returns(
    world: World, reward: Reward, initial_states: np.ndarray, commands: CommandSchedule
) -> np.ndarray:
    """Return the returns (num_envs,) of `make_hold_still_policy`. A robot at rest is no longer simulated."""
    world = enable_reward_signals(world, reward)
    policy = make_hold_still_policy(world, initial_states)
    rollout = collect_rollout(
        world, policy, initial_states, world.episode_steps, commands=commands, detect_terminal=_RestDetector()
    )
    frames = np.minimum(np.arange(len(rollout.signals))[:, None], rollout.lengths)
    extended_rollout = replace(
        rollout,
        signals=np.take_along_axis(rollout.signals, frames[..., None], axis=0),
        lengths=np.where(rollout.terminated, world.episode_steps, rollout.lengths),
    )
    return extended_rollout.compute_rewards(reward).sum(axis=0)


def describe_failures(
    returns: np.ndarray, hold_still_returns: np.ndarray | None, metrics: Record
) -> list[str]:
    """Return a sentence for each sign that a policy does not do its task.

    `hold_still_returns` are paired with the first of the policy's `returns`.
    """
    failures = []
    if hold_still_returns is not None and not beats_holding_still(returns, hold_still_returns):
        failures.append(
            "the return is not clearly better than that of holding still, "
            f"{MeanEstimate.from_samples(hold_still_returns)}; "
            "unless the task is to hold still, the policy does not do it"
        )
    falls = metrics.get("falls")
    contact_fraction = metrics.get("non_foot_contacts", {}).get("fraction", 0.0)
    if falls and falls["fell"] >= MAX_FAILURE_FRACTION * falls["episodes"]:
        failures.append("the robot falls in {fell} of {episodes} episodes".format(**falls))
    elif falls and falls["never_stood"] >= MAX_FAILURE_FRACTION * falls["episodes"]:
        failures.append("the robot never stands up in {never_stood} of {episodes} episodes".format(**falls))
    elif contact_fraction >= MAX_FAILURE_FRACTION:
        failures.append(f"the robot has a non-foot contact in {contact_fraction:.0%} of steps")
    return failures


def beats_holding_still(returns: np.ndarray, hold_still_returns: np.ndarray) -> bool:
    """Return whether the first of `returns` are clearly better than the paired `hold_still_returns`."""
    num_episodes = len(hold_still_returns)
    gain = MeanEstimate.from_samples(returns[:num_episodes] - hold_still_returns)
    is_significant = gain.low > 0 or num_episodes < MIN_EPISODES_FOR_INTERVAL
    return is_significant and gain.mean > MIN_RELATIVE_GAIN * abs(hold_still_returns.mean())
