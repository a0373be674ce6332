"""Whether a fit can be trusted: its error on held-out windows, and the plausibility of its values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from surefoot.identification.energy_score import replay_ensemble
from surefoot.identification.gauss_newton import minimize_cost
from surefoot.identification.objective import ShootingEstimate, ShootingObjective, is_significant
from surefoot.identification.parameter_space import ParameterSpace
from surefoot.identification.shooting_windows import is_legged_on_servos
from surefoot.worlds.mujoco import introspection

# rad or m. Sensor noise does not shrink with the motion, so errors are relative to at least this.
MIN_MOTION = 0.1
MAX_UNEXPLAINED = 0.3  # of the motion
MAX_NOMINAL_UNEXPLAINED = 0.1  # for a model to explain the log as it is, unless the residuals are white
MAX_JOINT_UNEXPLAINED = 0.75  # of one joint's motion
PREDICTABLE_FRACTION = 0.67  # of a legged robot's windows
CONFIDENCE = 0.95
START_ITERATIONS = 2
ENSEMBLE_MEMBER_COUNT = 12
# Plausible factors of the nominal value, and for the additive kinds the maximum in prior scales.
PLAUSIBLE_FACTORS = {
    "gravity": (0.05, 10.0),
    "mass": (0.1, 100.0),
    "inertia": (0.005, 200.0),
    "strength": (0.02, 10.0),
    "kp": (0.001, 1000.0),
}
PLAUSIBLE_SCALES = {"com_x": 15.0, "com_y": 15.0, "com_z": 15.0, "zero": 20.0}
_ADVICE = "check the log's units, signs, joint order and timing, and the model's geometry"


@dataclass(frozen=True)
class Validation:
    """The verdict on a fit. If `is_accepted` is false, the twin is the nominal model."""

    is_accepted: bool
    doubt: str  # why the twin is not trusted; empty if it is
    error_before: float
    error_after: float
    unexplained: float


def validate_fit(
    original: ShootingObjective, held_out: ShootingObjective, estimate: ShootingEstimate
) -> Validation:
    """Compare `estimate`, which was fitted to other windows, with the nominal model on held-out ones.

    `original` replays those in the user's model, and `held_out` in that model with any extensions.
    """
    nominal = _predict_windows(original, np.zeros(len(held_out.space)))
    fitted = (
        _predict_windows(held_out, estimate.parameters)
        if estimate.active.any() or held_out.world is not original.world
        else nominal
    )
    noise = held_out.estimate_noise(fitted.residuals)
    nominal_costs, fitted_costs = (
        held_out.compute_window_costs(prediction.residuals, prediction.start_offsets, noise)
        for prediction in (nominal, fitted)
    )
    gains = nominal_costs - fitted_costs
    return _judge_predictions(held_out, nominal, fitted, gains, is_white=held_out.is_sensor_noise(estimate))


def validate_ensemble_fit(held_out: ShootingObjective, parameters: np.ndarray) -> Validation:
    """Compare `parameters` with the nominal model by the energy score. A prediction is an ensemble's mean."""
    candidates = np.stack([0 * parameters, parameters])
    replay = replay_ensemble(held_out, candidates, ENSEMBLE_MEMBER_COUNT)
    start_offsets = np.zeros((len(held_out.windows), len(held_out.is_start_free)))
    nominal, fitted = (
        ShootingEstimate(candidate, start_offsets, residuals.mean(axis=0))
        for candidate, residuals in zip(candidates, replay.residuals, strict=True)
    )
    gains = replay.scores[0] - replay.scores[1]
    variances = replay.residuals[1, :, :, -1].var(axis=0, ddof=1)
    return _judge_predictions(held_out, nominal, fitted, gains, fitted_variances=variances)


def _judge_predictions(
    held_out: ShootingObjective,
    nominal: ShootingEstimate,
    fitted: ShootingEstimate,
    gains: np.ndarray,
    is_white: bool = False,
    fitted_variances: np.ndarray | float = 0.0,
) -> Validation:
    """Return the verdict, given the decrease in each window's cost, `gains` (windows,).

    `is_white` means that the fit left only sensor noise. `fitted_variances` (windows, channels) are the
    squared errors at the last checkpoint that the fitted model itself predicts, which count as explained.
    """
    model = held_out.world.model
    is_position = held_out.is_measured & (np.arange(len(held_out.is_measured)) < model.nv)
    is_significantly_better = is_significant(gains, CONFIDENCE)
    displacements = held_out.compute_measured_displacements()[:, -1, is_position]
    scale = np.hypot(_compute_rms(displacements), MIN_MOTION)

    def compute_unexplained(prediction: ShootingEstimate, variances: np.ndarray | float = 0.0) -> float:
        # The clip keeps one divergent window from outweighing the others.
        squares = np.minimum((prediction.residuals[:, -1] ** 2 - variances) / scale**2, 9)
        squares = np.maximum(squares[:, is_position].mean(axis=1), 0)
        if is_legged_on_servos(held_out.world):  # no model predicts the windows in which it stumbles
            squares = np.sort(squares)[: math.ceil(PREDICTABLE_FRACTION * len(squares))]
        return float(np.sqrt(squares.mean()))

    is_explained = compute_unexplained(nominal) <= (MAX_UNEXPLAINED if is_white else MAX_NOMINAL_UNEXPLAINED)
    is_accepted = bool(is_significantly_better or (is_explained and gains.mean() > 0))
    result = fitted if is_accepted else nominal
    variances = is_accepted * fitted_variances
    unexplained = compute_unexplained(result, variances)

    joint_squares = np.maximum(result.residuals[:, -1] ** 2 - variances, 0)[:, is_position]
    joint_errors = np.median(np.sqrt(joint_squares), axis=0)
    joint_errors *= ~np.isin(
        model.dof_jntid[is_position[: model.nv]], held_out.world.base.joint_ids if held_out.world.base else ()
    )
    # A collapsed robot barely moves, and the shapes on which its legs rest are only approximate.
    min_joint_motion = MIN_MOTION if is_legged_on_servos(held_out.world) else MIN_MOTION / 4
    joint_errors /= np.hypot(np.median(np.abs(displacements), axis=0), min_joint_motion)
    doubts = []
    if unexplained > MAX_UNEXPLAINED or not (is_significantly_better or is_explained):
        cause = (
            ""
            if is_accepted
            else ", and no change predicts held-out data clearly better than the nominal model"
        )
        doubts.append(f"the twin does not explain the log ({unexplained:.0%} of the motion is missed){cause}")
    if joint_errors.max(initial=0) > MAX_JOINT_UNEXPLAINED:
        joint = introspection.list_names(model, "joint")[
            model.dof_jntid[np.flatnonzero(is_position)[joint_errors.argmax()]]
        ]
        doubts.append(
            f"the twin does not explain the log of {joint} ({joint_errors.max():.0%} of its motion is missed)"
        )
    doubts += _list_implausible(held_out.space, result.parameters)
    return Validation(
        is_accepted=is_accepted,
        doubt=f"{doubts[0]}; {_ADVICE}" if doubts else "",
        error_before=_compute_rms(nominal.residuals[:, -1, is_position]),
        error_after=_compute_rms(result.residuals[:, -1, is_position]),
        unexplained=unexplained,
    )


def _predict_windows(objective: ShootingObjective, parameters: np.ndarray) -> ShootingEstimate:
    """Return the replay from the measured starts, with what was not measured of them fitted.

    The base of a legged robot on servos is always fitted, as noise in its pose would hide a small payload.
    """
    is_legged = is_legged_on_servos(objective.world)
    free_starts = objective.is_start_free if is_legged else objective.is_start_unmeasured
    no_parameters = np.zeros(len(parameters), dtype=bool)
    return minimize_cost(
        objective,
        objective.compute_estimate(parameters),
        no_parameters,
        START_ITERATIONS,
        free_starts=free_starts,
    )


def _list_implausible(space: ParameterSpace, parameters: np.ndarray) -> Iterator[str]:
    nominal = space.compute_reported_values(np.zeros(len(space)))
    values = space.compute_reported_values(parameters)
    standardized = space.compute_standardized(parameters)
    for index in np.flatnonzero(parameters):
        kind = space.kinds[index]
        change = f"{space.names[index]} went from {nominal[index]:.3g} to {values[index]:.3g}"
        low, high = PLAUSIBLE_FACTORS.get(kind, (None, None))
        is_factor_plausible = low is None or low * nominal[index] <= values[index] <= high * nominal[index]
        if not is_factor_plausible or abs(standardized[index]) > PLAUSIBLE_SCALES.get(kind, np.inf):
            yield f"{change}, which is not physically plausible"
        elif values[index] >= space.definitions[kind].high - 1e-9:
            yield f"{change}, the simulator's upper limit, so the true value may be larger"


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
