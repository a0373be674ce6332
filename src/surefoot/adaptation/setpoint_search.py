"""The search for a model with stages: a context, and an affine correction of each setpoint.

The actor reads a latent only through its setpoints, so the latent stays the prompt's. Each stage samples new
initial states, commands, sensor noise and dynamics:

1. Select a context: the twin's, the belief's or the nominal one.
2. Calibrate: regress each signal that the task sets on its setpoint, and invert that map.
3. Run antithetic evolution strategies (Salimans et al. 2017) on the corrections and the context. This finds
   what tracking cannot, such as a lower body under a payload.
4. Return the result of the stage that scores best in the exact twin.

In every score, the steps after a fall have the minimum reward.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surefoot.adaptation.candidate_evaluation import CandidateEvaluator
from surefoot.adaptation.contexts import infer_contexts
from surefoot.adaptation.problem import Problem
from surefoot.adaptation.twin_evaluation import EpisodeConditions
from surefoot.common.signals import Signals
from surefoot.evaluation.falls import compute_rewards_until_failure, find_frames_after_fall
from surefoot.evaluation.rollout import Rollout
from surefoot.policies.foundation.task_prior import normalize_signals
from surefoot.policies.latent_policy import LatentPolicy

ROLLOUT_SECONDS = 2.5
SETTLING_FRACTION = 0.35  # of a rollout; its first steps are not scored
CONTEXT_EPISODES = 16  # per context
CALIBRATION_EPISODES = 24
CALIBRATION_ITERATIONS = 3
CALIBRATION_RIDGE = 0.02  # pulls a gain towards 1, relative to the variance of a scaled setpoint
MIN_CALIBRATION_EPISODES = 4  # without a fall
FINAL_EPISODES = 24  # per finalist

NUM_ITERATIONS = 5
NUM_PAIRS = 48  # of opposite perturbations in an iteration; each pair has its own episode conditions
# Standard deviations of the perturbations. Setpoints are scaled so that each signal's range is [-1, 1].
FREE_SETPOINT_STD = 0.2  # of a signal that the reward ignores
TRACKED_SETPOINT_STDS = (0.01, 0.1)  # the bounds for the other signals, whose std is their tracking error
CONTEXT_STD = 0.15
# A parameter moves only by the part of its gradient's z-score above the threshold, so noise rarely moves it.
Z_SCORE_THRESHOLD = 1.0
STEP_SIZE = 0.6  # standard deviations per unit of z-score
MAX_STEP = 1.5  # standard deviations

GAIN_BOUNDS = (0.5, 2.0)
MAX_OFFSET = 0.8
MIN_REPORTED_CHANGE = 0.02


class Corrections(NamedTuple):
    """One candidate, or a batch with a leading axis."""

    gains: np.ndarray  # (num_signals,)
    offsets: np.ndarray  # (num_signals,)
    context: np.ndarray  # (context_dim,)


class SetpointSearch:
    """Searches for the `Corrections` of `problem.prompt`, by rollouts of `evaluator`."""

    def __init__(self, problem: Problem, evaluator: CandidateEvaluator, rng: np.random.Generator) -> None:
        assert problem.prompt.stages
        self._problem = problem
        self._evaluator = evaluator
        self._rng = rng
        self._stages = problem.prompt.stages
        world = problem.model.world
        # Calibration needs one command for a whole rollout.
        hold_steps = evaluator.sample_conditions(1).commands.hold_steps
        max_steps = hold_steps if problem.reward.commands else world.episode_steps
        self._num_steps = max(1, min(round(ROLLOUT_SECONDS / world.period), max_steps))
        self._first_scored_step = int(SETTLING_FRACTION * self._num_steps)

        commands = problem.prompt.commands.sample_stratified(rng, 256).astype(np.float32)
        latents = np.atleast_2d(problem.prompt.compute_command_latents(commands))
        setpoints = self._stages.latent.step(latents)
        self._is_tracked = self._stages.latent.find_active_signals(latents).mean(axis=0) > 0.5
        self._is_commanded = self._is_tracked & (np.ptp(setpoints, axis=0) > MIN_REPORTED_CHANGE)
        self._offset_bounds = np.where(
            self._is_tracked,
            [[-MAX_OFFSET], [MAX_OFFSET]],
            np.clip([[-1], [1]] - self._stages.latent.defaults, -MAX_OFFSET, MAX_OFFSET),
        )

    def find_best_policy(self) -> LatentPolicy:
        """Run all stages, and return the best policy."""
        # Contacts make a legged robot slow to simulate. An arm needs the precision of the exact timestep.
        is_legged = self._problem.twin.world.stance is not None
        with self._evaluator.use_coarse_simulator() if is_legged else nullcontext():
            initial = self._select_context()
            calibrated = initial
            for _ in range(CALIBRATION_ITERATIONS):
                calibrated, tracking_errors = self._calibrate_setpoints(calibrated)
            start = self._select_best([initial, calibrated], CONTEXT_EPISODES)
            optimized = self._run_evolution_strategies(start, tracking_errors)
        return self._make_policy(self._select_best([initial, calibrated, optimized], FINAL_EPISODES))

    def _make_policy(self, corrections: Corrections) -> LatentPolicy:
        gains, offsets, context = (array.astype(np.float32) for array in corrections)
        latent_stage = replace(self._stages.latent, gains=gains, offsets=offsets)
        return replace(
            self._problem.prompt, context=context, stages=self._stages.with_latent_stage(latent_stage)
        )

    def _clip_corrections(self, corrections: Corrections) -> Corrections:
        """Return `corrections` with the setpoints and the context near the actor's training ranges."""
        gains = np.clip(corrections.gains, *GAIN_BOUNDS)
        offsets = np.clip(corrections.offsets, *self._offset_bounds)
        ranges = self._problem.model.told
        context = np.clip(corrections.context, *(ranges.context_bounds if ranges else (-1, 1)))
        return Corrections(gains, offsets, context)

    def _run_episodes(self, corrections: Corrections, conditions: EpisodeConditions) -> Rollout:
        return self._evaluator.run_policy(self._make_policy(corrections), conditions, self._num_steps)

    def _compute_scores(self, corrections: Corrections, conditions: EpisodeConditions) -> np.ndarray:
        """Return the mean reward (num_envs,) after settling, with one row of `corrections` for each."""
        rollout = self._run_episodes(corrections, conditions)
        min_reward = self._evaluator.min_return / self._problem.model.world.episode_steps
        rewards = compute_rewards_until_failure(rollout, self._problem.reward, min_reward)
        return rewards[self._first_scored_step :].mean(axis=0)

    def _select_best(self, candidates: list[Corrections], num_episodes: int) -> Corrections:
        """Return the first candidate, unless another one exceeds it by one standard error."""
        if len(candidates) == 1:
            return candidates[0]
        conditions = self._evaluator.sample_conditions(num_episodes).tile_envs(len(candidates))
        batch = Corrections(
            *(np.repeat(arrays, num_episodes, axis=0) for arrays in zip(*candidates, strict=True))
        )
        scores = self._compute_scores(batch, conditions).reshape(len(candidates), num_episodes)
        gains = scores - scores[0]
        return candidates[(gains.mean(axis=1) - gains.std(axis=1) / np.sqrt(num_episodes)).argmax()]

    def _select_context(self) -> Corrections:
        ones = np.ones(self._stages.latent.output_dim)
        contexts = infer_contexts(self._problem)
        return self._select_best([Corrections(ones, 0 * ones, row) for row in contexts], CONTEXT_EPISODES)

    def _calibrate_setpoints(self, corrections: Corrections) -> tuple[Corrections, np.ndarray]:
        """Return corrections that cancel the tracked signals' errors, and their RMS before (num_signals,)."""
        prompt = self._problem.prompt
        conditions = self._evaluator.sample_conditions(CALIBRATION_EPISODES)
        rollout = self._run_episodes(corrections, conditions)
        is_usable = (~find_frames_after_fall(rollout) & rollout.valid_mask)[-1]
        if is_usable.sum() < MIN_CALIBRATION_EPISODES:
            return corrections, np.ones_like(corrections.offsets)
        final_frames = Signals(rollout.world.signal_columns, rollout.signals[self._num_steps // 2 :])
        achieved = normalize_signals(prompt.world, final_frames.stack([*prompt.world.ranges])).mean(axis=0)
        commands = np.zeros((CALIBRATION_EPISODES, 0))
        if prompt.commands:
            commands = np.column_stack([rollout.commands[name][0] for name in prompt.commands])
        desired = prompt.compute_setpoints(commands)[is_usable]
        errors = desired - achieved[is_usable]

        centered = desired - desired.mean(axis=0)
        slopes = (centered * errors).mean(axis=0) / (centered.var(axis=0) + CALIBRATION_RIDGE)
        slopes *= self._is_commanded
        intercepts = np.median(errors - slopes * desired, axis=0) * self._is_tracked
        calibrated = corrections._replace(
            gains=corrections.gains + slopes, offsets=corrections.offsets + intercepts
        )
        return self._clip_corrections(calibrated), np.sqrt(np.mean(errors**2, axis=0))

    def _build_search_directions(self, tracking_errors: np.ndarray) -> np.ndarray:
        """Return each parameter's standard deviation, (num_parameters, 2 * num_signals + context_dim)."""
        tracked_stds = np.clip(tracking_errors, *TRACKED_SETPOINT_STDS)
        context_dim = len(self._problem.prompt.context)
        stds = np.concatenate(
            [
                tracked_stds * self._is_commanded,
                np.where(self._is_tracked, tracked_stds, FREE_SETPOINT_STD),
                np.full(context_dim, CONTEXT_STD),
            ]
        )
        # The entries of one dynamics parameter, such as the actuators' strengths, move together.
        groups = np.arange(len(stds))
        if ranges := self._problem.model.told:
            is_entry = ranges.context_index >= 0
            first_entry = len(stds) - context_dim
            groups[first_entry + ranges.context_index[is_entry]] = (
                len(stds) + ranges.parameter_index[is_entry]
            )
        return (np.unique(groups[stds > 0])[:, None] == groups) * stds

    def _apply_changes(self, corrections: Corrections, changes: np.ndarray) -> Corrections:
        """Return `corrections` plus `changes` (..., 2 * num_signals + context_dim), clipped."""
        num_signals = len(corrections.gains)
        values = np.concatenate(corrections) + changes
        return self._clip_corrections(Corrections(*np.split(values, [num_signals, 2 * num_signals], axis=-1)))

    def _run_evolution_strategies(self, mean: Corrections, tracking_errors: np.ndarray) -> Corrections:
        directions = self._build_search_directions(tracking_errors)
        for _ in range(max(1, round(NUM_ITERATIONS * self._problem.settings.effort))):
            noise = self._rng.choice([-1.0, 1.0], (NUM_PAIRS, len(directions)))
            population = self._apply_changes(mean, np.vstack([noise, -noise]) @ directions)
            scores = self._compute_scores(
                population, self._evaluator.sample_conditions(NUM_PAIRS).tile_envs(2)
            )
            differences = scores[:NUM_PAIRS] - scores[NUM_PAIRS:]
            z_scores = differences @ noise / max(np.linalg.norm(differences), 1e-12)
            steps = np.clip(STEP_SIZE * (np.abs(z_scores) - Z_SCORE_THRESHOLD), 0, MAX_STEP)
            mean = self._apply_changes(mean, np.sign(z_scores) * steps @ directions)
        return mean


def format_setpoint_corrections(policy: LatentPolicy) -> list[str]:
    """Return the lines that give the policy's setpoint corrections, if any, in the signals' own units."""
    if not policy.stages:
        return []
    stage = policy.stages.latent
    lines = []
    corrections = np.broadcast_arrays(stage.gains, stage.offsets, stage.defaults)[:2]
    for (name, (low, high)), gain, offset in zip(policy.world.ranges.items(), *corrections, strict=True):
        if max(abs(gain - 1), abs(offset)) >= MIN_REPORTED_CHANGE:
            shift = offset * (high - low) / 2 + (1 - gain) * (high + low) / 2
            factor = "" if gain == 1 else f" x {gain:.3g}"
            lines.append(f"  {name}{factor} {shift:+.3g} {policy.world.units.get(name, '')}".rstrip())
    return ["Corrections of the setpoints:", *lines] if lines else []
