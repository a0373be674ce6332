"""The evidence that a parameter needs before a fit may change it."""

import numpy as np

from surefoot.identification.gauss_newton import Linearization
from surefoot.identification.objective import MIN_MODEL_ERROR, ShootingObjective
from surefoot.identification.parameter_space import ENVIRONMENT_KINDS, ParameterSpace

MAX_SPARSE_SIZE = 6
MIN_PENALTY = 20.0  # the decrease in cost that any change must give, 4.5 standard errors or more
MIN_ENVIRONMENT_GAIN = 50.0  # beyond what all of the robot's own parameters can give together
MIN_DENSE_GAIN = 0.1  # of the remaining cost


def compute_penalties(
    linearization: Linearization, fraction: float, excluded: np.ndarray | bool = False
) -> np.ndarray:
    """Return the decrease in cost that each parameter must give, at least `fraction` of what remains."""
    penalty = max(MIN_PENALTY, fraction * linearization.residual_cost)
    return np.where(excluded | ~linearization.free, np.inf, penalty)


def find_redundant_environment_parameters(
    space: ParameterSpace, linearization: Linearization, min_gain: float = 0.0
) -> np.ndarray:
    """Return a mask of gravity, slope and wind, where the robot's own parameters can stand in for them."""
    is_environment = space.match_kinds(*ENVIRONMENT_KINDS)
    gains = linearization.model.compute_cost_reductions(linearization.free & ~is_environment)
    return is_environment & (gains < max(MIN_ENVIRONMENT_GAIN, min_gain))


def is_sufficient(objective: ShootingObjective, linearization: Linearization, subset: np.ndarray) -> bool:
    """Return whether `subset` predicts about as well as all the robot's parameters, by Akaike's criterion."""
    model = linearization.model
    dense = (linearization.free & ~objective.space.match_kinds(*ENVIRONMENT_KINDS)) | subset
    effective_count = np.sum(model.compute_covariance(dense) * model.information)
    gain = model.compute_cost(subset) - model.compute_cost(dense) - 2 * effective_count
    remaining_cost = linearization.predict_residual_cost(subset)
    noise = objective.compute_relative_noise(linearization.estimate)
    is_negligible = noise**2 * remaining_cost <= MIN_MODEL_ERROR**2 * linearization.residual_cost
    return bool(is_negligible or gain < MIN_DENSE_GAIN * remaining_cost)
