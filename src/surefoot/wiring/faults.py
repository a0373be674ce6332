"""The types of a wiring error: a fixed change of the wiring, or a family with parameters to fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.wiring.hypothesis import Wiring

DEGREES_PER_RADIAN = 180 / np.pi


class Fault(NamedTuple):
    """One wiring error. `wiring` is the hypothesis that includes it."""

    cause: str
    finding: str  # a sentence for the user
    wiring: Wiring
    attenuates_noise: bool = False  # it shrinks a reading, which improves the fit to a noisy but correct log
    penalty: float = 0.0  # a relative increase of its error, so that a simpler fault wins a tie
    family: "FaultFamily | None" = None  # for a fitted fault, its family with the fitted parameters


class FaultFamily(NamedTuple):
    """Faults with continuous parameters. The best of `initial_parameters` is refined by Gauss-Newton."""

    make_fault: Callable[[np.ndarray], Fault]
    initial_parameters: Sequence[Sequence[float] | np.ndarray]
