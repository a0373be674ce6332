"""Estimation of what a log does not record, and what is no error: the clock's phase and unlogged inputs."""

from dataclasses import replace

import numpy as np

from surefoot.wiring.hypothesis import Wiring, WiringScorer, compute_mean_errors, compute_step_errors

MAX_PHASE_COUNT = 32
PHASE_STEPS_PER_EPISODE = 8  # the sampled steps on which each phase is tried, on average
MAX_SUBSTEP_LATENCY = 0.75  # of a control step; a shorter latency is the policy's computation time
FINITE_DIFFERENCE = 0.02
DAMPING = 1e-3  # of Gauss-Newton steps, relative to the mean curvature
NUM_INPUT_ITERATIONS = 3
MAX_READING_ESTIMATE = 5.0


def select_best(scorer: WiringScorer, wirings: list[Wiring], count: int) -> Wiring:
    """Return the first of `wirings` with the lowest error on `count` steps."""
    if len(wirings) == 1:
        return wirings[0]
    return wirings[compute_mean_errors(scorer.compute_residuals(wirings, count)).argmin()]


def fit_timing(scorer: WiringScorer, wiring: Wiring) -> Wiring:
    """Return `wiring` with the best latency below one step, clipping of commands, and clock phases."""
    steps = scorer.steps
    max_latency = MAX_SUBSTEP_LATENCY * steps.interval
    increment = max(steps.sample_interval, max_latency / 8)
    latencies = [
        0.0,
        *np.arange(increment, max_latency, increment),
        *([-increment] if increment < max_latency else []),
    ]
    wiring = fit_clock(scorer, wiring)
    wiring = select_best(scorer, [replace(wiring, latency=latency) for latency in latencies], 64)
    return select_best(scorer, [wiring, replace(wiring, clips_commands=False)], len(scorer.sampled_steps))


def fit_clock(scorer: WiringScorer, wiring: Wiring) -> Wiring:
    """Return `wiring` with each episode's best clock phase, since a log may start after the policy does."""
    if not (gait_steps := scorer.replay.gait_steps):
        return wiring
    count = PHASE_STEPS_PER_EPISODE * (len(wiring.clock_offsets) + 1)
    episodes = scorer.steps.episodes[scorer.sampled_steps[:count]]
    membership = episodes[:, None] == np.arange(len(wiring.clock_offsets))

    def select_offsets(candidates: np.ndarray) -> np.ndarray:
        """Return each episode's best entry of `candidates` (num_candidates, num_episodes)."""
        wirings = [replace(wiring, clock_offsets=offsets) for offsets in candidates]
        errors = np.minimum(compute_step_errors(scorer.compute_residuals(wirings, count)), 1e9)
        return np.take_along_axis(candidates, (errors @ membership).argmin(axis=0)[None], axis=0)[0]

    stride = int(np.ceil(gait_steps / MAX_PHASE_COUNT))
    offsets = select_offsets(np.arange(0, gait_steps, stride)[:, None] + 0 * wiring.clock_offsets)
    if stride > 1 or gait_steps % 1:
        resolution = 1 / 6 if gait_steps % 1 else 1
        offsets = select_offsets(offsets + np.arange(-stride, stride, resolution)[:, None])
    return replace(wiring, clock_offsets=offsets)


def compute_input_jacobian(scorer: WiringScorer, wiring: Wiring) -> tuple[np.ndarray, np.ndarray]:
    """Return the residuals, and their Jacobian (num_samples, action_dim, num_unlogged) in the estimates."""
    wiring = replace(wiring, clips_commands=False)
    changes = FINITE_DIFFERENCE * np.eye(len(scorer.unlogged_columns), dtype=np.float32)
    perturbed = [replace(wiring, estimates=wiring.estimates + change) for change in changes]
    residuals = np.nan_to_num(scorer.compute_residuals([wiring, *perturbed]).astype(float))
    return residuals[0], np.moveaxis(residuals[1:] - residuals[0], 0, -1) / FINITE_DIFFERENCE


def fit_unlogged_inputs(scorer: WiringScorer, wiring: Wiring) -> Wiring:
    """Return `wiring` with the unlogged inputs that best explain each step's targets."""
    if not len(scorer.unlogged_columns):
        return wiring
    commands = scorer.replay.policy.commands
    reading_bounds = np.full(len(scorer.replay.world.observation), MAX_READING_ESTIMATE)
    low = np.concatenate([-reading_bounds, commands.low])[scorer.unlogged_columns]
    high = np.concatenate([reading_bounds, commands.high])[scorer.unlogged_columns]
    wiring = replace(wiring, estimates=scorer.nominal.estimates)
    errors = compute_step_errors(scorer.compute_residuals([wiring])[0])
    for _ in range(NUM_INPUT_ITERATIONS):
        residuals, jacobian = compute_input_jacobian(scorer, wiring)
        change = solve_damped_least_squares(jacobian, residuals)
        candidates = [np.clip(wiring.estimates - size * change, low, high) for size in (1, 0.4)]
        candidates.append(0 * change)  # Gauss-Newton cannot see a clock that stops at zero commands
        trials = [replace(wiring, estimates=estimates.astype(np.float32)) for estimates in candidates]
        all_errors = np.vstack([errors, compute_step_errors(scorer.compute_residuals(trials))])
        all_estimates = np.stack([wiring.estimates, *candidates], dtype=np.float32)
        wiring = replace(wiring, estimates=all_estimates[all_errors.argmin(axis=0), np.arange(len(errors))])
        errors = all_errors.min(axis=0)
    return wiring


def solve_damped_least_squares(jacobian: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return x (..., n) that minimizes |`jacobian` (..., m, n) @ x - `residuals` (..., m)|, with damping."""
    curvature = jacobian.mT @ jacobian
    damping = DAMPING * curvature.diagonal(axis1=-2, axis2=-1).mean(axis=-1) + 1e-12
    curvature = curvature + np.multiply.outer(damping, np.eye(jacobian.shape[-1]))
    return np.linalg.solve(curvature, jacobian.mT @ residuals[..., None])[..., 0]
