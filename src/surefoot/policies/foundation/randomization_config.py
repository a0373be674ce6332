"""The default domain randomization ranges, and the user's overrides of them."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.simulator import Simulator

RangeArrays = tuple[np.ndarray, np.ndarray]  # bounds (2, dynamics_dim) and probabilities (dynamics_dim,)


class DefaultRange(NamedTuple):
    """Each bound is `factor * nominal + offset * element_scale`."""

    factors: tuple[float, float] = (1, 1)
    offsets: tuple[float, float] = (0, 0)
    probability: float = 0.06  # that the parameter is randomized in an episode


DEFAULT_RANGES = {
    "gravity": DefaultRange(factors=(0.7, 2.5), probability=0.3),
    **dict.fromkeys(["slope", "slope_y"], DefaultRange(offsets=(-12, 12), probability=0.15)),
    "friction": DefaultRange(factors=(0.35, 4), probability=0.2),
    "mass": DefaultRange(factors=(0.6, 2.2), probability=0.2),
    "inertia": DefaultRange(factors=(0.6, 1.7)),
    **dict.fromkeys(["com_x", "com_y", "com_z"], DefaultRange(offsets=(-0.25, 0.25))),
    "strength": DefaultRange(factors=(0.3, 1.3), probability=0.25),
    "kp": DefaultRange(factors=(0.5, 1.6), probability=0.15),
    "kd": DefaultRange(factors=(0.5, 2), probability=0.15),
    "torque_limit": DefaultRange(factors=(0.5, 1)),
    "damping": DefaultRange(factors=(0.3, 3), offsets=(0, 3), probability=0.08),
    "joint_friction": DefaultRange(factors=(0.3, 3), offsets=(0, 10), probability=0.08),
    "armature": DefaultRange(factors=(0.5, 3), offsets=(0, 0.3)),
    **dict.fromkeys(["wind", "wind_y"], DefaultRange(offsets=(-10, 10), probability=0.05)),
    "delay": DefaultRange(factors=(0, 1), offsets=(0, 0.04), probability=0.15),
}
MIN_OVERRIDE_PROBABILITY = 0.2  # for an override that states no probability
_OVERRIDE_PATTERN = re.compile(r"([^=]+)=([^@]+?)\.\.([^@]+)(?:@(0?\.\d+|[01](?:\.0*)?))?")


def get_parameter_name(element_name: str) -> str:
    """Return the parameter of an element of the dynamics vector: "mass" for "mass.torso"."""
    return element_name.partition(".")[0]


def resolve_ranges(
    world: Simulator, overrides: Sequence[str], defaults: RangeArrays | None = None
) -> RangeArrays:
    """Return the bounds (2, dynamics_dim) and the randomization probabilities (dynamics_dim,).

    They are `defaults`, or else the usual ranges around `world.dynamics`, changed by `overrides` such as
    "gravity=7..40@0.8".
    """
    parameters = world.dynamics_parameters
    nominal = world.dynamics
    bounds, probabilities = defaults or compute_default_ranges(world, DEFAULT_RANGES)
    for override in overrides:
        name, limits, probability = _parse_override(override)
        low, high = (parameters.apply_changes(nominal, {name: limit}) for limit in limits)
        if (low > high).any():
            raise SurefootError(f"the range {override} is decreasing; put its lower end first")
        if not np.allclose(np.clip(nominal, low, high), nominal):
            raise SurefootError(
                f"the range {override} must include the nominal value; widen it, or change the MJCF model"
            )
        for bound, limit in zip(bounds, limits, strict=True):
            bound[:] = parameters.apply_changes(bound, {name: limit})
        elements = parameters.slices[get_parameter_name(name)]
        if probability is None:
            probability = max(probabilities[elements].max(), MIN_OVERRIDE_PROBABILITY)
        probabilities[elements] = probability
    return bounds, probabilities


def compute_default_ranges(world: Simulator, table: Mapping[str, DefaultRange]) -> RangeArrays:
    """Return the ranges of `table` around `world.dynamics`. A parameter that it omits is not randomized."""
    parameters = world.dynamics_parameters
    bounds = np.tile(world.dynamics, (2, 1))
    probabilities = np.zeros(len(world.dynamics))
    is_planar = world.base is not None and not world.base.is_free and not world.base.can_yaw
    for name, elements in parameters.slices.items():
        if is_planar and name.endswith("_y"):
            continue
        default = table.get(name, DefaultRange(probability=0))
        nominal = world.dynamics[elements]
        is_finite = np.isfinite(nominal)
        scaled = np.outer(default.factors, np.where(is_finite, nominal, 0))
        offsets = np.outer(default.offsets, parameters.by_name[name].element_scale)
        bounds[:, elements] = np.where(is_finite, scaled + offsets, nominal)
        probabilities[elements] = default.probability
    return bounds, probabilities


def _parse_override(override: str) -> tuple[str, tuple[str, str], float | None]:
    """Parse "NAME=LOW..HIGH[@PROBABILITY]". The limits stay strings, as they may be factors such as "2x"."""
    if not (match := _OVERRIDE_PATTERN.fullmatch(override.replace(" ", ""))):
        raise SurefootError(
            f"{override!r} is not a range; write it as gravity=7..40, mass=0.5x..2x or, "
            "to randomize a parameter in 80% of episodes, gravity=7..40@0.8"
        )
    name, low, high, probability = match.groups()
    if "." in name and probability:
        raise SurefootError(
            f"in {override}, the probability applies to a whole knob (dynamics parameter), not to one "
            f"element; give it in a separate range for {get_parameter_name(name)}"
        )
    return name, (low, high), float(probability) if probability else None
