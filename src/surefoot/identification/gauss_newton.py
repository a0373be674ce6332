"""Levenberg-Marquardt on the shooting objective, with the start offsets eliminated window by window."""

from dataclasses import dataclass, replace

import numpy as np

from surefoot.identification.jacobian import compute_jacobian
from surefoot.identification.objective import ShootingEstimate, ShootingObjective, compute_robust_weights
from surefoot.identification.parameter_space import MAX_STEP_FACTOR, ParameterSpace
from surefoot.identification.quadratic_model import QuadraticModel

DAMPINGS = (0.0, 0.003, 0.1, 2.0)  # fractions of the information's diagonal, tried in order
START_STEP_SIZES = np.array([1.0, 0.35, 0.0])  # each window takes the best of these
MAX_STEP_SCALES = 2.5  # prior scales, for an additive parameter
MAX_DISPERSION = 10.0  # beyond this, the scatter is that of a fit that is still far from its minimum
MAX_REUSE_DECREASE = 0.3  # per residual
OVER_RELAXATION = 1.9  # with contacts, errors in the Jacobian inflate the information, so steps fall short
MAX_RELAXED_INCREASE = 0.02  # per residual; the starts lag behind a step, and hide its gain at first
TOLERANCE = 0.01  # decrease in cost per residual below which the iteration stops


@dataclass(frozen=True)
class Linearization:
    """The objective near `estimate` in the `free` parameters, after the Schur complement on the starts."""

    estimate: ShootingEstimate
    free: np.ndarray  # (parameters,)
    noise: np.ndarray  # (channels,)
    model: QuadraticModel
    derivatives: np.ndarray  # as `compute_jacobian` gives them
    jacobian: np.ndarray  # (windows, rows, free), weighted
    residuals: np.ndarray  # (windows, rows), weighted
    start_steps: np.ndarray  # (windows, 2 nv) the best step of each start if the parameters stay
    start_jacobian: np.ndarray  # (windows, 2 nv, free) how that step decreases with a parameter step
    dispersion: float  # the factor by which the count of residuals overstates the evidence

    @property
    def residual_cost(self) -> float:
        """The cost that the residuals still have, in the units of `model`."""
        return float(np.square(self.residuals).sum()) / self.dispersion

    def predict_residual_cost(self, active: np.ndarray) -> float:
        """Return `residual_cost` once the `active` parameters are fitted, to first order in the residuals."""
        step = (self.model.find_minimum(active) - self.estimate.parameters)[self.free]
        return float(np.square(self.residuals + self.jacobian @ step).sum()) / self.dispersion

    def get_reusable_derivatives(
        self, objective: ShootingObjective, active: np.ndarray, decrease: float = 0.0
    ) -> np.ndarray | None:
        """Return `derivatives` for the `active` parameters, if they hold after a step with this `decrease`.

        Without contacts, a short step changes the weights of the residuals more than their derivatives.
        """
        if objective.replayer.has_contacts or not 0 <= decrease < MAX_REUSE_DECREASE:
            return None
        start_count = self.derivatives.shape[-1] - np.count_nonzero(self.free)
        return self.derivatives[..., np.append(active[self.free], np.ones(start_count, dtype=bool))]


def linearize_all(objective: ShootingObjective, estimate: ShootingEstimate) -> Linearization:
    """Return the Gauss-Newton model in every differentiable parameter, at the coarsest usable stride."""
    # Any wind also adds the air's drag, so wind has no derivative at 0.
    free = ~objective.space.match_kinds("wind", "wind_y") | estimate.active
    objective.update_stride(estimate)
    return linearize_objective(objective, estimate, free)


def linearize_objective(
    objective: ShootingObjective,
    estimate: ShootingEstimate,
    free: np.ndarray,
    free_starts: np.ndarray | None = None,
    derivatives: np.ndarray | None = None,
    nuisance_effects: np.ndarray | None = None,
) -> Linearization:
    """Return the Gauss-Newton model in the `free` parameters. It can reuse a nearby one's `derivatives`.

    `nuisance_effects` (windows, checkpoints, channels, variables) are the derivatives by further unknowns of
    each window. Those have a standard normal prior, and are eliminated together with the starts.
    """
    space = objective.space
    free_starts = objective.is_start_free if free_starts is None else free_starts
    noise = objective.estimate_noise(estimate.residuals)
    start_noise = objective.get_start_noise(noise)[free_starts]
    window_count = len(estimate.residuals)
    free_count = np.count_nonzero(free)

    weights = np.sqrt(compute_robust_weights(estimate.residuals / noise)) / noise
    if derivatives is None:
        derivatives = compute_jacobian(objective, estimate, free, free_starts)
    jacobian = derivatives * weights[..., None]
    jacobian = jacobian.reshape(window_count, weights[0].size, -1)
    # The rows are the residuals and then the starts' own measurements. The last column is their value.
    by_start = jacobian[..., free_count:] * start_noise
    offsets = estimate.start_offsets[:, free_starts] / start_noise
    if nuisance_effects is not None:
        by_nuisance = (nuisance_effects * weights[..., None]).reshape(window_count, weights[0].size, -1)
        by_start = np.dstack([by_start, by_nuisance])
        offsets = np.pad(offsets, ((0, 0), (0, by_nuisance.shape[-1])))
    offset_count = offsets.shape[1]
    identity = np.broadcast_to(np.eye(offset_count), (window_count, offset_count, offset_count))
    by_start = np.concatenate([by_start, identity], axis=1)
    values = np.hstack([(estimate.residuals * weights).reshape(window_count, -1), offsets])
    system = np.dstack([np.pad(jacobian[..., :free_count], ((0, 0), (0, offset_count), (0, 0))), values])
    coefficients = np.linalg.solve(by_start.mT @ by_start, by_start.mT @ system)
    system -= by_start @ coefficients
    start_coefficients = np.zeros((window_count, len(free_starts), free_count + 1))
    start_coefficients[:, free_starts] = coefficients[:, : len(start_noise)] * start_noise[:, None]

    flat = system.reshape(-1, free_count + 1)
    products = flat.T @ flat
    information = np.zeros((len(space), len(space)))
    information[np.ix_(free, free)] = products[:-1, :-1]
    linear_term = information @ estimate.parameters
    linear_term[free] -= products[:-1, -1]

    prior_precisions = space.compute_prior_precisions(estimate.parameters)
    model = QuadraticModel(information, linear_term, prior_precisions, space.lower_bounds, space.upper_bounds)
    dispersion = _estimate_dispersion(model, system, free, estimate.parameters)
    return Linearization(
        estimate=estimate,
        free=free,
        noise=noise,
        model=model.scale_information(1 / dispersion),
        derivatives=derivatives,
        jacobian=system[..., :-1],
        residuals=system[..., -1],
        start_steps=-start_coefficients[..., -1],
        start_jacobian=start_coefficients[..., :-1],
        dispersion=dispersion,
    )


def _estimate_dispersion(
    model: QuadraticModel, system: np.ndarray, free: np.ndarray, parameters: np.ndarray
) -> float:
    """Return how much more the windows' gradients scatter than independent residuals would make them.

    Where the model is imperfect, the residuals within a window are correlated.
    """
    step = (model.find_minimum(free) - parameters)[free]
    gradients = np.einsum("wrp,wr->wp", system[..., :-1], system @ np.append(step, 1))
    information = np.diag(model.information)[free]
    is_informed = information > model.prior_precisions[free]
    ratios = np.square(gradients).sum(axis=0)[is_informed] / information[is_informed]
    return float(np.clip(np.median(ratios), 1.0, MAX_DISPERSION)) if is_informed.any() else 1.0


def take_step(
    objective: ShootingObjective,
    linearization: Linearization,
    active: np.ndarray,
    is_relaxed: bool = False,
    max_increase: float = 0.0,
) -> tuple[ShootingEstimate, float]:
    """Return the estimate after the least damped step that lowers the cost, and the decrease per residual.

    A free parameter outside `active` returns to nominal, even if that raises the cost for now.
    With `is_relaxed`, the undamped step is over-relaxed. A step may raise the cost by `max_increase`
    per residual.
    """
    estimate = linearization.estimate
    current = estimate.parameters
    noise = linearization.noise
    is_dropping = (estimate.active & linearization.free & ~active).any()
    model = linearization.model if is_dropping else _bound_step(objective.space, linearization.model, current)

    def compute_cost(window_costs: np.ndarray, parameters: np.ndarray) -> float:
        return float(window_costs.sum() + linearization.dispersion * model.prior_precisions @ parameters**2)

    cost = compute_cost(
        objective.compute_window_costs(estimate.residuals, estimate.start_offsets, noise), current
    )
    for damping in DAMPINGS:
        diagonal = damping * np.diag(model.information)
        damped = replace(
            model,
            information=model.information + np.diag(diagonal),
            linear_term=model.linear_term + diagonal * current,
        )
        parameters = np.where(linearization.free, damped.find_minimum(active), current)
        if is_relaxed and not (damping or is_dropping):
            relaxed = current + OVER_RELAXATION * (parameters - current)
            parameters[active] = np.clip(relaxed, model.lower_bounds, model.upper_bounds)[active]
        compensation = -linearization.start_jacobian @ (parameters - current)[linearization.free]
        start_steps = linearization.start_steps + compensation
        parameters = objective.space.correct_step(current, parameters)
        offsets = (estimate.start_offsets + start_steps / (1 + damping))[None]
        if objective.replayer.has_contacts and start_steps.any():
            # Contacts make a window's cost nonconvex. On a log without noise, the measured start is exact.
            offsets = estimate.start_offsets + START_STEP_SIZES[:, None, None] * start_steps
            if max_increase:  # a converged start need only follow the parameters
                offsets[-1] += compensation
            if objective.is_measured.all():
                offsets = np.concatenate([offsets, np.zeros_like(offsets[:1])])
        residuals = objective.compute_residuals(np.tile(parameters, (len(offsets), 1)), offsets)
        window_costs = objective.compute_window_costs(residuals, offsets, noise)
        decrease = cost - compute_cost(window_costs.min(axis=0), parameters)
        decrease /= estimate.residuals[..., objective.is_measured].size
        if decrease > -max_increase or is_dropping:
            best = (window_costs.argmin(axis=0), np.arange(len(estimate.residuals)))
            return ShootingEstimate(parameters, offsets[best], residuals[best]), decrease
    return estimate, 0.0


def _bound_step(space: ParameterSpace, model: QuadraticModel, current: np.ndarray) -> QuadraticModel:
    """Return `model` with its bounds narrowed to a trust region around `current`."""
    radius = MAX_STEP_SCALES * space.prior_scales
    lower = np.where(space.is_multiplicative, (1 + current) / MAX_STEP_FACTOR - 1, current - radius)
    upper = current + np.where(
        space.is_multiplicative, (MAX_STEP_FACTOR - 1) * space.compute_factors(current), radius
    )
    return replace(
        model,
        lower_bounds=np.maximum(model.lower_bounds, lower),
        upper_bounds=np.minimum(model.upper_bounds, upper),
    )


def take_relaxed_steps(
    objective: ShootingObjective, linearization: Linearization, active: np.ndarray
) -> tuple[ShootingEstimate, float]:
    """Return the estimate after two over-relaxed steps on one Jacobian, and their decrease in cost."""
    estimate, first_decrease = take_step(
        objective, linearization, active, is_relaxed=True, max_increase=MAX_RELAXED_INCREASE
    )
    linearization = linearize_objective(
        objective, estimate, linearization.free, derivatives=linearization.derivatives
    )
    estimate, second_decrease = take_step(
        objective, linearization, active, is_relaxed=True, max_increase=MAX_RELAXED_INCREASE
    )
    return estimate, first_decrease + second_decrease


def minimize_cost(
    objective: ShootingObjective,
    estimate: ShootingEstimate,
    active: np.ndarray,
    max_iterations: int,
    tolerance: float = TOLERANCE,
    free_starts: np.ndarray | None = None,
    derivatives: np.ndarray | None = None,
) -> ShootingEstimate:
    """Return the estimate with the `active` parameters and the starts fitted. The others do not change."""
    if not active.any() and free_starts is not None and not free_starts.any():
        return estimate
    for _ in range(max_iterations):
        linearization = linearize_objective(objective, estimate, active, free_starts, derivatives)
        estimate, decrease = take_step(objective, linearization, active)
        if decrease < tolerance or objective.is_exact(linearization.estimate):
            break
        derivatives = linearization.get_reusable_derivatives(objective, active, decrease)
    return estimate
