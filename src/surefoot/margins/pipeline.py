"""From a policy to its margins: the nominal episodes, the commands, the search and the real robot."""

import time
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.progress import UpdateProgress
from surefoot.evaluation.commands import resolve_evaluation_reward
from surefoot.evaluation.falls import make_fall_detector
from surefoot.evaluation.nominal_behavior import create_nominal_behavior_reward, has_nominal_behavior
from surefoot.evaluation.rollout import MAX_NUM_ENVS
from surefoot.identification.pipeline import fit_twin
from surefoot.identification.twin import Twin
from surefoot.logs import Log
from surefoot.margins.axes import create_axes
from surefoot.margins.baseline import MIN_REPEAT_COUNT, Baseline, add_default_noise, measure_baseline
from surefoot.margins.command_response import measure_command_responses
from surefoot.margins.real_robot import locate_real_robot
from surefoot.margins.result import MarginReport
from surefoot.margins.search import MIN_ROUND_COUNT, search_margins
from surefoot.margins.trials import Scenarios
from surefoot.policies.base import Policy
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasMujocoModel, require_simulator
from surefoot.worlds.tasks import Task

STANDING_EPISODE_SECONDS = 4.0  # for a robot that starts standing
EPISODE_SECONDS = 10.0  # for other MuJoCo robots, which may have to get up first
MAX_EPISODE_SECONDS = 120.0
MIN_EPISODE_STEPS = 10
MIN_EPISODES = max(MIN_ROUND_COUNT, MIN_REPEAT_COUNT)
DEFAULT_EPISODE_RANGE = (24, 64)
AXIS_BUDGET = 1_800_000  # physics steps times degrees of freedom, which sets the default number of episodes
SEARCH_PROGRESS = 0.2  # the completed fraction when the search starts


def compute_margins(
    world: World,
    policy: Policy,
    task: Task | None,
    logs: Sequence[Log] | None,
    twin: Twin | None,
    episodes: int | None,
    seconds: float | None,
    seed: int,
    update_progress: UpdateProgress,
) -> MarginReport:
    """Return the report of `measure_margins`. With no `task`, it judges falls, or else nominal behavior."""
    if task is None and make_fall_detector(world) is None:
        if not has_nominal_behavior(policy):
            raise SurefootError(
                f"this policy has no task, and {world.name} has no falls to judge it by; "
                f"give one with {format_argument('task', flag='--task, --reward or --goal')}"
            )
        task = create_nominal_behavior_reward(policy)
    reward = resolve_evaluation_reward("1" if task is None else task, world, [policy])
    num_steps = _resolve_episode_steps(world, seconds)
    count = _resolve_episode_count(world, num_steps, episodes)
    scenarios = Scenarios.sample_episodes(
        world, policy, reward, num_steps, count, np.random.default_rng(seed)
    )
    axes = create_axes(scenarios)
    if not axes:
        raise SurefootError(
            f"{world.name} is not an MJCF world and the policy observes images, so no axis can be varied"
        )
    if twin is not None:
        twin = twin.bind_to_world(world)
    elif logs is not None:
        update_progress(0, "fitting the twin")
        twin = fit_twin(require_simulator(world, "locating the real robot"), logs, seed=seed)

    start_time = time.perf_counter()
    update_progress(0, "simulating nominal physics")
    nominal_rollout = scenarios.simulate_episodes()
    scenarios = add_default_noise(scenarios, nominal_rollout)
    baseline = measure_baseline(scenarios, nominal_rollout)
    commands = measure_command_responses(scenarios, nominal_rollout)
    nominal_failure = _describe_nominal_failure(scenarios, baseline)

    def update_search_progress(fraction: float, description: str) -> None:
        update_progress(SEARCH_PROGRESS + (1 - SEARCH_PROGRESS) * fraction, description)

    margins = {} if nominal_failure else search_margins(scenarios, baseline, axes, update_search_progress)
    return MarginReport(
        task=None if task is None else str(reward),
        margins=margins,
        commands=commands,
        nominal_failure=nominal_failure,
        real_robot=locate_real_robot(twin, scenarios, baseline, axes, margins) if twin else None,
        seconds=time.perf_counter() - start_time,
        ranges={axis.name: axis.range for axis in axes},
        scenarios=scenarios,
        baseline=baseline,
    )


def _resolve_episode_steps(world: World, seconds: float | None) -> int:
    if seconds is None:
        if not world.has_physics_state:
            return world.episode_steps
        seconds = STANDING_EPISODE_SECONDS if make_fall_detector(world) else EPISODE_SECONDS
        return min(world.episode_steps, max(MIN_EPISODE_STEPS, round(seconds / world.period)))
    min_seconds = MIN_EPISODE_STEPS * world.period
    max_seconds = max(MAX_EPISODE_SECONDS, world.episode_steps * world.period)
    if not (isinstance(seconds, Real) and min_seconds <= seconds <= max_seconds):
        raise SurefootError(
            f"{format_argument('seconds')} must be between {min_seconds:g} and {max_seconds:g}, "
            f"not {seconds!r}"
        )
    return round(seconds / world.period)


def _resolve_episode_count(world: World, num_steps: int, episodes: int | None) -> int:
    """Return `episodes`, or a default that depends on the model's cost and not on the machine's speed."""
    if episodes is None:
        if not isinstance(world, HasMujocoModel):
            return DEFAULT_EPISODE_RANGE[0]
        episode_cost = num_steps * world.period / world.model.opt.timestep * world.model.nv
        count = MIN_ROUND_COUNT * int(AXIS_BUDGET / episode_cost / MIN_ROUND_COUNT)
        return int(np.clip(count, *DEFAULT_EPISODE_RANGE))
    if not (isinstance(episodes, Integral) and MIN_EPISODES <= episodes <= MAX_NUM_ENVS):
        raise SurefootError(
            f"{format_argument('episodes')} must be an integer between {MIN_EPISODES} and {MAX_NUM_ENVS}, "
            f"not {episodes!r}"
        )
    return int(episodes)


def _describe_nominal_failure(scenarios: Scenarios, baseline: Baseline) -> str:
    """Return how the policy fails in nominal physics, or "". Standing still is a valid task for legs."""
    if baseline.falls_too_often:
        outcome = "the robot falls" if scenarios.can_fall else "the simulation diverges"
        return f"{outcome} in {baseline.fall_count} of {len(baseline.trials)} episodes"
    if not (scenarios.can_fall or baseline.beats_holding_still):
        hold_still_score = baseline.hold_still_scores.mean()
        return f"its score is not clearly better than that of holding still, {hold_still_score:.3g}"
    return ""
