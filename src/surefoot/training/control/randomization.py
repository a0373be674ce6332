"""Domain randomization over the errors of real hardware: payload, gains, friction and latency."""

from collections.abc import Sequence

import numpy as np

from surefoot.policies.foundation.dynamics_ranges import DynamicsRanges
from surefoot.policies.foundation.randomization_config import compute_default_ranges
from surefoot.training.control.recipes import get_recipe
from surefoot.worlds.mujoco.hardware.checklist import IMPLAUSIBLE_LINEAR_RANGE
from surefoot.worlds.mujoco.hardware.gains import STIFF_LINEAR_RANGE, compute_linear_ranges
from surefoot.worlds.mujoco.introspection import list_names
from surefoot.worlds.mujoco.simulator import Simulator

# Of the base's center of mass, as fractions of the standing height, for a payload of the robot's mass.
MAX_COM_SHIFTS = {"com_x": 0.1875, "com_y": 0.0875, "com_z": 0.1875}
COM_PROBABILITY = 0.3
STIFF_GAIN_PROBABILITY = 0.9
MIN_LOG_UNIFORM_RATIO = 20.0  # a range that spans a larger factor is sampled in its logarithm
ELEMENT_SPREAD = 0.3  # the elements of a parameter differ by up to this fraction of their common change


def create_hardware_ranges(world: Simulator, overrides: Sequence[str]) -> DynamicsRanges:
    """Return the default ranges around `world.dynamics`, changed by the user's `overrides`."""
    parameters = world.dynamics_parameters
    recipe = get_recipe(world)
    bounds, probabilities = compute_default_ranges(world, recipe.dynamics_ranges)
    if world.stance and world.base:
        body = list_names(world.model, "body")[world.base.body_id]
        total_mass = world.dynamics[parameters.slices["mass"]].sum()
        bounds[1, parameters.names.index(f"mass.{body}")] += recipe.max_payload * total_mass
        for name, fraction in MAX_COM_SHIFTS.items():
            shift = fraction * recipe.max_payload * world.stance.standing_height
            bounds[:, parameters.names.index(f"{name}.{body}")] += (-shift, shift)
            probabilities[parameters.slices[name]] = COM_PROBABILITY
    elif (is_stiff := (linear_ranges := compute_linear_ranges(world.model)) < IMPLAUSIBLE_LINEAR_RANGE).any():
        # Such a gain is a placeholder. The real servo's is far lower, and only a log can give it.
        gains = parameters.slices["kp"]
        bounds[0, gains] *= np.where(is_stiff, linear_ranges / STIFF_LINEAR_RANGE, 1)
        probabilities[gains] = STIFF_GAIN_PROBABILITY
    return DynamicsRanges.from_world(world, overrides, defaults=(bounds, probabilities))


def sample_hardware_dynamics(
    ranges: DynamicsRanges,
    rng: np.random.Generator,
    count: int,
    scales: np.ndarray,
    is_unknown: np.ndarray | bool = False,
) -> np.ndarray:
    """Return (count, dynamics_dim), with the changes from nominal multiplied by `scales` (count, 1).

    A parameter's elements change together, as with a flat battery. A very wide range has no reliable
    nominal value, so it is not scaled, and is sampled in its logarithm. So are the entries in the mask
    `is_unknown` (dynamics_dim,).
    """
    shape = (count, len(ranges.nominal))

    def sample_per_parameter() -> np.ndarray:
        return rng.random((count, ranges.parameter_index.max() + 1))[:, ranges.parameter_index]

    is_changed = (sample_per_parameter() < ranges.probability) & (ranges.context_index >= 0)
    quantiles = sample_per_parameter()
    fractions = scales * (1 - ELEMENT_SPREAD * sample_per_parameter() * rng.random(shape))
    with np.errstate(invalid="ignore", divide="ignore"):  # a nominal value may be infinite, and a bound zero
        ratios = ranges.high / ranges.low
        uniform = ranges.nominal + fractions * (
            ranges.low + quantiles * (ranges.high - ranges.low) - ranges.nominal
        )
        is_log_uniform = (ranges.is_log_scale & (ratios > MIN_LOG_UNIFORM_RATIO)) | (
            is_unknown & (ranges.low > 0)
        )
        changed = np.where(is_log_uniform, ranges.low * ratios**quantiles, uniform)
    return np.where(is_changed, changed, ranges.nominal)
