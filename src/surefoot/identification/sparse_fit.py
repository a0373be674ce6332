"""A fit with a few changes, in which every other parameter stays exactly nominal."""

from collections.abc import Sequence

import numpy as np

from surefoot.identification.gauss_newton import (
    Linearization,
    linearize_all,
    linearize_objective,
    minimize_cost,
    take_relaxed_steps,
    take_step,
)
from surefoot.identification.objective import ShootingEstimate, ShootingObjective, compute_robust_costs
from surefoot.identification.parameter_space import ENVIRONMENT_KINDS, ParameterSpace
from surefoot.identification.selection_criteria import (
    MAX_SPARSE_SIZE,
    MIN_PENALTY,
    compute_penalties,
    find_redundant_environment_parameters,
    is_sufficient,
)
from surefoot.identification.shooting_windows import is_legged_on_servos
from surefoot.identification.subset_selection import rank_pairs, select_subset

MAX_MASS_FACTOR = 1.3  # on every link; weak motors are then the likelier cause
FORCE_KINDS = ("strength", "damping", "joint_friction", "armature")
MAX_ROUND_COUNT = 5
PAIR_COUNT = 12  # screened from each linearization
FINAL_PAIR_COUNT = 3
SEARCH_FRACTION = 0.015  # of the remaining cost, that a change must remove
REFIT_FRACTION = 0.008  # the same, once the fit has all the windows
MIN_CHANGE = 0.01  # of a value; the simulator's timestep alone can cause less
MIN_LEGGED_CHANGE = 0.03  # noise in the start states of a legged robot can cause less
PENALTY_FACTORS = (1.0, 10.0, 100.0)
MAX_REMAINING_FRACTION = 0.6  # of a model error, that a few changes may leave and still be worth fitting
MIN_REUSE_COST = 0.9  # of the cost at which the derivatives were computed
TOLERANCE = 0.03
MAX_REFIT_ITERATIONS = 6
MAX_RELAXED_ITERATIONS = 3
MAX_REFIT_STRIDE = 2  # for long windows with contacts; elsewhere, coarse derivatives bias the estimate


def fit_sparse(objective: ShootingObjective, linearization: Linearization) -> Linearization:
    """Return the best few changes. They include the environment's only if the robot's cannot replace them."""
    linearization = _search_subsets(objective, linearization, np.zeros(len(objective.space), dtype=bool))
    unsupported = find_redundant_environment_parameters(objective.space, linearization)
    active = linearization.estimate.active
    if not (unsupported & active).any():
        return linearization
    excluded = objective.space.match_kinds(*ENVIRONMENT_KINDS) & (unsupported | ~active)
    return _search_subsets(objective, linearization, excluded)


def fit_pair(objective: ShootingObjective, linearizations: Sequence[Linearization]) -> Linearization:
    """Return the best fit of two robot parameters, out of the pairs that `linearizations` rank first.

    Several sets of inertial parameters give exactly the same dynamics. They lie on a curved manifold, along
    which stepwise selection cannot move from a larger set to a smaller one.
    """
    is_robot = ~objective.space.match_kinds(*ENVIRONMENT_KINDS)
    candidates = [
        minimize_cost(objective, take_step(objective, linearization, pair)[0], pair, 1)
        for linearization in linearizations
        for pair in rank_pairs(linearization.model, linearization.free & is_robot, PAIR_COUNT)
    ]
    leaders = [
        candidates[index] for index in objective.compute_costs(candidates).argsort()[:FINAL_PAIR_COUNT]
    ]
    fits = [minimize_cost(objective, leader, leader.active, 6, TOLERANCE) for leader in leaders]
    return linearize_all(objective, fits[int(objective.compute_costs(fits).argmin())])


def _search_subsets(
    objective: ShootingObjective, linearization: Linearization, excluded: np.ndarray
) -> Linearization:
    """Alternate between selecting a few parameters and fitting them, until that no longer lowers the cost."""
    for _ in range(MAX_ROUND_COUNT):
        current = linearization.estimate
        penalties = compute_penalties(linearization, SEARCH_FRACTION, excluded)
        # Of two changes that fit equally well, the one with the narrower prior is the more probable.
        penalties += 2 * np.log(objective.space.prior_scales) * objective.space.is_multiplicative
        subsets = _propose_subsets(linearization, penalties)
        is_allowed = current.active.sum() <= MAX_SPARSE_SIZE and not (excluded & current.active).any()
        if not (excluded & current.active).any() and _is_subset_insufficient(
            objective, linearization, subsets[0]
        ):
            break
        candidates = [current] if is_allowed else []
        for subset in subsets:
            gain = linearization.residual_cost - linearization.predict_residual_cost(subset)
            if (subset != current.active).any() or (gain > MIN_PENALTY and not objective.is_exact(current)):
                estimate, _ = take_step(objective, linearization, subset)
                candidates.append(minimize_cost(objective, estimate, subset, 4, TOLERANCE))
        parameters = np.array([candidate.parameters for candidate in candidates])
        parameter_costs = objective.space.compute_prior_costs(parameters) + np.where(parameters, penalties, 0)
        costs = objective.compute_costs(candidates) / linearization.dispersion + parameter_costs.sum(axis=1)
        best = candidates[int(costs.argmin())]
        if best is current:
            break
        if (best.active <= current.active).all() and is_allowed and costs.min() > MIN_REUSE_COST * costs[0]:
            # Only idle changes were dropped, so the derivatives still hold.
            linearization = linearize_objective(
                objective, best, linearization.free, derivatives=linearization.derivatives
            )
        else:
            linearization = linearize_all(objective, best)
    return linearization


def _propose_subsets(linearization: Linearization, penalties: np.ndarray) -> list[np.ndarray]:
    """Return the best subset, then much smaller ones, as the model is inexact over a long step."""
    subsets: list[np.ndarray] = []
    for factor in PENALTY_FACTORS:
        subset = select_subset(
            linearization.model, linearization.estimate.active, factor * penalties, MAX_SPARSE_SIZE
        )
        if not subsets or 0 < subset.sum() < subsets[-1].sum() - 1:
            subsets.append(subset)
    return subsets


def _is_subset_insufficient(
    objective: ShootingObjective, linearization: Linearization, subset: np.ndarray
) -> bool:
    """Return whether fitting `subset`, the best few changes, would clearly not explain the log."""
    if subset.sum() >= MAX_SPARSE_SIZE and not is_sufficient(objective, linearization, subset):
        return True
    if objective.world.base is not None or not objective.has_model_error(linearization.estimate):
        return False
    return linearization.predict_residual_cost(subset) > MAX_REMAINING_FRACTION * linearization.residual_cost


def refit_sparse(
    objective: ShootingObjective, estimate: ShootingEstimate, stride: int, competitors: np.ndarray
) -> ShootingEstimate:
    """Return `estimate`, whose changes were selected on fewer windows, fitted to all of `objective`'s.

    A change that they do not support returns to nominal. The parameters in `competitors` may replace one.
    `stride` is that of the earlier fit.
    """
    if objective.is_noise_free(estimate):
        estimate = objective.compute_estimate(estimate.parameters)
        estimate = minimize_cost(
            objective, estimate, estimate.active, 3, free_starts=objective.is_start_unmeasured
        )
        return prune_kinds(objective, estimate)
    is_legged = is_legged_on_servos(objective.world)
    # A payload and weak motors together lie in a narrow valley of the cost, where plain steps fall short.
    is_valley = is_legged and estimate.active[competitors].all()
    objective.stride = min(stride, MAX_REFIT_STRIDE) if is_legged and not is_valley else 1
    if is_legged:
        estimate = _remove_force_scale(objective, estimate)
    estimate = minimize_cost(objective, estimate, estimate.active, 1)
    step_function = take_relaxed_steps if is_valley else take_step
    estimate = replace_torque_limits(objective, estimate)
    min_change = MIN_LEGGED_CHANGE if is_legged else MIN_CHANGE
    is_negligible = np.zeros_like(estimate.active)
    for _ in range(MAX_RELAXED_ITERATIONS if is_valley else MAX_REFIT_ITERATIONS):
        if not estimate.active.any():
            break
        linearization = linearize_objective(objective, estimate, estimate.active | competitors)
        is_negligible |= find_negligible_changes(objective.space, estimate, min_change)
        penalties = compute_penalties(linearization, REFIT_FRACTION, is_negligible)
        # A payload is the most common change.
        penalties[competitors & objective.space.match_kinds("mass")] /= 2
        selected = select_subset(linearization.model, estimate.active, penalties, MAX_SPARSE_SIZE)
        estimate, decrease = step_function(objective, linearization, selected)
        if (selected != linearization.estimate.active).any():
            estimate = minimize_cost(objective, estimate, selected, 3)
        step = estimate.parameters - linearization.estimate.parameters
        if step @ linearization.model.information @ step < 1 and decrease < TOLERANCE:
            break
    return prune_kinds(objective, estimate)


def find_negligible_changes(
    space: ParameterSpace, estimate: ShootingEstimate, min_change: float
) -> np.ndarray:
    """Return a (parameters,) mask of the changes by less than the fraction `min_change` of a value."""
    return space.is_multiplicative & estimate.active & (np.abs(estimate.parameters) < min_change)


def _remove_force_scale(objective: ShootingObjective, estimate: ShootingEstimate) -> ShootingEstimate:
    """Return the equivalent estimate with the nominal total mass, if that changed with the strength or far.

    Scaling every mass and every force by one factor does not change the motion, so a fit can drift that way.
    """
    space = objective.space
    is_mass, is_strength = (space.is_shared & space.match_kinds(kind) for kind in ("mass", "strength"))
    has_sensors = objective.is_measured[2 * objective.world.model.nv :].any()  # torques fix the scale
    factor = 1 + estimate.parameters[is_mass].sum()
    is_implausible = factor > MAX_MASS_FACTOR and estimate.active.sum() > 2
    if (
        has_sensors
        or not is_strength.any()
        or factor == 1
        or not (is_implausible or estimate.active[is_strength].any())
    ):
        return estimate
    is_scaled = space.is_shared & space.match_kinds(*FORCE_KINDS) & (space.lower_bounds < 0)
    parameters = np.where(is_scaled, (1 + estimate.parameters) / factor - 1, estimate.parameters)
    return objective.compute_estimate(np.where(is_mass, 0.0, parameters), estimate.start_offsets)


def replace_torque_limits(objective: ShootingObjective, estimate: ShootingEstimate) -> ShootingEstimate:
    """Return `estimate` with each lowered torque limit replaced by a lower strength, if that fits better.

    The two look alike on a motor that mostly saturates, and are too far apart for a linearized comparison.
    """
    space = objective.space
    for index in np.flatnonzero(space.match_kinds("torque_limit") & (estimate.parameters < 0)):
        name = space.names[index].replace("torque_limit", "strength", 1)
        if name not in space.names or estimate.active[space.names.index(name)]:
            continue
        parameters = estimate.parameters.copy()
        parameters[space.names.index(name)] = parameters[index]
        parameters[index] = 0
        swapped = objective.compute_estimate(parameters, estimate.start_offsets)
        candidates = [minimize_cost(objective, start, start.active, 2) for start in (estimate, swapped)]
        estimate = candidates[int(objective.compute_costs(candidates).argmin())]
    return estimate


def prune_kinds(objective: ShootingObjective, estimate: ShootingEstimate) -> ShootingEstimate:
    """Reset each kind of parameter whose removal barely raises the replayed, not linearized, cost."""
    noise = objective.estimate_noise(estimate.residuals)
    penalty = max(MIN_PENALTY, SEARCH_FRACTION * compute_robust_costs(estimate.residuals / noise).sum())
    for kind in np.unique(objective.space.kinds[estimate.active]):
        parameters = np.where(objective.space.match_kinds(kind), 0.0, estimate.parameters)
        pruned = objective.compute_estimate(parameters, estimate.start_offsets)
        increase = compute_robust_costs(pruned.residuals / noise) - compute_robust_costs(
            estimate.residuals / noise
        )
        if increase.sum() < penalty:
            estimate = pruned
    return estimate
