"""The last stage of a sparse fit, for a robot whose start noise toggles contacts.

The cost is then discontinuous, and each fitted start lies in a narrow piece of it that any parameter step
leaves. A line search rejects even a correct step, so a minimizer stalls wherever the starts were fitted.
The Gauss-Newton step on exact derivatives is still accurate. This stage iterates it to its fixed point.
"""

from dataclasses import replace

import numpy as np

from surefoot.identification.gauss_newton import (
    Linearization,
    linearize_objective,
    minimize_cost,
    take_step,
)
from surefoot.identification.jacobian import compute_jacobian
from surefoot.identification.objective import ShootingEstimate, ShootingObjective
from surefoot.identification.parameter_space import ParameterSpace
from surefoot.identification.selection_criteria import MAX_SPARSE_SIZE, compute_penalties
from surefoot.identification.sparse_fit import (
    MIN_CHANGE,
    find_negligible_changes,
    prune_kinds,
    replace_torque_limits,
)
from surefoot.identification.subset_selection import select_subset

START_ITERATIONS = 3  # before any parameter step; unconverged starts of a resting robot bias it
MAX_SECANT_TIMESTEP = 0.0051  # seconds; with coarser secants the starts do not converge
MAX_ITERATIONS = 5
MAX_FINAL_STEP = 3.0  # standard errors; a step leaves less than a fifth of the error
MAX_COST_INCREASE = 0.2  # per residual; only a divergent step exceeds it
NONLINEARITY_SCALE = 3.0  # standard deviations of the start noise
SELECTION_FRACTION = 0.002  # of the remaining cost, that a change must remove


def refit_nonsmooth(
    objective: ShootingObjective, estimate: ShootingEstimate, stride: int
) -> tuple[ShootingEstimate, Linearization]:
    """Return `estimate` fitted to all windows of `objective`, and the linearization of the last step.

    `estimate` is on the first windows, which take the long steps alone. `stride` is that of the earlier fit.
    A change that the windows do not support returns to nominal.
    """
    stride = min(stride, max(int(MAX_SECANT_TIMESTEP / objective.windows.timestep), 1))
    first_count = len(estimate.residuals)
    first = objective.select_windows(slice(first_count))
    estimate = replace_torque_limits(first, _fit_starts(first, estimate, stride))
    estimate, linearization = _find_fixed_point(first, estimate, stride)
    if not estimate.active.any():
        return objective.extend_estimate(estimate), linearization
    if len(objective.windows) > first_count:
        added = objective.select_windows(slice(first_count, None))
        added_estimate = _fit_starts(added, added.compute_estimate(estimate.parameters), stride)
        start_offsets = np.vstack([estimate.start_offsets, added_estimate.start_offsets])
        estimate = objective.compute_estimate(estimate.parameters, start_offsets)
        estimate, linearization = _find_fixed_point(objective, estimate, stride)
    objective.allows_secants = False  # for any later linearization
    return prune_kinds(objective, estimate), linearization


def _fit_starts(objective: ShootingObjective, estimate: ShootingEstimate, stride: int) -> ShootingEstimate:
    """Return `estimate` with its starts fitted on secants, which cross the discontinuities."""
    objective.stride = stride
    return minimize_cost(objective, estimate, np.zeros_like(estimate.active), START_ITERATIONS)


def _find_fixed_point(
    objective: ShootingObjective, estimate: ShootingEstimate, stride: int
) -> tuple[ShootingEstimate, Linearization]:
    """Return the estimate after the first short Gauss-Newton step, and that step's linearization."""
    for _ in range(MAX_ITERATIONS):
        linearization = _linearize_exactly(objective, estimate, stride)
        is_negligible = find_negligible_changes(objective.space, estimate, MIN_CHANGE)
        penalties = compute_penalties(linearization, SELECTION_FRACTION, is_negligible)
        selected = select_subset(linearization.model, estimate.active, penalties, MAX_SPARSE_SIZE)
        bounded = _fix_rounded_delay(objective.space, linearization, selected)
        estimate, _ = take_step(objective, bounded, selected, max_increase=MAX_COST_INCREASE)
        step = estimate.parameters - linearization.estimate.parameters
        if not estimate.active.any() or step @ linearization.model.information @ step < MAX_FINAL_STEP**2:
            break
    return estimate, linearization


def _linearize_exactly(
    objective: ShootingObjective, estimate: ShootingEstimate, stride: int
) -> Linearization:
    """Return the Gauss-Newton model on exact derivatives, less the residuals that toggled contacts cause.

    Those lie along the differences between the starts' secants and their derivatives. The secants alone
    would overstate the information in the parameters about fourfold.
    """
    free_starts = objective.is_start_free
    objective.allows_secants = True
    objective.stride = stride
    secants = compute_jacobian(objective, estimate, np.zeros_like(estimate.active), free_starts)
    objective.allows_secants = False
    objective.stride = 1
    derivatives = compute_jacobian(objective, estimate, estimate.active, free_starts)
    start_noise = objective.get_start_noise(objective.estimate_noise(estimate.residuals))[free_starts]
    differences = (secants - derivatives[..., np.count_nonzero(estimate.active) :]) * start_noise
    return linearize_objective(
        objective,
        estimate,
        estimate.active,
        derivatives=derivatives,
        nuisance_effects=NONLINEARITY_SCALE * differences,
    )


def _fix_rounded_delay(
    space: ParameterSpace, linearization: Linearization, active: np.ndarray
) -> Linearization:
    """Return `linearization` with both bounds of the delay at its best whole number of physics steps."""
    model = linearization.model
    rounded = space.round_delay(model.find_minimum(active))
    is_delay = space.match_kinds("delay")
    model = replace(
        model,
        lower_bounds=np.where(is_delay, rounded, model.lower_bounds),
        upper_bounds=np.where(is_delay, rounded, model.upper_bounds),
    )
    return replace(linearization, model=model)
