"""A derivative-free search for large changes, from which Gauss-Newton can converge."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from surefoot.identification.ensemble_fit import find_slippery_start
from surefoot.identification.gauss_newton import minimize_cost
from surefoot.identification.objective import (
    ShootingEstimate,
    ShootingObjective,
    compute_robust_costs,
    is_significant,
)
from surefoot.identification.shooting_windows import (
    is_legged_on_servos,
    is_position_controlled,
    scale_window_count,
)
from surefoot.worlds.mujoco.introspection import list_names

SCAN_POINTS = np.array([-3.2, -2.4, -1.7, -1.0, -0.45, 0.45, 1.0, 1.7, 2.4, 3.2])  # prior scales
FINE_SCAN_POINTS = np.array(
    [-3.5, -2.5, -1.7, -1.0, -0.45, 0.2, 0.45, 0.7, 1.0, 1.35, 1.7, 2.1, 2.5, 3.0, 3.6]
)
DELAY_POINTS = np.array(
    [0, 0.005, 0.01, 0.02, 0.03, 0.045, 0.06, 0.08, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7]
)
ZERO_POINTS = np.array([-0.6, -0.25, 0.25, 0.6])  # rad
TORQUE_LIMIT_FACTORS = np.array([0.2, 0.4, 0.7])
GAIN_FACTORS = 10.0 ** np.arange(-2.5, 2.6, 0.5)
SMOOTH_KINDS = ("slope", "slope_y", "friction")
JOINT_KINDS = ("armature", "joint_friction")
MIN_STRENGTH_CHANGE = 0.2  # a smaller one barely moves the torque limit
MAX_GAINS_COST = 0.97  # of the cost with a changed strength, which is one change and not two
DAMPING_FACTORS = (0.1, 1.0)
MAX_ROUND_COUNT = 5
MAX_LOAD_ITERATIONS = 10
LOAD_TOLERANCE = 0.01  # a scan would explain what an unconverged load leaves by false changes
TOLERANCE = 0.05
WINDOW_COUNT = 24
CONFIDENCE = 0.99
LEADER_COUNT = 3
MIN_LOADED_GAIN = 0.03  # of the cost that the fitted load leaves; a local fit finds smaller gains
MAX_ROUND_COST = 0.6  # of the cost before a round; without contacts, a local fit finds smaller gains
MAX_LOADED_ROUND_COST = 0.9
MAX_SCAN_NOISE_RATIO = 0.7  # the error of a coarse scan, relative to the residuals that it must rank


def search_globally(objective: ShootingObjective) -> ShootingEstimate:
    """Return an estimate with the large changes, found by repeated scans and local fits."""
    estimate = objective.compute_estimate(np.zeros(len(objective.space)))
    windows = objective.windows
    checkpoint_count = max(1, windows.times.shape[1] // (4 if objective.world.base else 2))
    has_contacts = objective.replayer.has_contacts
    window_count = scale_window_count(objective.world, WINDOW_COUNT if has_contacts else WINDOW_COUNT // 2)
    short = objective.select_windows(slice(window_count), checkpoint_count)
    has_fitted_load = is_legged_on_servos(objective.world) and not objective.is_noise_free(estimate)
    if has_fitted_load:
        # A scan explains a payload by a chain of similar changes, one in each round.
        objective.update_stride(estimate)
        estimate = _fit_initial_load(objective, find_slippery_start(objective))
    for _ in range(MAX_ROUND_COUNT):
        if objective.is_exact(estimate):
            break
        if has_contacts:  # no local fit would find what a coarse scan misses
            objective.update_stride(estimate, MAX_SCAN_NOISE_RATIO)
        else:
            objective.update_stride(estimate)
        scan = list(_generate_candidates(objective, estimate.parameters))
        if not scan:
            break
        indices, candidates = zip(*scan, strict=True)
        parameters = np.array([estimate.parameters, *candidates])
        start_offsets = estimate.start_offsets[: len(short.windows)]
        residuals = short.compute_residuals(parameters, start_offsets, objective.stride)
        costs = compute_robust_costs(residuals / (0.3 * short.estimate_noise(residuals[0])))
        gains = costs[0] - costs[1:]
        scores = gains.sum(axis=1) - objective.space.compute_prior_costs(parameters[1:]).sum(axis=1)
        # A scan is too coarse to rank similar effects, such as gravity and mass, so the leaders are fitted.
        min_score = has_fitted_load * MIN_LOADED_GAIN * costs[0].sum()
        leaders: dict[int, np.ndarray] = {}
        for rank in np.argsort(-scores):
            if (
                len(leaders) < LEADER_COUNT
                and scores[rank] > max(scores.max() / 2, min_score)
                and is_significant(gains[rank], CONFIDENCE)
            ):
                leaders.setdefault(indices[rank], candidates[rank])
        if not leaders:
            break
        # Stronger gravity amplifies the noise in the starts, so a scan from measured starts underrates it.
        is_gravity = objective.space.match_kinds("gravity")[list(indices)] & (scores > min_score)
        if is_gravity.any() and objective.has_nonsmooth_starts(estimate):
            rank = np.where(is_gravity, scores, -np.inf).argmax()
            leaders.setdefault(indices[rank], candidates[rank])
        short.stride = 1 if has_contacts else objective.stride
        fits = [_fit_leader(short, leader) for leader in leaders.values()]
        previous = estimate
        estimate = objective.compute_estimate(fits[int(short.compute_costs(fits).argmin())].parameters)
        if has_fitted_load:  # the short windows can favor a change that the whole ones contradict
            estimate = fit_payload_and_strength(
                objective, replace(estimate, start_offsets=previous.start_offsets)
            )
        previous_cost, cost = objective.compute_costs([previous, estimate])
        if has_fitted_load and cost > MAX_LOADED_ROUND_COST * previous_cost:
            return previous
        if not has_contacts and cost > MAX_ROUND_COST * previous_cost:
            break
    return estimate


def _fit_initial_load(objective: ShootingObjective, parameters: np.ndarray) -> ShootingEstimate:
    """Return `parameters` with the payload and the strength fitted, and `JOINT_KINDS` if they clearly help.

    A common factor of the mass and the strength would otherwise compensate for errors in those.
    """
    space = objective.space
    is_joint_kind = space.is_shared & space.match_kinds(*JOINT_KINDS) & (space.lower_bounds < 0)
    estimate = objective.compute_estimate(parameters)
    active = estimate.active | find_payload_and_strength(objective, estimate) | is_joint_kind
    estimate = minimize_cost(objective, estimate, active, MAX_LOAD_ITERATIONS, LOAD_TOLERANCE)
    restricted = objective.compute_estimate(estimate.parameters * ~is_joint_kind, estimate.start_offsets)
    cost, restricted_cost = objective.compute_costs([estimate, restricted])
    estimate = estimate if cost < MAX_LOADED_ROUND_COST * restricted_cost else restricted
    return choose_strength_or_gains(objective, estimate)


def choose_strength_or_gains(objective: ShootingObjective, estimate: ShootingEstimate) -> ShootingEstimate:
    """Return `estimate` with a large change of the strength or of the PD gains, whichever fits better.

    The two differ only where a motor saturates, which a linearization at the wrong torque limit misses.
    """
    space = objective.space
    is_strength = space.is_shared & space.match_kinds("strength")
    is_gain = space.is_shared & space.match_kinds("kp", "kd") & (space.lower_bounds < 0)
    is_stiffness = is_gain & space.match_kinds("kp")
    change = np.prod(1 + estimate.parameters[is_strength | is_stiffness]) - 1
    can_choose = is_legged_on_servos(objective.world) and is_strength.any() and is_stiffness.any()
    if not can_choose or abs(change) < MIN_STRENGTH_CHANGE:
        return estimate
    has_gains = estimate.active[is_stiffness].any()
    parameters = np.where(is_strength | is_gain, 0, estimate.parameters)
    parameters[is_strength if has_gains else is_gain] = change
    other = objective.compute_estimate(parameters, estimate.start_offsets)
    other = minimize_cost(objective, other, other.active, 2)
    strength, gains = (other, estimate) if has_gains else (estimate, other)
    strength_cost, gains_cost = objective.compute_costs([strength, gains])
    return gains if gains_cost < MAX_GAINS_COST * strength_cost else strength


def _fit_leader(objective: ShootingObjective, parameters: np.ndarray) -> ShootingEstimate:
    estimate = objective.compute_estimate(parameters)
    free_starts = None if objective.has_nonsmooth_starts(estimate) else objective.is_start_unmeasured
    return minimize_cost(objective, estimate, estimate.active, 8, TOLERANCE, free_starts)


def fit_payload_and_strength(objective: ShootingObjective, estimate: ShootingEstimate) -> ShootingEstimate:
    """Return `estimate` with a moving base's payload and its motors' strength fitted together."""
    active = estimate.active | find_payload_and_strength(objective, estimate)
    estimate = objective.compute_estimate(estimate.parameters, estimate.start_offsets)
    estimate = minimize_cost(objective, estimate, active, MAX_LOAD_ITERATIONS, TOLERANCE)
    return choose_strength_or_gains(objective, estimate)


def find_payload_and_strength(objective: ShootingObjective, estimate: ShootingEstimate) -> np.ndarray:
    """Return a mask of the payload and the strength of a legged robot on servos, which look alike.

    If `estimate` has changed the stiffness of all servos, that takes the place of the strength.
    """
    space = objective.space
    is_stiffness = space.is_shared & space.match_kinds("kp") & estimate.active
    is_strength = is_stiffness if is_stiffness.any() else space.is_shared & space.match_kinds("strength")
    return is_legged_on_servos(objective.world) & (_find_payload(objective) | is_strength)


def _find_payload(objective: ShootingObjective) -> np.ndarray:
    """Return a (parameters,) mask of the mass of a moving base."""
    base = objective.world.base
    payload_names = [f"mass.{list_names(objective.world.model, 'body')[base.body_id]}"] if base else []
    return np.isin(objective.space.names, payload_names)


def fit_drives(objective: ShootingObjective) -> np.ndarray:
    """Return parameters with the shared gains, damping, friction and armature fitted, from the best gains.

    On real hardware these are all wrong at once, so no scan of a single one need lead to the answer.
    """
    space = objective.space
    is_gain = space.is_shared & space.match_kinds("kp", "kd") & (space.lower_bounds < 0)
    active = space.is_shared & space.match_kinds("kp", "kd", "damping", "joint_friction", "armature")
    subset = objective.select_windows(slice(WINDOW_COUNT))
    subset.stride = objective.stride
    is_damping = space.is_shared & space.match_kinds("damping") & (space.lower_bounds < 0)
    grid = itertools.product(GAIN_FACTORS, DAMPING_FACTORS)
    starts = np.unique([(gain - 1) * is_gain + (damping - 1) * is_damping for gain, damping in grid], axis=0)
    errors = np.abs(subset.compute_residuals(starts, stride=subset.stride)[..., subset.is_measured])
    best = starts[np.log(errors.mean(axis=(1, 2)) + 1e-12).sum(axis=1).argmin()]
    return minimize_cost(subset, subset.compute_estimate(best), active, 8, TOLERANCE).parameters


def _generate_candidates(
    objective: ShootingObjective, parameters: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield an index, and `parameters` with that one changed. A scan is about the current value."""
    space = objective.space
    has_contacts = objective.replayer.has_contacts
    is_scanned = space.is_shared | _find_payload(objective)
    for index, (name, kind) in enumerate(zip(space.names, space.kinds, strict=True)):
        if kind == "delay":
            values = DELAY_POINTS + space.lower_bounds[index]
        elif kind == "torque_limit":
            values = (1 + parameters[index]) * TORQUE_LIMIT_FACTORS - 1
        elif kind == "zero" and (has_contacts or not is_position_controlled(objective.world)):
            values = parameters[index] + ZERO_POINTS
        elif not is_scanned[index] or (kind in SMOOTH_KINDS and not has_contacts):
            continue  # without contacts, these have a smooth effect that a local fit finds
        else:
            points = FINE_SCAN_POINTS if kind in ("gravity", "friction") else SCAN_POINTS
            steps = points * space.prior_scales[index]
            values = parameters[index] + (
                (1 + parameters[index]) * np.expm1(steps) if space.is_multiplicative[index] else steps[1::2]
            )
        for value in values[(values >= space.lower_bounds[index]) & (values <= space.upper_bounds[index])]:
            candidate = parameters.copy()
            candidate[index] = value
            yield index, candidate
            if name.startswith("kp") and "kd" in space.kinds:  # a servo's gains are tuned together
                damping = space.is_shared & (space.kinds == "kd") & (space.lower_bounds < 0)
                ratio = (1 + value) / (1 + parameters[index])
                yield index, np.where(damping, (1 + parameters) * ratio - 1, candidate)
