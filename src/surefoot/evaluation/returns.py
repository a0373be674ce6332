"""Paired evaluation: mean returns with confidence intervals, from initial states that all policies share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from surefoot.common.commands import CommandSchedule, CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record
from surefoot.evaluation import physical_metrics
from surefoot.evaluation.commands import resolve_evaluation_reward
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.evaluation.rollout import MAX_NUM_ENVS, collect_rollout
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.evaluation.task_failure import (
    MAX_HOLD_STILL_EPISODES,
    compute_hold_still_returns,
    describe_failures,
)
from surefoot.policies.base import Policy
from surefoot.worlds.factory import WorldLike, make_world
from surefoot.worlds.tasks import Task

MAX_EPISODES = 100_000


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. `evaluation[name]` is a policy's mean return, with its 95% interval.

    Attributes:
        task: The reward that was evaluated.
        returns: Each policy's undiscounted returns (episodes,), by name, paired by initial state.
        diverged: Each policy's number of episodes that ended early because the simulation diverged.
        metrics: Each policy's physical metrics that apply to the world: `falls`, `non_foot_contacts`,
            `action_rate`, `peak_torque`, `power` and `tracking_error`.
        hold_still_returns: The returns of holding still in the first 20 episodes, or None if the world is not
            an MJCF world.
        commands: The (low, high) that each run-time command was sampled from.
    """

    task: str
    returns: Mapping[str, np.ndarray]
    diverged: Mapping[str, int]
    metrics: Mapping[str, Record] = field(default_factory=dict)
    hold_still_returns: np.ndarray | None = None
    commands: CommandSpec = field(default_factory=CommandSpec)

    @property
    def warnings(self) -> dict[str, list[str]]:
        """Each policy's signs that it does not do its task, as sentences."""
        return {
            name: describe_failures(returns, self.hold_still_returns, self.metrics.get(name, {}))
            for name, returns in self.returns.items()
        }

    def __getitem__(self, name: str) -> MeanEstimate:
        return MeanEstimate.from_samples(self.returns[name])

    @property
    def _baseline_name(self) -> str:
        return next(iter(self.returns))

    def compute_gain(self, name: str) -> MeanEstimate:
        """Return the mean paired difference between the returns of `name` and of the first policy."""
        return MeanEstimate.from_samples(self.returns[name] - self.returns[self._baseline_name])

    def to_json(self) -> Record:
        """Return the task and each policy's returns, metrics and warnings, as JSON-serializable values."""
        policies = {
            name: {
                **self[name].to_json(),
                "gain": self.compute_gain(name).to_json(),
                "diverged": self.diverged[name],
                "metrics": self.metrics.get(name, {}),
                "warnings": self.warnings[name],
                "returns": returns.tolist(),
            }
            for name, returns in self.returns.items()
        }
        record = {"task": self.task, "policies": policies}
        if self.hold_still_returns is not None:
            record["hold_still"] = MeanEstimate.from_samples(self.hold_still_returns).to_json()
        if self.commands:
            record["commands"] = self.commands.to_json()
        return record

    def __str__(self) -> str:
        baseline = self._baseline_name
        name_width = max(map(len, self.returns))
        num_episodes = len(self.returns[baseline])
        task = f"{self.task}, with {self.commands}" if self.commands else self.task
        lines = [f"{task}: mean return [95% interval] over {num_episodes} paired episodes"]
        for name in self.returns:
            line = f"  {name:<{name_width}}  {self[name]}"
            if name != baseline:
                line += f"   {self.compute_gain(name):+} against {baseline}"
            if self.diverged[name]:
                line += f"   ({self.diverged[name]} episodes diverged)"
            lines.append(line)
        lines += physical_metrics.format_metrics_table(self.metrics)
        lines += [f"Warning ({name}): {text}." for name, texts in self.warnings.items() for text in texts]
        return "\n".join(lines)


def evaluate(
    world: WorldLike,
    task: Task,
    policies: Policy | Mapping[str, Policy] | None = None,
    /,
    *,
    episodes: int = 20,
    seed: int = 0,
    **named: Policy,
) -> Evaluation:
    """Evaluate policies from the same initial states: `evaluate(real, "walk", before=policy, after=adapted)`.

    The run-time commands of the task and the policies are sampled uniformly, and change every 3 s. All
    policies get the same ones. `Reward(..., commands={"v": 1})` holds one constant, or narrows its range.
    A policy for hardware observes simulated sensor noise, which is also the same for all policies.

    Args:
        world: The world to simulate, or anything that `make_world` accepts.
        task: A task's name, a reward expression, a function of signals, a `Reward` or a `Goal`.
        policies: One policy, which is given the name "policy", or a mapping from names to policies.
        episodes: The number of episodes for each policy, from 2 to 100,000.
        seed: The seed of the initial states, the commands and the sensor noise.
        **named: More policies, by name.

    Returns:
        The returns and physical metrics of each policy. The first is the baseline of the paired differences.
    """
    world = make_world(world)
    if policies is not None and not isinstance(policies, Mapping):
        policies = {"policy": policies}
    policy_by_name = {**(policies or {}), **named}
    if not policy_by_name:
        raise SurefootError("there is no policy to evaluate; pass at least one, as in before=policy")
    if not 2 <= episodes <= MAX_EPISODES:
        raise SurefootError(f"episodes must be between 2 and {MAX_EPISODES:,}, not {episodes:,}")
    reward = resolve_evaluation_reward(task, world, policy_by_name.values())
    rng = np.random.default_rng(seed)
    initial_states = world.sample_initial_states(rng, episodes)
    commands = CommandSchedule.sample(reward.commands, rng, episodes, world.episode_steps, world.period)
    sensor_noise = SensorNoise.sample(rng, episodes)
    returns = {name: np.empty(episodes) for name in policy_by_name}
    diverged = dict.fromkeys(policy_by_name, 0)
    metrics = {}
    measured_world = physical_metrics.enable_metric_signals(world)
    for name, policy in policy_by_name.items():
        batches = []
        for start in range(0, episodes, MAX_NUM_ENVS):
            batch = slice(start, start + MAX_NUM_ENVS)
            rollout = collect_rollout(
                measured_world,
                policy,
                initial_states[batch],
                world.episode_steps,
                commands=commands.select_envs(batch),
                sensor_noise=sensor_noise.select_envs(batch),
            )
            returns[name][batch] = rollout.compute_rewards(reward).sum(axis=0)
            diverged[name] += int(rollout.diverged.sum())
            batches.append(physical_metrics.measure_episodes(rollout, reward))
        measurements = physical_metrics.concatenate_measurements(batches)
        metrics[name] = physical_metrics.summarize_measurements(measurements, world, reward)
    hold_still_returns = None
    if world.has_physics_state:
        batch = slice(MAX_HOLD_STILL_EPISODES)
        hold_still_returns = compute_hold_still_returns(
            world, reward, initial_states[batch], commands.select_envs(batch)
        )
    return Evaluation(str(reward), returns, diverged, metrics, hold_still_returns, reward.commands)
