"""The adapter of an imported policy: check its wiring, fit a twin, and train a residual in it.

The result replaces the policy only if it passes the acceptance test, from new initial states in the twin.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from surefoot.adaptation.outcome import Outcome, PredictedReturns
from surefoot.adaptation.pipeline import check_fine_tuning_seconds
from surefoot.adaptation.target_logs import TargetLogs
from surefoot.adaptation.twin_evaluation import TwinEvaluator
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.storage import Record
from surefoot.evaluation.commands import resolve_evaluation_reward
from surefoot.evaluation.falls import compute_rewards_until_failure, find_frames_after_fall
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.evaluation.nominal_behavior import create_nominal_behavior_reward
from surefoot.identification.pipeline import fit_twin
from surefoot.identification.twin import Twin
from surefoot.logs import Log
from surefoot.policies.imported.policy import ImportedPolicy
from surefoot.wiring.diagnosis import require_consistent_wiring
from surefoot.worlds.tasks import Reward, Task

DEFAULT_REPAIR_SECONDS = 60.0
IMPORT_EVIDENCE_KEYS = ("source", "descriptions", "unmeasurable")
# The part of the time budget that is reserved for starting the trainer and for the selection.
MAX_RESERVED_SECONDS = 10.0
MAX_RESERVED_FRACTION = 0.2
RANKING_EPISODES = 16  # in the twin, and as many on the unchanged robot
SCREENING_EPISODES = 80  # on the unchanged robot; enough to show a fall in a few percent of them
NOMINAL_GAIN_EPISODES = 12
SHORT_EPISODE_STEPS = 450


def repair_policy(
    policy: ImportedPolicy,
    logs: Iterable[Log],
    task: Task | None,
    *,
    seconds: float | None,
    twin: Twin | None,
    seed: int,
) -> tuple[ImportedPolicy, Twin]:
    """Return `policy` adapted to the robot on which it recorded `logs`, and that robot's twin."""
    start_time = time.perf_counter()
    seconds = DEFAULT_REPAIR_SECONDS if seconds is None else seconds
    check_fine_tuning_seconds(seconds)
    if not seconds:
        raise SurefootError(
            f"an imported policy is adapted by fine-tuning, so {format_argument('refine')} must be above 0"
        )
    world = policy.chain.world
    reward = resolve_objective(policy, task)
    target_logs = TargetLogs(logs, world)
    wiring_notes = require_consistent_wiring(policy, target_logs.raw_logs)
    twin = twin.bind_to_world(world) if twin else fit_twin(world, target_logs.raw_logs, seed=seed)
    if twin.trusted:
        outcome = _train_and_test(policy, reward, twin, seconds, seed)
    else:
        verdict = f"Unadapted: {twin.doubt}."
        outcome = Outcome(policy, adapted=False, verdict=verdict, findings=[verdict])
    notes = [*wiring_notes, *target_logs.notes, *twin.notes, *outcome.notes]
    outcome = replace(
        outcome,
        findings=[*twin.format_findings(), *outcome.findings],
        notes=list(dict.fromkeys(notes)),
        simulator_steps=outcome.simulator_steps + twin.simulator_steps,
    )
    evidence = {
        **{key: policy.evidence[key] for key in IMPORT_EVIDENCE_KEYS if key in policy.evidence},
        **outcome.to_json(),
        "method": "residual",
        "twin": twin.to_json(),
        "given": ["log", "twin"],
        "target_steps": target_logs.num_transitions,
        "seconds": time.perf_counter() - start_time,
    }
    assert isinstance(outcome.policy, ImportedPolicy)
    return replace(outcome.policy, task=reward.text or policy.task, evidence=evidence), twin


def resolve_objective(policy: ImportedPolicy, task: Task | None) -> Reward:
    """Return `task`, else the policy's own task, else a reward for its nominal behavior."""
    task = policy.task if task is None else task
    if task is None:
        return create_nominal_behavior_reward(policy)
    reward = resolve_evaluation_reward(task, policy.world, [policy])
    if unknown_names := [name for name in reward.commands if name not in policy.commands]:
        raise SurefootError(
            f"the reward has the commands {format_names(unknown_names)}, which the imported network does not "
            f"read; its commands are: {format_names(policy.commands)}"
        )
    world = policy.chain.world.with_physical_signals()
    reward(world.home_signals.with_commands(reward.commands.center))  # raises before the slow fit
    return reward


def _train_and_test(policy: ImportedPolicy, reward: Reward, twin: Twin, seconds: float, seed: int) -> Outcome:
    from surefoot.training.control.residual_fine_tuning import ResidualFineTuner  # imports PyTorch

    trainer = ResidualFineTuner(policy, reward, twin.world, twin.plausible, seed)
    for _ in trainer.train_for_seconds(seconds - min(MAX_RESERVED_SECONDS, MAX_RESERVED_FRACTION * seconds)):
        pass
    candidate = trainer.get_policy()
    evaluator = TwinEvaluator(twin, reward, policy, np.random.default_rng([seed, 2]))
    if trainer.supervised_policy:
        # PPO's exploration noise can hide a gait that stalls, which appears without it.
        candidate = _select_best(evaluator, [candidate, trainer.supervised_policy], reward)
    test = evaluator.run_acceptance_test(policy, candidate)
    result = test.selected
    predicted = PredictedReturns(test.baseline.mean_return, result.mean_return)
    findings = [predicted.format_finding()]
    evidence: Record = {"updates": trainer.num_updates, "refined": test.is_passed}
    if test.is_passed:
        nominal_gain = _measure_nominal_gain(evaluator, policy, candidate, reward)
        evidence["nominal_gain"] = nominal_gain.to_json()
        findings.append(f"On the unchanged robot, the return changes by {nominal_gain:+}.")
    verdict = test.format_verdict(f"fine-tuning for {trainer.num_updates:,} updates")
    return Outcome(
        candidate if test.is_passed else policy,
        evidence,
        adapted=test.is_passed,
        verdict=verdict,
        findings=[*findings, verdict],
        predicted=predicted,
        metrics={"before": test.baseline.metrics, "after": result.metrics},
        warnings=result.warnings,
        simulator_steps=evaluator.simulator_steps + trainer.num_transitions,
    )


def _select_best(
    evaluator: TwinEvaluator, candidates: Sequence[ImportedPolicy], reward: Reward
) -> ImportedPolicy:
    """Return the candidate with the fewest falls on the unchanged robot, and of those the best ranked.

    The rank is by the mean reward over paired episodes, of which half are in the twin.
    """
    world = candidates[0].chain.world
    num_steps = min(SHORT_EPISODE_STEPS, world.episode_steps)
    ranking = evaluator.sample_deployment_conditions(2 * RANKING_EPISODES)
    ranking.dynamics[RANKING_EPISODES:] = world.dynamics
    rollouts = [evaluator.run_policy(candidate, ranking, num_steps) for candidate in candidates]
    min_reward = min(rollout.compute_rewards(reward).min() for rollout in rollouts)
    scores = [compute_rewards_until_failure(rollout, reward, min_reward).mean() for rollout in rollouts]

    screening = evaluator.sample_deployment_conditions(SCREENING_EPISODES)
    screening.dynamics[:] = world.dynamics
    fall_counts = {}
    for index in np.argsort(scores)[::-1]:
        rollout = evaluator.run_policy(candidates[index], screening, num_steps)
        fall_counts[index] = find_frames_after_fall(rollout)[-1].sum()
        if not fall_counts[index]:
            break
    return candidates[min(fall_counts, key=fall_counts.__getitem__)]


def _measure_nominal_gain(
    evaluator: TwinEvaluator, policy: ImportedPolicy, candidate: ImportedPolicy, reward: Reward
) -> MeanEstimate:
    """Return the paired change of a full episode's return in the nominal dynamics, from short episodes."""
    world = policy.chain.world
    conditions = evaluator.sample_deployment_conditions(NOMINAL_GAIN_EPISODES)
    conditions.dynamics[:] = world.dynamics
    num_steps = min(SHORT_EPISODE_STEPS, world.episode_steps)
    before, after = (
        evaluator.run_policy(evaluated, conditions, num_steps).compute_rewards(reward).mean(axis=0)
        for evaluated in (policy, candidate)
    )
    return MeanEstimate.from_samples((after - before) * world.episode_steps)
