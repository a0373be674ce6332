"""The default adapter: fit a twin, and search for a latent and a context by rollouts in it.

Reward regression only describes the task; rollouts show what the changed robot can still do. Each stage
samples new initial states, and new dynamics from the twin's uncertainty:

1. Select a context: the twin's, the belief's or the nominal one.
2. Screen the prompt, Found-adapt's latent, and latents of the task prior that are similar to the prompt.
3. Run the cross-entropy method (CEM) from the best of them, with the covariance of those prior latents.
4. Evaluate finalists from all along the search, since its noise and its coarse timestep make the last
   iteration no safer than an earlier one. Accept the best only if its gain over the prompt is significant,
   and it does not clearly fall more often.

The first three stages use a coarse-timestep copy of the twin, and the last uses the twin itself.

For a task with run-time commands, every episode samples them. A candidate's latent is that of the center of
their ranges, and its difference from the prompt's is added at every command.

For a model with stages, `setpoint_search` finds the policy that stage 4 accepts or rejects.
"""

import math
from typing import NamedTuple

import numpy as np

from surefoot.adaptation.baselines.found_adapt import infer_found_adapt_latent
from surefoot.adaptation.candidate_evaluation import CandidateEvaluator
from surefoot.adaptation.contexts import infer_contexts
from surefoot.adaptation.outcome import Outcome, PredictedReturns
from surefoot.adaptation.problem import Problem
from surefoot.adaptation.setpoint_search import SetpointSearch, format_setpoint_corrections
from surefoot.common.errors import format_names
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.policies.latent_policy import LatentPolicy

ROLLOUT_STEPS = 200  # before the acceptance test
MAX_FIXED_BASE_SECONDS = 3.0  # of those rollouts; an arm has settled by then
CONTEXT_EPISODES = 6  # per context
NOMINAL_EPISODES = 8  # of the prompt in the nominal dynamics

NUM_PRIOR_LATENTS = 512  # the half that is most similar to the prompt is used
NUM_SCREENED_LATENTS = 46
POPULATION_SIZE = 32
NUM_ELITES = 6
NUM_RETAINED_ELITES = 2  # in the next population, with the elites' mean
NUM_FINALIST_ITERATIONS = 6
PRIOR_NOISE_SCALE = 0.65  # relative to the standard deviation of the similar prior latents
ELITE_NOISE_SCALE = 0.5  # relative to the standard deviation of the elites
CONTEXT_NOISE_STD = 0.06

# CEM stops at any iteration once the return is near optimal, and after MIN_ITERATIONS once it has recovered
# this fraction of the prompt's nominal return. Both are measured from the minimum possible return.
MIN_ITERATIONS = 4
MAX_ITERATIONS = 8
RECOVERED_FRACTION = 0.88


class RacingSchedule(NamedTuple):
    """Every candidate runs `initial_episodes`, and the best `shortlist_size` run `further_episodes`."""

    initial_episodes: int
    shortlist_size: int
    further_episodes: int


ITERATION_SCHEDULE = RacingSchedule(1, 12, 2)
FINAL_SCHEDULE = RacingSchedule(3, 4, 5)


class Elites(NamedTuple):
    """The best candidates of one CEM iteration."""

    candidates: np.ndarray  # (NUM_ELITES, latent_dim + context_dim), best first
    mean_return: float


def adapt_by_search(problem: Problem) -> Outcome:
    """Return the best policy that the search finds, or the prompt if none is significantly better."""
    twin = problem.twin
    evidence = {"twin": twin.to_json()}
    notes = [*twin.notes, *_describe_out_of_range_dynamics(problem)]
    if not twin.trusted:
        verdict = f"Unadapted: {twin.doubt}."
        findings = [*twin.format_findings(), verdict]
        return Outcome(
            problem.prompt, evidence, adapted=False, verdict=verdict, findings=findings, notes=notes
        )

    rng = np.random.default_rng([problem.seed, 1])
    evaluator = CandidateEvaluator(problem, rng)
    if problem.prompt.stages:
        policy = SetpointSearch(problem, evaluator, rng).find_best_policy()
        candidate_kind = "correction"
    else:
        policy = _search_latents(problem, evaluator, rng)
        candidate_kind = "latent"
    test = evaluator.run_acceptance_test(problem.prompt, policy)
    policy = policy if test.is_passed else problem.prompt
    result = test.selected
    verdict = test.format_verdict(f"the best {candidate_kind}")
    predicted = PredictedReturns(test.baseline.mean_return, result.mean_return)
    prediction = predicted.format_finding()
    return Outcome(
        policy,
        evidence,
        adapted=test.is_passed,
        verdict=verdict,
        findings=[*twin.format_findings(), *format_setpoint_corrections(policy), prediction, verdict],
        notes=notes,
        predicted=predicted,
        metrics={"before": test.baseline.metrics, "after": result.metrics},
        warnings=result.warnings,
        simulator_steps=evaluator.simulator_steps,
    )


def _describe_out_of_range_dynamics(problem: Problem) -> list[str]:
    """Return a note that names the twin's parameters outside the model's training ranges, if any are."""
    ranges = problem.model.dynamics_ranges
    world = problem.twin.world
    if ranges is None:
        return []
    indices = np.flatnonzero(ranges.find_out_of_range(world.dynamics))
    names = [world.dynamics_parameters.names[index] for index in indices]
    return [f"beyond the ranges that the model was trained on: {format_names(names)}"] if names else []


def _search_latents(
    problem: Problem, evaluator: CandidateEvaluator, rng: np.random.Generator
) -> LatentPolicy:
    """Return the finalist with the highest return in the exact twin."""
    with evaluator.use_coarse_simulator():
        finalists = _search_finalists(problem, evaluator, rng)
    ranked_finalists, _ = _race_candidates(evaluator, finalists, FINAL_SCHEDULE, _get_rollout_steps(problem))
    return evaluator.make_policy(ranked_finalists[0])


def _get_rollout_steps(problem: Problem) -> int:
    world = problem.twin.world
    return (
        ROLLOUT_STEPS if world.base else min(ROLLOUT_STEPS, math.ceil(MAX_FIXED_BASE_SECONDS / world.period))
    )


def _search_finalists(
    problem: Problem, evaluator: CandidateEvaluator, rng: np.random.Generator
) -> np.ndarray:
    """Run stages 1 to 3, and return the candidates (num_finalists, latent_dim + context_dim) for stage 4."""
    prompt_latent = problem.prompt.latent
    context = _select_context(problem, evaluator)

    prior_latents = problem.model.sample_prior_latents(rng, NUM_PRIOR_LATENTS)
    similar_latents = prior_latents[np.argsort(-prior_latents @ prompt_latent)[: NUM_PRIOR_LATENTS // 2]]
    initial_latents = _make_initial_latents(problem, similar_latents)
    population = np.hstack([initial_latents, np.tile(context, (len(initial_latents), 1))])
    initial_elites = _select_elites(problem, evaluator, population)

    history = _run_cem(problem, evaluator, initial_elites, similar_latents, rng)
    means = np.array([elites.candidates.mean(axis=0) for elites in history])
    iterations = np.linspace(len(means) - 1, min(2, len(means) - 1), NUM_FINALIST_ITERATIONS).astype(int)
    finalists = [np.append(prompt_latent, context)] if len(context) else []
    finalists += [initial_elites.candidates[0], history[-1].candidates[0], means[iterations]]
    finalists += [means[len(means) // 2 :].mean(axis=0)]
    return np.unique(_normalize_latents(np.vstack(finalists), len(prompt_latent)), axis=0)


def _select_context(problem: Problem, evaluator: CandidateEvaluator) -> np.ndarray:
    """Return the context (context_dim,) with which the prompt's latent performs best."""
    contexts = infer_contexts(problem)
    if len(contexts) == 1:
        return contexts[0]
    candidates = np.hstack([np.tile(problem.prompt.latent, (len(contexts), 1)), contexts])
    returns = evaluator.evaluate_candidates(candidates, CONTEXT_EPISODES, _get_rollout_steps(problem))
    # The first context is the most reliable estimate, so another must exceed it by one standard error.
    gains = returns - returns[0]
    return contexts[(gains.mean(axis=1) - gains.std(axis=1) / np.sqrt(CONTEXT_EPISODES)).argmax()]


def _make_initial_latents(problem: Problem, similar_latents: np.ndarray) -> np.ndarray:
    """Return the unnormalized latents to screen. `similar_latents` is sorted, most similar first."""
    # Quadratic spacing takes more of the most similar latents, and the offset keeps the indices distinct.
    spacing = np.linspace(0, 1, NUM_SCREENED_LATENTS) ** 2 * (len(similar_latents) - NUM_SCREENED_LATENTS)
    screened_latents = similar_latents[spacing.astype(int) + np.arange(NUM_SCREENED_LATENTS)]
    screened_latents[::2] += problem.prompt.latent  # halfway to the prompt, once normalized
    if problem.reward.commands:  # Found-adapt regresses a single reward
        return np.vstack([problem.prompt.latent, screened_latents])
    found_adapt_latent, _ = infer_found_adapt_latent(problem, default_anchor_weight=0.0)
    return np.vstack([problem.prompt.latent, found_adapt_latent, screened_latents])


def _run_cem(
    problem: Problem,
    evaluator: CandidateEvaluator,
    elites: Elites,
    similar_latents: np.ndarray,
    rng: np.random.Generator,
) -> list[Elites]:
    """Return `elites`, and then those of each CEM iteration that starts from them."""
    prompt = problem.prompt
    latent_dim = len(prompt.latent)
    nominal_return = evaluator.evaluate_candidates(
        np.append(prompt.latent, prompt.context)[None],
        NOMINAL_EPISODES,
        _get_rollout_steps(problem),
        use_nominal_dynamics=True,
    ).mean()
    recovery_threshold = RECOVERED_FRACTION * (nominal_return - evaluator.min_return)
    effort = problem.settings.effort
    num_samples = POPULATION_SIZE - NUM_RETAINED_ELITES - 1
    history = [elites]
    for iteration in range(max(1, round(MAX_ITERATIONS * effort))):
        has_recovered = elites.mean_return - evaluator.min_return > recovery_threshold
        is_near_optimal = elites.mean_return > evaluator.near_optimal_return
        if is_near_optimal or (has_recovered and iteration >= MIN_ITERATIONS * effort):
            break
        mean = _normalize_latents(elites.candidates.mean(axis=0, keepdims=True), latent_dim)
        latent_noise = PRIOR_NOISE_SCALE * _sample_gaussian_noise(similar_latents, num_samples, rng)
        context_noise = CONTEXT_NOISE_STD * rng.normal(size=(num_samples, len(prompt.context)))
        elite_noise = ELITE_NOISE_SCALE * _sample_gaussian_noise(elites.candidates, num_samples, rng)
        samples = mean + np.hstack([latent_noise, context_noise]) + elite_noise
        population = np.vstack([mean, elites.candidates[:NUM_RETAINED_ELITES], samples])
        elites = _select_elites(problem, evaluator, population)
        history.append(elites)
    return history


def _select_elites(problem: Problem, evaluator: CandidateEvaluator, population: np.ndarray) -> Elites:
    population = _normalize_latents(population, len(problem.prompt.latent))
    ranked, returns = _race_candidates(evaluator, population, ITERATION_SCHEDULE, _get_rollout_steps(problem))
    return Elites(ranked[:NUM_ELITES], returns[:NUM_ELITES].mean())


def _race_candidates(
    evaluator: CandidateEvaluator, candidates: np.ndarray, schedule: RacingSchedule, num_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shortlist of `candidates` and their mean returns, best first."""
    initial_returns = evaluator.evaluate_candidates(candidates, schedule.initial_episodes, num_steps)
    shortlist = np.argsort(-initial_returns.mean(axis=1))[: schedule.shortlist_size]
    further_returns = evaluator.evaluate_candidates(
        candidates[shortlist], schedule.further_episodes, num_steps
    )
    mean_returns = np.hstack([initial_returns[shortlist], further_returns]).mean(axis=1)
    ranking = np.argsort(-mean_returns)
    return candidates[shortlist[ranking]], mean_returns[ranking]


def _normalize_latents(candidates: np.ndarray, latent_dim: int) -> np.ndarray:
    """Return `candidates` with their latents projected to the sphere, and their contexts unchanged."""
    return np.hstack([project_to_sphere(candidates[:, :latent_dim]), candidates[:, latent_dim:]])


def _sample_gaussian_noise(points: np.ndarray, num_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Return zero-mean samples (num_samples, dim) with the covariance of `points` (num_points, dim)."""
    return rng.normal(size=(num_samples, len(points))) @ (points - points.mean(axis=0)) / np.sqrt(len(points))
