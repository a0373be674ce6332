"""The axes along which the physics is changed, one at a time, and the range that is searched on each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefoot.margins.trials import Condition, Scenarios
from surefoot.worlds.capabilities import HasPhysicalSignals, require_simulator
from surefoot.worlds.mujoco.introspection import find_robot_bodies, list_names
from surefoot.worlds.mujoco.parameters import MAX_DELAY
from surefoot.worlds.mujoco.simulator import Simulator

AXIS_NAMES = (
    "delay", "payload", "strength", "gains_low", "gains_high", "friction", "slope_up", "slope_down", "noise",
    "push",
)  # fmt: skip
MAX_ADDED_DELAY = 0.4  # s
MAX_PAYLOAD_RATIO = 4.0  # of the robot's mass
MIN_ACTUATOR_FACTOR = 0.05  # of the strength or the gains
MAX_GAIN_FACTOR = 10.0
MIN_FRICTION_FACTOR = 0.01
MAX_ADDED_SLOPE = 45.0  # degrees
MAX_NOISE_FACTOR = 100.0  # of the declared noise
MAX_NOISE_FRACTION = 3.0  # of a signal's standard deviation, for a policy that declares no noise
MAX_PUSH_SPEED = 10.0  # m/s


class AxisRange(NamedTuple):
    """The values of an axis, from `nominal` at severity 0 to `limit` at severity 1."""

    unit: str
    nominal: float
    limit: float
    is_geometric: bool = False
    resolution: float = 0.0  # simulated values differ from `nominal` by multiples of this, unless it is 0

    def to_value(self, severity: float) -> float:
        if self.is_geometric:
            return self.nominal * (self.limit / self.nominal) ** severity
        return self.nominal + (self.limit - self.nominal) * severity

    def to_severity(self, value: float) -> float:
        if self.is_geometric:
            return float(np.log(max(value / self.nominal, 1e-9)) / np.log(self.limit / self.nominal))
        return (value - self.nominal) / (self.limit - self.nominal)

    def round_severity(self, severity: float) -> float:
        """Return the nearest positive severity that can be simulated."""
        step = self.resolution / abs(self.limit - self.nominal)
        return step * max(1, round(severity / step)) if step else severity

    def format_value(self, value: float, digits: int = 3) -> str:
        separator = "" if self.unit == "x" else " "
        return f"{format_number(value, digits)}{separator}{self.unit}".rstrip()


@dataclass(frozen=True)
class Axis:
    """One change of the physics, in one direction.

    Attributes:
        name: An entry of `AXIS_NAMES`.
        range: The values that are searched.
        make_condition: Returns the condition at a value.
        parameter: The dynamics parameter that a twin fits, or None if a log does not determine this axis.
        read_value: Returns the value of a dynamics vector (dynamics_dim,) on this axis.
    """

    name: str
    range: AxisRange
    make_condition: Callable[[float], Condition]
    parameter: str | None = None
    read_value: Callable[[np.ndarray], float] = lambda dynamics: np.nan


def format_number(value: float, digits: int = 3) -> str:
    """Return `value` with `digits` significant digits, and no exponent."""
    return np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")


def create_axes(scenarios: Scenarios) -> list[Axis]:
    """Return the axes that apply to the policy and its world, in the order of `AXIS_NAMES`."""
    nominal = scenarios.nominal_condition
    axes = []
    if not scenarios.policy.observes_images:
        if nominal.noise_level:
            noise_range = AxisRange("x", 1.0, MAX_NOISE_FACTOR)
        else:
            noise_range = AxisRange("std", 0.0, MAX_NOISE_FRACTION)
        axes.append(Axis("noise", noise_range, lambda level: nominal._replace(noise_level=level)))
    if isinstance(scenarios.world, HasPhysicalSignals):
        axes += _generate_physical_axes(require_simulator(scenarios.world, "changing the physics"), nominal)
    return sorted(axes, key=lambda axis: AXIS_NAMES.index(axis.name))


def _generate_physical_axes(world: Simulator, nominal: Condition) -> Iterator[Axis]:
    slices = world.dynamics_parameters.slices
    entries = np.arange(len(world.dynamics))

    def make_axis(name: str, axis_range: AxisRange, parameter: str, unit_change: np.ndarray) -> Axis:
        """Return the axis on which each unit adds `unit_change` (dynamics_dim,) to the dynamics."""
        indices = entries[slices[parameter]]

        def make_condition(value: float) -> Condition:
            changes = unit_change * (value - axis_range.nominal)
            return nominal._replace(dynamics=world.dynamics + changes)

        def read_value(dynamics: np.ndarray) -> float:
            total_change = (dynamics[indices] - world.dynamics[indices]).sum()
            return float(axis_range.nominal + total_change / unit_change[indices].sum())

        return Axis(name, axis_range, make_condition, parameter, read_value)

    def get_scalar(parameter: str) -> float:
        return float(world.dynamics[slices[parameter]][0])

    def make_mask(*parameters: str) -> np.ndarray:
        return np.isin(
            entries, [index for name in parameters if name in slices for index in entries[slices[name]]]
        )

    def make_factor_axis(name: str, limit: float, *parameters: str) -> Axis:
        unit_change = np.where(make_mask(*parameters), world.dynamics, 0.0)
        return make_axis(name, AxisRange("x", 1.0, limit, is_geometric=True), parameters[0], unit_change)

    if (delay := get_scalar("delay")) < MAX_DELAY:
        max_delay = min(delay + MAX_ADDED_DELAY, MAX_DELAY)
        timestep = world.period / world.substeps
        delay_range = AxisRange("ms", 1000 * delay, 1000 * max_delay, resolution=1000 * timestep)
        yield make_axis("delay", delay_range, "delay", make_mask("delay") / 1000)
    robot_mass = float(world.model.body_mass[find_robot_bodies(world.model)].sum())
    payload_range = AxisRange("kg", 0.0, MAX_PAYLOAD_RATIO * robot_mass)
    yield make_axis("payload", payload_range, "mass", 1.0 * (entries == _find_payload_entry(world)))
    if "strength" in slices:
        yield make_factor_axis("strength", MIN_ACTUATOR_FACTOR, "strength")
    if "kp" in slices:
        yield make_factor_axis("gains_low", MIN_ACTUATOR_FACTOR, "kp", "kd")
        yield make_factor_axis("gains_high", MAX_GAIN_FACTOR, "kp", "kd")
    if world.base is None:
        return
    if "friction" in slices and (friction := get_scalar("friction")) > 0:
        friction_range = AxisRange("", friction, MIN_FRICTION_FACTOR * friction, is_geometric=True)
        yield make_axis("friction", friction_range, "friction", 1.0 * make_mask("friction"))
    if "slope" in slices and get_scalar("gravity") > 0:
        slope = get_scalar("slope")
        for name, change in (("slope_up", MAX_ADDED_SLOPE), ("slope_down", -MAX_ADDED_SLOPE)):
            yield make_axis(name, AxisRange("deg", slope, slope + change), "slope", 1.0 * make_mask("slope"))
    yield Axis(
        "push", AxisRange("m/s", 0.0, MAX_PUSH_SPEED), lambda speed: nominal._replace(push_speed=speed)
    )


def _find_payload_entry(world: Simulator) -> int:
    """Return the dynamics index of the mass that carries a payload: the base's, or an arm's last link's.

    That link has the first site whose position is in the task ranges, or else is the robot's last body.
    """
    model = world.model
    is_carrier = find_robot_bodies(model) & (model.body_mass > 0) & (model.body_weldid > 0)
    site_ids = [index for index, name in enumerate(list_names(model, "site")) if f"{name}.z" in world.ranges]
    body_id = world.base.body_id if world.base else int(model.site_bodyid[site_ids[0]]) if site_ids else 0
    while body_id and not is_carrier[body_id]:
        body_id = int(model.body_parentid[body_id])
    body_id = body_id or int(np.flatnonzero(is_carrier)[-1])
    return world.dynamics_parameters.names.index(f"mass.{list_names(model, 'body')[body_id]}")
