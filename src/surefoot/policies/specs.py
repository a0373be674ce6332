"""What a policy reads from a robot and sends to it. Both specs bind to a world by signal name."""

from dataclasses import dataclass

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.policies.input_layout import InputLayout

MIN_MAGNITUDE = 1e-9  # of a value that must be positive
UNBOUNDED = 1e9  # a finite bound that no valid value reaches
MAX_HISTORY = 1000
MAX_CLOCK_PERIOD = 2**24  # the largest step count that float32 memory holds exactly


def check_array(name: str, values: np.ndarray, shape: tuple[int, ...], minimum: float = -np.inf) -> None:
    """Raise `SurefootError` unless `values` has this `shape`, and is finite and at least `minimum`."""
    if np.shape(values) != shape:
        raise SurefootError(f"{name} must have the shape {shape}, not {np.shape(values)}")
    is_valid = np.isfinite(values) & (np.asarray(values) >= minimum)
    if not is_valid.all():
        bound = "" if minimum == -np.inf else f" and at least {minimum:g}"
        raise SurefootError(f"{name} must be finite{bound}, but has {np.ravel(values)[is_valid.argmin()]:g}")


@dataclass(frozen=True, eq=False)
class ObservationSpec:
    """The map from raw sensor readings to the actor's input.

    Attributes:
        terms: The signal names of one frame of raw readings.
        offset: Subtracted from the readings, (obs_dim,).
        scale: Multiplies the result, (obs_dim,).
        noise: The standard deviation of simulated sensor noise, in the readings' units, (obs_dim,).
        clip: The bound on the magnitude of a scaled reading.
        history: The number of stacked frames. Each has the scaled readings and the previous action.
        clock_period: The period of the gait clock in control steps, or 0 for no clock.
        layout: For an imported network, its own arrangement and scaling of the readings. `offset`, `scale`
            and `clip` then leave them unchanged.
    """

    terms: tuple[str, ...]
    offset: np.ndarray
    scale: np.ndarray
    noise: np.ndarray
    clip: float = 10.0
    history: int = 1
    clock_period: int = 0
    layout: InputLayout | None = None

    def __post_init__(self) -> None:
        shape = (len(self.terms),)
        check_array("the observation offset", self.offset, shape)
        check_array("the observation scale", self.scale, shape)
        check_array("the observation noise", self.noise, shape, 0)
        check_array("the observation clip", np.asarray(self.clip), (), MIN_MAGNITUDE)
        if not 1 <= self.history <= MAX_HISTORY:
            raise SurefootError(f"history must be from 1 to {MAX_HISTORY} frames, not {self.history}")
        if not 0 <= self.clock_period <= MAX_CLOCK_PERIOD:
            raise SurefootError(
                f"clock_period must be from 0 to {MAX_CLOCK_PERIOD} control steps, not {self.clock_period}"
            )


@dataclass(frozen=True, eq=False)
class ActionSpec:
    """The map from the actor's output in [-1, 1] to joint position targets. The arrays are (action_dim,).

    Attributes:
        names: The `ACTUATOR.ctrl` signals, in the order of the actor's outputs.
        position_terms: For each actuator, the observation term that is its joint's position.
        offset: The target for an output of 0, in rad or m.
        scale: The change in the target for an output of 1. Targets stay within `offset` +- `scale`.
        rate_limit: The largest change of a target in one control step.
        is_incremental: Whether an output is a fraction of `rate_limit`, added to the previous target.
        kp: The servos' stiffness, in N m/rad.
        kd: The servos' damping, in N m s/rad.
        target_bounds: For an imported network, whose output is not limited to [-1, 1], the lower and upper
            bounds (2, action_dim) of the targets.
        max_output: For an imported network, the magnitude to which its output is clipped before scaling.
    """

    names: tuple[str, ...]
    position_terms: tuple[str, ...]
    offset: np.ndarray
    scale: np.ndarray
    rate_limit: np.ndarray
    is_incremental: bool
    kp: np.ndarray
    kd: np.ndarray
    target_bounds: np.ndarray | None = None
    max_output: float = UNBOUNDED

    def __post_init__(self) -> None:
        shape = (len(self.names),)
        if len(self.position_terms) != len(self.names):
            raise SurefootError(
                f"there are {len(self.position_terms)} position_terms for {len(self.names)} actuators"
            )
        check_array("the action offset", self.offset, shape)
        check_array("the action scale", self.scale, shape, MIN_MAGNITUDE)
        check_array("the action rate_limit", self.rate_limit, shape, MIN_MAGNITUDE)
        check_array("the action kp", self.kp, shape, 0)
        check_array("the action kd", self.kd, shape, 0)
        check_array("the action max_output", np.asarray(self.max_output), (), MIN_MAGNITUDE)
        if self.target_bounds is not None:
            check_array("the action target_bounds", self.target_bounds, (2, *shape))
