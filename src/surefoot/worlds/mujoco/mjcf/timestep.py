"""Adjustment of a model's physics timestep."""

import math

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.mjcf.validation import MIN_TIMESTEP


def is_timestep_multiple(period: float, timestep: float) -> bool:
    """Return whether `period` is a positive whole number of timesteps, to within rounding error."""
    return bool(np.isclose(max(1, round(period / timestep)) * timestep, period))


def fit_timestep_to_period(spec: mujoco.MjSpec, period: float | None) -> bool:
    """Set the largest timestep, at most the current one, that divides `period`. Return whether it changed."""
    if period is None or is_timestep_multiple(period, spec.option.timestep):
        return False
    timestep = period / math.ceil(period / spec.option.timestep)
    if timestep < MIN_TIMESTEP:
        raise SurefootError(f"period = {period:g} needs a timestep below the limit of {MIN_TIMESTEP:g} s")
    set_timestep(spec, timestep)
    return True


def set_timestep(spec: mujoco.MjSpec, timestep: float) -> None:
    """Set a shorter timestep. Each history buffer grows to span the same time, so that delays are kept."""
    for element in (*spec.actuators, *spec.sensors):
        element.nsample = math.ceil(element.nsample * spec.option.timestep / timestep)
    spec.option.timestep = timestep
