"""A fit of every joint, for a model that is wrong throughout, as a model of real hardware is."""

import numpy as np

from surefoot.identification.gauss_newton import Linearization, linearize_all, minimize_cost, take_step
from surefoot.identification.objective import ShootingObjective
from surefoot.identification.parameter_space import INERTIAL_KINDS
from surefoot.identification.selection_criteria import (
    MAX_SPARSE_SIZE,
    compute_penalties,
    find_redundant_environment_parameters,
)
from surefoot.identification.shooting_windows import is_position_controlled
from surefoot.identification.subset_selection import select_subset

REQUIRED_KINDS = ("damping", "joint_friction", "armature", "friction")  # no drawing or data sheet gives these
MAX_ROUND_COUNT = 5
MAX_ITERATIONS = 8
MIN_INFORMATION = 0.1  # of the prior's; the log says nothing about a parameter with less
# Fractions of the remaining cost that must be removed by one other parameter, a group, and the environment.
PARAMETER_FRACTION = 0.1
GROUP_FRACTION = 0.15
ENVIRONMENT_FRACTION = 0.5


def fit_dense(objective: ShootingObjective, linearization: Linearization) -> Linearization:
    """Fit each joint's damping, friction and armature, and whatever else removes much of the error."""
    space = objective.space
    is_informed = (
        np.diag(linearization.model.information) > MIN_INFORMATION * linearization.model.prior_precisions
    )
    # A position servo hides its encoder's offset, which would then only absorb other errors.
    offset_kinds = () if is_position_controlled(objective.world) else ("zero",)
    required = space.match_kinds(*REQUIRED_KINDS, *offset_kinds) & is_informed
    masks = [space.match_kinds(*kinds) & is_informed for kinds in (["kp"], INERTIAL_KINDS)]
    # With its gains free, a servo's strength could only change its torque limit, on no evidence.
    is_redundant = space.match_kinds("strength") & ("kp" in space.kinds)
    selected = linearization.estimate.active
    tried: list[np.ndarray] = []
    for _ in range(MAX_ROUND_COUNT):
        cost = linearization.residual_cost
        excluded = is_redundant | find_redundant_environment_parameters(
            space, linearization, ENVIRONMENT_FRACTION * cost
        )
        penalties = compute_penalties(linearization, PARAMETER_FRACTION, excluded)
        groups = [(mask, GROUP_FRACTION * cost + mask.sum() / 2) for mask in masks if mask.sum() > 1]
        selected = select_subset(linearization.model, selected, penalties, MAX_SPARSE_SIZE, required, groups)
        if any((selected == earlier).all() for earlier in tried):
            break
        tried.append(selected)
        estimate, decrease = take_step(objective, linearization, selected)
        derivatives = linearization.get_reusable_derivatives(objective, selected, decrease)
        estimate = minimize_cost(objective, estimate, selected, MAX_ITERATIONS, derivatives=derivatives)
        linearization = linearize_all(objective, estimate)
    return linearization
