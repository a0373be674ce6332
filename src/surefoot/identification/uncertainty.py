"""A fit in the user's terms: intervals, confounded changes, and what the log cannot determine."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from surefoot.common.errors import format_names
from surefoot.common.storage import Record
from surefoot.identification.gauss_newton import Linearization
from surefoot.identification.objective import (
    DEGREES_OF_FREEDOM,
    ShootingObjective,
    compute_robust_costs,
    compute_robust_weights,
)
from surefoot.identification.parameter_space import MAX_STEP_FACTOR, ParameterSpace
from surefoot.identification.quadratic_model import QuadraticModel

UNDETERMINED_FRACTION = 0.45  # of the prior's scale; a parameter that is still this uncertain is undetermined
MAX_ALTERNATIVE_COST = 12.0  # an explanation that costs at most this much more is not ruled out
MAX_SHARED_ALTERNATIVE_SIZE = 4  # weak motors look like more mass, damping, friction and armature
MAX_ELEMENT_ALTERNATIVE_SIZE = 2
MIN_CONFOUNDED_CORRELATION = 0.7  # half of the variance is then shared
MAX_PRECISE_FRACTION = 0.1  # of a change, for the half-width of its interval
TYPICAL_RELATIVE_NOISE = 0.01  # in a log without noise, even rounding would separate two parameters
CONTACT_INFLATION = 1.25  # contacts add local minima that no derivative shows; set on planted changes
SAMPLE_COUNT = 1024


@dataclass(frozen=True)
class ParameterChange:
    """One fitted value. Its 95% interval takes every value that is not listed as nominal."""

    name: str
    unit: str
    nominal: float
    value: float
    low: float
    high: float
    confounded: bool  # `alternatives` can replace it, or trade off against it
    alternatives: tuple[str, ...] = ()

    def to_json(self) -> Record:
        """Return the change as a JSON record. An infinite nominal value, as of a torque limit, is null."""
        return {
            "name": self.name,
            "unit": self.unit,
            "nominal": self.nominal if np.isfinite(self.nominal) else None,
            "value": self.value,
            "low": self.low,
            "high": self.high,
            "confounded": self.confounded,
            "alternatives": self.alternatives,
        }

    def __str__(self) -> str:
        interval = f"[{self.low:.4g}, {self.high:.4g}]"
        text = f"{self.name} {self.nominal:.4g} -> {self.value:.4g} {interval} {self.unit}"
        return text.rstrip() + (
            f"  (not separable from {format_names(self.alternatives)})" if self.confounded else ""
        )


def describe_changes(
    objective: ShootingObjective, local: Linearization, model: QuadraticModel
) -> tuple[ParameterChange, ...]:
    """Return the changes. `local` is exact, in the active parameters; `model` is in all the parameters."""
    space = objective.space
    parameters = local.estimate.parameters
    active = local.estimate.active
    nominal = space.compute_reported_values(np.zeros(len(space)))
    values = space.compute_reported_values(parameters)
    half_widths = _compute_half_widths(space, local) * (
        CONTACT_INFLATION if objective.replayer.has_contacts else 1
    )
    noise_ratio = objective.compute_relative_noise(local.estimate) / TYPICAL_RELATIVE_NOISE
    model = model.scale_information(min(1.0, noise_ratio**2))
    changes = []
    for index in np.flatnonzero(active).tolist():
        definition = space.definitions[space.kinds[index]]
        elements = space.match_kinds(space.kinds[index]) & ~space.is_shared
        if space.is_shared[index] and elements.any() and active[elements].all():
            continue  # each element is listed, with this factor included
        if space.kinds[index] == "zero" and abs(values[index]) < half_widths[index]:
            continue  # it is not part of the twin, and the log does not show that the encoder needs it
        low = values[index] - half_widths[index]
        if space.kinds[index] == "delay":  # MuJoCo rounds a delay up to whole physics steps
            low = min(low, values[index] - objective.windows.timestep)
        is_imprecise = half_widths[index] > MAX_PRECISE_FRACTION * abs(values[index] - nominal[index])
        alternatives = tuple(
            space.names[other] for other in _find_alternatives(space, model, active, index, is_imprecise)
        )
        change = ParameterChange(
            name=space.names[index],
            unit=definition.unit,
            nominal=float(nominal[index]),
            value=float(values[index]),
            low=float(max(low, definition.low)),
            high=float(min(values[index] + half_widths[index], definition.high)),
            confounded=bool(alternatives),
            alternatives=alternatives,
        )
        changes.append(change)
    return tuple(changes)


def describe_sampled_changes(
    space: ParameterSpace, parameters: np.ndarray, samples: np.ndarray
) -> tuple[ParameterChange, ...]:
    """Return the changes, with percentile intervals from `samples` (samples, parameters)."""
    nominal, values = space.compute_reported_values(np.stack([0 * parameters, parameters])).tolist()
    low, high = np.quantile(space.compute_reported_values(samples), [0.025, 0.975], axis=0).tolist()
    return tuple(
        ParameterChange(
            name=space.names[index],
            unit=space.definitions[space.kinds[index]].unit,
            nominal=nominal[index],
            value=values[index],
            low=low[index],
            high=high[index],
            confounded=False,
        )
        for index in np.flatnonzero(parameters)
    )


def _compute_half_widths(space: ParameterSpace, local: Linearization) -> np.ndarray:
    """Return the half-width of the 95% interval of each active parameter's reported value.

    The variance is the larger of two estimates: the Fisher information's, which takes the residuals as
    independent, and the sandwich estimator's, which takes only the windows as independent.
    """
    active = local.free
    parameters = local.estimate.parameters
    window_count = len(local.residuals)
    # Reweighted least squares overstates the curvature of the Student-t loss. Huber's factor corrects that.
    squares = np.square(local.estimate.residuals / local.noise)[..., np.isfinite(local.noise)]
    weights = compute_robust_weights(np.sqrt(squares))
    curvature = np.mean(weights * (DEGREES_OF_FREEDOM - squares) / (DEGREES_OF_FREEDOM + squares))
    curvature_ratio = curvature / weights.mean()
    score_ratio = np.mean(weights**2 * squares) / weights.mean()

    information = local.dispersion * local.model.information[np.ix_(active, active)]
    prior = np.diag(local.model.prior_precisions[active])
    inverse = np.linalg.inv(curvature_ratio * information + local.dispersion * prior)
    gradients = np.einsum("wrp,wr->wp", local.jacobian, local.residuals)
    gradients -= gradients.mean(axis=0)
    scatter = gradients.T @ gradients * window_count / max(window_count - len(prior), window_count / 2)

    steps = 1e-6 * space.prior_scales * np.where(space.upper_bounds > parameters, 1, -1)
    values = space.compute_reported_values(np.vstack([parameters, parameters + np.diag(steps)[active]]))[
        :, active
    ]
    sensitivities = ((values[1:] - values[0]) / steps[active, None]).T @ inverse
    variances = [
        np.einsum("ij,jk,ik->i", sensitivities, middle + local.dispersion**2 * prior, sensitivities)
        for middle in (score_ratio * information, scatter)
    ]
    half_widths = np.zeros(len(space))
    half_widths[active] = stdtrit(window_count - 1, 0.975) * np.sqrt(np.maximum(*variances))
    return half_widths


def _find_alternatives(
    space: ParameterSpace, model: QuadraticModel, active: np.ndarray, index: int, is_imprecise: bool
) -> list[int]:
    """Return the parameters that explain the log in place of parameter `index`; none if it is separable.

    An imprecise change is also confounded with the other changes that it trades off against.
    """
    is_same = np.arange(len(space)) == index

    def compute_removal_cost(others: np.ndarray) -> float:
        return model.compute_cost(others) - model.compute_cost(others | is_same)

    covariance = model.compute_covariance(active)
    deviations = np.sqrt(np.diag(covariance))
    is_correlated = np.abs(covariance[index]) > MIN_CONFOUNDED_CORRELATION * deviations * deviations[index]
    is_correlated &= space.kinds != space.kinds[index]
    is_removable = compute_removal_cost(active & ~is_same) <= MAX_ALTERNATIVE_COST
    if is_removable or (is_imprecise and is_correlated.any()):
        return np.flatnonzero(is_correlated).tolist()
    searches = [(~is_same, MAX_ELEMENT_ALTERNATIVE_SIZE)]
    if space.is_shared[index]:
        searches.append((space.is_shared & ~is_same, MAX_SHARED_ALTERNATIVE_SIZE))
    for candidates, max_size in searches:
        selected = active & ~is_same
        for _ in range(max_size):
            selected[
                np.where(candidates & ~selected, model.compute_cost_reductions(selected), -np.inf).argmax()
            ] = True
            # The alternative may be less probable under the prior, as long as it fits the data.
            prior_cost = space.compute_prior_costs(model.find_minimum(selected))[selected & ~active].sum()
            if compute_removal_cost(selected) <= MAX_ALTERNATIVE_COST + min(prior_cost, MAX_ALTERNATIVE_COST):
                return np.flatnonzero(selected & ~active).tolist()
    return []


def list_undetermined(
    space: ParameterSpace, linearization: Linearization, active: np.ndarray
) -> tuple[str, ...]:
    """Return the nominal parameters that the log says little about. A kind stands for all its elements."""
    variances = linearization.model.compute_marginals(active)[1]
    is_undetermined = (
        (variances > (UNDETERMINED_FRACTION * space.prior_scales) ** 2) & ~active & linearization.free
    )
    is_undetermined &= ~space.match_kinds(*space.kinds[active & space.is_shared])
    names: list[str] = []
    for kind in dict.fromkeys(space.kinds[is_undetermined].tolist()):
        members = space.match_kinds(kind)
        elements = [
            space.names[index] for index in np.flatnonzero(is_undetermined & members & ~space.is_shared)
        ]
        names += [kind] if is_undetermined[members].all() else elements
    return tuple(names)


def sample_dynamics(
    objective: ShootingObjective, local: Linearization, rng: np.random.Generator
) -> np.ndarray:
    """Return dynamics (samples, dynamics) from the fit's uncertainty."""
    space = objective.space
    estimate = local.estimate
    covariance = local.model.compute_covariance(estimate.active)
    samples = rng.multivariate_normal(
        estimate.parameters, covariance, SAMPLE_COUNT, method="eigh", check_valid="ignore"
    )
    lower_bounds = np.where(space.is_multiplicative, (1 + estimate.parameters) / MAX_STEP_FACTOR - 1, -np.inf)
    samples = space.round_delay(
        np.clip(samples, np.maximum(lower_bounds, space.lower_bounds), space.upper_bounds)
    )
    if estimate.active.sum() > 3:
        # Many parameters trade off along a curved valley, which most Gaussian samples leave.
        samples = samples[:48]
        residuals = objective.select_windows(checkpoint_count=1).compute_residuals(
            samples, estimate.start_offsets
        )
        samples = samples[np.argsort(compute_robust_costs(residuals / local.noise).sum(axis=1))[:16]]
    return space.compute_dynamics(samples)
