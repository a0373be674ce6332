"""Fine-tuning of a copy of the actor's weights on the task's reward in the twin, after the latent search.

Each episode samples its dynamics from the twin's uncertainty. The best snapshot replaces the search's
policy only if it passes the same acceptance test.
"""

from dataclasses import replace

import numpy as np

from surefoot.adaptation.candidate_evaluation import CandidateEvaluator
from surefoot.adaptation.outcome import Outcome
from surefoot.adaptation.problem import Problem
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.training.control.actor_fine_tuning import ActorFineTuner
from surefoot.training.off_policy.dynamics_sampler import (
    CategoricalDynamicsSampler,
    UnconditionedDynamicsSampler,
)
from surefoot.training.off_policy.single_task import SingleTaskTrainer

SNAPSHOT_PROGRESS = (0.4, 0.7, 1.0)  # fractions of the time budget
SNAPSHOT_EPISODES = 12
SNAPSHOT_ROLLOUT_STEPS = 400


def fine_tune_policy(problem: Problem, search_outcome: Outcome, seconds: float) -> Outcome:
    """Return the result of `adapt_by_search` after `seconds` of fine-tuning, if that improves its return."""
    if not problem.twin.trusted:
        return _mark_unrefined(search_outcome, "that needs a twin that explains the log")
    initial_policy = search_outcome.policy
    predicted = search_outcome.predicted
    assert isinstance(initial_policy, LatentPolicy) and predicted is not None
    evaluator = CandidateEvaluator(problem, np.random.default_rng([problem.seed, 2]))
    if predicted.after.mean > evaluator.near_optimal_return:
        return _mark_unrefined(search_outcome, "the predicted return is already near the best possible")

    trainer = _create_trainer(problem, initial_policy)
    # PPO improves steadily, so only its last snapshot is worth evaluating.
    snapshot_progress = SNAPSHOT_PROGRESS[-1:] if initial_policy.stages else SNAPSHOT_PROGRESS
    snapshots: list[LatentPolicy] = []
    for progress in trainer.train_for_seconds(seconds):
        if progress >= snapshot_progress[len(snapshots)]:
            snapshots.append(trainer.get_policy())
    best_snapshot = snapshots[0]
    if len(snapshots) > 1:
        returns = evaluator.evaluate_policies(snapshots, SNAPSHOT_EPISODES, SNAPSHOT_ROLLOUT_STEPS)
        best_snapshot = snapshots[returns.mean(axis=1).argmax()]
    test = evaluator.run_acceptance_test(initial_policy, best_snapshot)

    outcome = replace(
        search_outcome,
        evidence=search_outcome.evidence | {"updates": trainer.num_updates},
        simulator_steps=search_outcome.simulator_steps + evaluator.simulator_steps + trainer.num_transitions,
    )
    if not test.is_passed:
        return _mark_unrefined(
            outcome, f"fine-tuning for {trainer.num_updates:,} updates {test.describe_failure()}"
        )
    verdict = (
        f"Refined: {trainer.num_updates:,} updates of the weights gain a further {test.gain:+}, "
        f"for a predicted {test.candidate.mean_return}."
    )
    return replace(
        outcome,
        policy=best_snapshot,
        evidence=outcome.evidence | {"refined": True},
        adapted=True,
        verdict=verdict,
        findings=[*outcome.findings, verdict],
        predicted=predicted._replace(after=test.candidate.mean_return),
        metrics={**(outcome.metrics or {}), "after": test.candidate.metrics},
        warnings=test.candidate.warnings,
    )


def _create_trainer(problem: Problem, policy: LatentPolicy) -> ActorFineTuner | SingleTaskTrainer:
    """Return the trainer that continues from `policy` with the algorithm that pretrained the model."""
    model = problem.model
    twin = problem.twin
    if model.stages:
        return ActorFineTuner(model, policy, problem.reward, twin.world, twin.plausible, problem.seed)
    dynamics_sampler = UnconditionedDynamicsSampler(CategoricalDynamicsSampler(twin.plausible))
    return SingleTaskTrainer.from_pretrained(model, policy, problem.reward, dynamics_sampler, problem.seed)


def _mark_unrefined(outcome: Outcome, reason: str) -> Outcome:
    """Return `outcome` with a finding that says why its weights are not fine-tuned."""
    findings = [*outcome.findings, f"Not refined: {reason}."]
    return replace(outcome, evidence=outcome.evidence | {"refined": False}, findings=findings)
