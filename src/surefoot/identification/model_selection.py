"""The choice between a sparse and a dense fit, with or without extensions to the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from surefoot.identification.dense_fit import fit_dense
from surefoot.identification.gauss_newton import (
    Linearization,
    linearize_all,
    linearize_objective,
    minimize_cost,
)
from surefoot.identification.global_search import (
    find_payload_and_strength,
    fit_drives,
    fit_payload_and_strength,
)
from surefoot.identification.model_extensions import ModelExtensions, extend_objective, find_extensions
from surefoot.identification.nonsmooth_fit import refit_nonsmooth
from surefoot.identification.objective import ShootingEstimate, ShootingObjective, is_significant
from surefoot.identification.selection_criteria import MAX_SPARSE_SIZE, MIN_PENALTY, is_sufficient
from surefoot.identification.shooting_windows import MAX_SHORT_WINDOW_COUNT, is_legged_on_servos
from surefoot.identification.sparse_fit import TOLERANCE, fit_pair, fit_sparse, refit_sparse

MAX_CONVERGED_COST = 0.9  # of the cost with the model's own solver
MIN_ENSEMBLE_NOISE = 0.2  # of the motion
MIN_RETRY_SIZE = 3
RETRY_CONFIDENCE = 0.99
MAX_DENSE_COST = 0.97  # of the sparse fit's, for the dense fit to be chosen


@dataclass(frozen=True)
class ModelFit:
    objective: ShootingObjective  # the windows and the model of `estimate`
    estimate: ShootingEstimate
    full_linearization: Linearization  # near `estimate`, in all the parameters
    extensions: ModelExtensions
    last_linearization: Linearization | None = None  # that of the last step, if it was exact

    def linearize_active(self) -> Linearization:
        """Return the linearization at `estimate`, in its active parameters."""
        last = self.last_linearization
        if last is not None and np.array_equal(last.free, self.estimate.active):
            return replace(last, estimate=self.estimate)
        if self.objective.is_exact(self.estimate):  # then so are the measured starts
            free_starts = self.objective.is_start_unmeasured
            return linearize_objective(self.objective, self.estimate, self.estimate.active, free_starts)
        derivatives = None
        if (
            len(self.objective.windows) == len(self.full_linearization.residuals)
            and self.estimate.active.sum() > MAX_SPARSE_SIZE
        ):
            derivatives = self.full_linearization.get_reusable_derivatives(
                self.objective, self.estimate.active
            )
        return linearize_objective(
            self.objective, self.estimate, self.estimate.active, derivatives=derivatives
        )


def fit_model(
    objective: ShootingObjective, search: ShootingObjective, estimate: ShootingEstimate, may_extend: bool
) -> ModelFit:
    """Select the changes on `search`, the first windows of `objective`, starting from `estimate`."""
    extensions = ModelExtensions()
    if search.is_noise_free(estimate):  # then a short replay shows all that is left to find
        search = search.select_windows(checkpoint_count=1)
    elif is_legged_on_servos(search.world):
        search.update_stride(estimate)
        extensions, estimate = _choose_solver(search, estimate, may_extend)
        objective = extend_objective(objective, extensions)
        search = search.with_replayer(objective.replayer)
    elif search.replayer.has_contacts:
        estimate = search.compute_estimate(estimate.parameters, estimate.start_offsets)
        search.update_stride(estimate)
        estimate = minimize_cost(search, estimate, estimate.active, 3, TOLERANCE)
    linearization = _select_changes(
        search, search.compute_estimate(estimate.parameters, estimate.start_offsets)
    )
    if estimate.active.any() and not search.replayer.has_contacts:
        linearization = _retry_from_nominal(search, linearization)
    estimate = linearization.estimate
    if may_extend and search.world.base is None and not search.is_noise_free(estimate):
        extensions, parameters = find_extensions(objective, estimate)
        objective = extend_objective(objective, extensions)
        search = search.with_replayer(objective.replayer)
        if extensions.table_height is not None:
            linearization = _select_dense(search, linearize_all(search, search.compute_estimate(parameters)))
        estimate = search.compute_estimate(
            linearization.estimate.parameters, linearization.estimate.start_offsets
        )
    if not 0 < estimate.active.sum() <= MAX_SPARSE_SIZE:  # refitting many parameters would take long
        return ModelFit(search, _round_delay(search, estimate), linearization, extensions)
    subset = objective.select_windows(slice(MAX_SHORT_WINDOW_COUNT))
    estimate = subset.extend_estimate(estimate)
    if subset.has_nonsmooth_starts(estimate):
        estimate, last = refit_nonsmooth(objective, estimate, search.stride)
        return ModelFit(objective, _round_delay(objective, estimate), linearization, extensions, last)
    estimate = refit_sparse(subset, estimate, search.stride, find_payload_and_strength(search, estimate))
    return ModelFit(subset, _round_delay(subset, estimate), linearization, extensions)


def needs_ensemble_fit(original: ShootingObjective, fit: ModelFit, is_trusted: bool) -> bool:
    """Return whether `fit` leaves large residuals, which the truncated solver of `original` may have caused.

    Least squares may prefer a converged solver only because it scatters less, so that must pass validation.
    """
    return (
        is_legged_on_servos(original.world)
        and original.replayer.is_solver_truncated
        and not (fit.extensions.has_converged_solver and is_trusted)
        and fit.objective.compute_relative_noise(fit.estimate) > MIN_ENSEMBLE_NOISE
    )


def _choose_solver(
    objective: ShootingObjective, estimate: ShootingEstimate, may_extend: bool
) -> tuple[ModelExtensions, ShootingEstimate]:
    """Fit a legged robot's load, with a converged solver if that follows the log clearly better.

    A solver that stops early acts like an extra load, so each solver is compared with its own best load.
    """
    truncated = fit_payload_and_strength(objective, estimate)
    if not (may_extend and objective.replayer.is_solver_truncated):
        return ModelExtensions(), truncated
    extensions = ModelExtensions(has_converged_solver=True)
    converged = fit_payload_and_strength(extend_objective(objective, extensions), truncated)
    truncated_cost, converged_cost = objective.compute_costs([truncated, converged])
    return (
        (extensions, converged)
        if converged_cost < MAX_CONVERGED_COST * truncated_cost
        else (ModelExtensions(), truncated)
    )


def _select_changes(objective: ShootingObjective, estimate: ShootingEstimate) -> Linearization:
    """Return a sparse fit if that explains the log, and otherwise a dense one."""
    sparse = fit_sparse(objective, linearize_all(objective, estimate))
    if objective.world.base is not None or not objective.has_model_error(sparse.estimate):
        is_explained = is_sufficient(objective, sparse, sparse.estimate.active)
        return sparse if is_explained else _select_dense(objective, sparse)
    dense = _select_dense(
        objective, linearize_all(objective, objective.compute_estimate(fit_drives(objective)))
    )
    sparse_cost, dense_cost = objective.compute_costs([sparse.estimate, dense.estimate])
    return dense if dense_cost < MAX_DENSE_COST * sparse_cost else sparse


def _retry_from_nominal(objective: ShootingObjective, sparse: Linearization) -> Linearization:
    """Return `sparse`, or a better fit that skips the global search, whose first choice may mislead."""
    active = sparse.estimate.active
    has_limit = (active & objective.space.match_kinds("torque_limit")).any()
    if active.sum() > MAX_SPARSE_SIZE or (active.sum() < MIN_RETRY_SIZE and not has_limit):
        return sparse
    nominal = linearize_all(objective, objective.compute_estimate(np.zeros(len(active))))
    fits = [sparse, fit_sparse(objective, nominal)]
    if min(fit.estimate.active.sum() for fit in fits) >= MIN_RETRY_SIZE:
        fits.append(fit_pair(objective, [sparse, nominal]))
    return fits[_find_simplest_adequate(objective, [fit.estimate for fit in fits])]


def _find_simplest_adequate(objective: ShootingObjective, estimates: Sequence[ShootingEstimate]) -> int:
    """Return the index of the estimate with the fewest changes that is not significantly worse than the best.

    The test is over windows, since a few whose starts stopped in a local minimum can dominate the sum.
    """
    start_offsets = estimates[int(objective.compute_costs(estimates).argmin())].start_offsets
    estimates = [objective.compute_estimate(estimate.parameters, start_offsets) for estimate in estimates]
    estimates = [minimize_cost(objective, estimate, estimate.active, 2) for estimate in estimates]
    noise = np.min([objective.estimate_noise(estimate.residuals) for estimate in estimates], axis=0)
    sizes = np.array([estimate.active.sum() for estimate in estimates])
    costs = np.array(
        [objective.compute_window_costs(fit.residuals, fit.start_offsets, noise) for fit in estimates]
    )
    costs += MIN_PENALTY * sizes[:, None] / costs.shape[1]
    totals = costs.sum(axis=1)
    return next(
        int(index)
        for index in np.lexsort([totals, sizes])
        if not is_significant(costs[index] - costs[totals.argmin()], RETRY_CONFIDENCE)
    )


def _select_dense(objective: ShootingObjective, linearization: Linearization) -> Linearization:
    """Return a dense fit, unless it leaves only noise and shows that a few changes suffice after all."""
    dense = fit_dense(objective, linearization)
    if objective.has_model_error(dense.estimate):
        return dense
    sparse = fit_sparse(objective, dense)
    active = sparse.estimate.active
    return sparse if active.sum() <= MAX_SPARSE_SIZE and is_sufficient(objective, sparse, active) else dense


def _round_delay(objective: ShootingObjective, estimate: ShootingEstimate) -> ShootingEstimate:
    """Return the estimate with a delay of whole physics steps, and the other changes fitted to it."""
    parameters = objective.space.round_delay(estimate.parameters)
    if np.array_equal(parameters, estimate.parameters):
        return estimate
    estimate = objective.compute_estimate(parameters, estimate.start_offsets)
    return minimize_cost(objective, estimate, estimate.active & ~objective.space.match_kinds("delay"), 2)
