"""Coordinate scans of a legged robot's main parameters, ranked by the energy score.

On slippery ground, least squares explains the sliding feet by a heavier and stronger robot, so these scans
give its starting point. They replace it if replays scatter as widely as they miss the log.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d

from surefoot.identification.energy_score import replay_ensemble
from surefoot.identification.objective import ShootingObjective, is_significant
from surefoot.worlds.mujoco.introspection import list_names

FRICTION_FACTORS = np.geomspace(0.07, 0.7, 8)
DELAYS = np.array([0.01, 0.02, 0.03, 0.045, 0.06, 0.08])  # seconds, added to the nominal delay
REFINED_DELAY_STEPS = np.arange(-2, 3)  # physics steps about the current delay
PAYLOAD_FRACTIONS = np.array([0.1, 0.2, 0.35, 0.5, 0.75])  # of the robot's mass
STRENGTH_FACTORS = np.array([0.35, 0.5, 0.65, 0.8, 1.25])
SEARCH_MEMBER_COUNT = 2
FIT_MEMBER_COUNT = 3
SEARCH_CONFIDENCE = 0.95
SCREENING_CONFIDENCE = 0.8  # of the first scan of the friction, at a delay that least squares has biased
FIT_CONFIDENCE = 0.99
SMOOTHING_WEIGHTS = (0.25, 0.5, 0.25)  # over neighboring values, whose scores have independent noise
BOOTSTRAP_COUNT = 1024


class ScanResult(NamedTuple):
    """The result of scanning one parameter."""

    value: float  # 0 unless another value is significantly better
    samples: np.ndarray  # (BOOTSTRAP_COUNT,) its best value in bootstrap samples of the windows


class EnsembleFit(NamedTuple):
    parameters: np.ndarray  # (parameters,)
    samples: np.ndarray  # (BOOTSTRAP_COUNT, parameters) from its uncertainty


def find_slippery_start(objective: ShootingObjective) -> np.ndarray:
    """Return parameters with the delay and a lower friction, or zeros if the ground is not slippery."""
    parameters = np.zeros(len(objective.space))
    for name, values in {"delay": DELAYS, "friction": FRICTION_FACTORS - 1}.items():
        if name in objective.space.names:
            index = objective.space.names.index(name)
            scan = _scan_parameter(
                objective, parameters, index, values, SEARCH_MEMBER_COUNT, SEARCH_CONFIDENCE
            )
            parameters[index] = scan.value
    return parameters * parameters[objective.space.match_kinds("friction")].any()


def fit_ensemble(objective: ShootingObjective, start: np.ndarray) -> EnsembleFit | None:
    """Return the friction, delay, strength and payload, or None if the ground is not slippery.

    `start` are the parameters of a least-squares fit, whose values of those four begin the scans.
    """
    space = objective.space
    world = objective.world
    assert world.base is not None
    if "friction" not in space.names:
        return None
    base_id = world.base.body_id
    delay_steps = np.round(start[space.match_kinds("delay")].sum() / objective.windows.timestep)
    values_by_name = {
        "friction": FRICTION_FACTORS - 1,
        "delay": np.maximum(delay_steps + REFINED_DELAY_STEPS, 0) * objective.windows.timestep,
        "strength": STRENGTH_FACTORS - 1,
        f"mass.{list_names(world.model, 'body')[base_id]}": (
            PAYLOAD_FRACTIONS * world.model.body_subtreemass[base_id] / world.model.body_mass[base_id]
        ),
    }
    names = [name for name in values_by_name if name in space.names]
    parameters = start * np.isin(space.names, names)
    samples = np.zeros((BOOTSTRAP_COUNT, len(space)))
    for scan_index, name in enumerate([*names, "friction"]):
        confidence = FIT_CONFIDENCE if scan_index else SCREENING_CONFIDENCE
        index = space.names.index(name)
        parameters[index], samples[:, index] = _scan_parameter(
            objective, parameters, index, values_by_name[name], FIT_MEMBER_COUNT, confidence
        )
        if name == "friction" and not parameters[index]:
            return None
    return EnsembleFit(space.round_delay(parameters), space.round_delay(samples))


def _scan_parameter(
    objective: ShootingObjective,
    parameters: np.ndarray,
    index: int,
    values: np.ndarray,
    member_count: int,
    confidence: float,
) -> ScanResult:
    """Compare `values` of the parameter `index` with its nominal value, 0."""
    values = np.union1d(values, 0).clip(
        objective.space.lower_bounds[index], objective.space.upper_bounds[index]
    )
    candidates = np.tile(parameters, (len(values), 1))
    candidates[:, index] = values
    scores = replay_ensemble(objective, candidates, member_count).scores
    nominal_scores = scores[np.abs(values).argmin()]
    scores = convolve1d(scores, SMOOTHING_WEIGHTS, axis=0, mode="nearest")
    if not is_significant(nominal_scores - scores[scores.mean(axis=1).argmin()], confidence):
        return ScanResult(0.0, np.zeros(BOOTSTRAP_COUNT))
    rng = objective.rng
    window_indices = rng.integers(len(objective.windows), size=(BOOTSTRAP_COUNT, len(objective.windows)))
    # The minimum may lie anywhere between the best value's neighbors.
    positions = scores[:, window_indices].mean(axis=-1).argmin(axis=0) + rng.triangular(
        -1, 0, 1, BOOTSTRAP_COUNT
    )
    samples = np.interp(positions, np.arange(len(values)), values)
    return ScanResult(float(np.median(samples)), samples)
