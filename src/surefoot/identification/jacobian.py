"""The finite-difference Jacobian of the shooting residuals."""

import numpy as np

from surefoot.identification.objective import ShootingEstimate, ShootingObjective
from surefoot.identification.parameter_space import RELATIVE_STEP
from surefoot.worlds.mujoco.introspection import find_actuator_joints

# A finite difference is a discontinuity if it is this many times that of most windows, within these
# fractions of a channel's motion.
MAX_CHANGE_RATIO = 8.0
MAX_SMOOTH_CHANGES = (1e-4, 0.005)
MIN_SECANT_STEP = 0.1


def compute_jacobian(
    objective: ShootingObjective, estimate: ShootingEstimate, free: np.ndarray, free_starts: np.ndarray
) -> np.ndarray:
    """Return (windows, checkpoints, channels, columns): by `free` parameters, then `free_starts`.

    Nonsmooth starts get secants over one standard deviation of their noise, in random directions.
    With exact derivatives, about half of such windows stop in a local minimum, which biases the fit.
    """
    free_all = np.append(free, free_starts)
    parameter_steps = objective.space.compute_difference_steps(estimate.parameters)
    start_steps = RELATIVE_STEP * objective.motion[: len(free_starts)]
    start_signs = np.ones_like(estimate.start_offsets)
    has_start_secants = objective.allows_secants and objective.has_nonsmooth_starts(estimate)
    if has_start_secants:
        start_steps = objective.get_start_noise(objective.estimate_noise(estimate.residuals))
        start_signs = objective.rng.choice([-1.0, 1.0], start_signs.shape)
    steps = np.append(parameter_steps, start_steps)[free_all]
    is_secant = np.append(np.abs(parameter_steps) > MIN_SECANT_STEP, free_starts & has_start_secants)
    channel_trees = objective.world.model.dof_treeid[objective.replayer.measurement.channel_dofs]
    trees = np.append(objective.space.trees, channel_trees[: len(free_starts)])[free_all]
    if not _has_independent_trees(objective):
        trees[:] = -1
    # Columns of different trees affect different channels, so they share a replay. Replay 0 is the base.
    ranks = np.array(
        [np.count_nonzero(trees[:column] == tree) for column, tree in enumerate(trees)], dtype=int
    )
    replays = 1 + ranks + np.where(trees < 0, 0, np.count_nonzero(trees < 0))
    perturbations = np.zeros((replays.max() + 1, len(free_all)))
    perturbations[replays, np.flatnonzero(free_all)] = steps
    residuals = objective.compute_residuals(
        estimate.parameters + perturbations[:, : len(free)],
        estimate.start_offsets + perturbations[:, None, len(free) :] * start_signs,
        objective.stride,
        is_smooth=True,
    )
    changes = residuals - residuals[0]
    # A short perturbation that toggles a contact gives a jump and not a derivative, so it is discarded.
    sizes = np.abs(changes / objective.motion)[..., objective.is_measured].max(axis=(2, 3))
    max_sizes = np.clip(
        MAX_CHANGE_RATIO * np.quantile(sizes, 0.75, axis=1, keepdims=True), *MAX_SMOOTH_CHANGES
    )
    is_continuous = (sizes < max_sizes) | perturbations[:, is_secant].any(axis=1, keepdims=True)
    is_affected = (trees[:, None] < 0) | (trees[:, None] == channel_trees)
    changes *= is_continuous[..., None, None]
    jacobian = np.moveaxis(changes[replays] * (is_affected / steps[:, None])[:, None, None], 0, -1)
    jacobian[..., np.count_nonzero(free) :] *= start_signs[:, None, None, free_starts]
    return jacobian


def _has_independent_trees(objective: ShootingObjective) -> bool:
    model = objective.world.model
    return not (
        objective.replayer.has_contacts
        or model.neq
        or model.ntendon
        or (find_actuator_joints(model) < 0).any()
    )
