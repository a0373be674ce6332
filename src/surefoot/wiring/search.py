"""The search for the single wiring error that best explains a log, by successive halving."""

import numpy as np

from surefoot.wiring import nuisance
from surefoot.wiring.faults import Fault, FaultFamily
from surefoot.wiring.hypothesis import Wiring, WiringScorer, compute_mean_errors, compute_step_errors
from surefoot.wiring.joint_faults import JointFaults
from surefoot.wiring.signal_faults import SignalFaults

SCREENING_STEP_COUNT = 5  # the steps on which every fault is compared
SHORTLIST_SIZE = 40
SHORTLIST_STEP_COUNT = 32
FINALIST_COUNT = 4  # compared on all sampled steps, each with its own clock phases and unlogged inputs
FIT_STEP_COUNT = 16
REFIT_STEP_COUNT = 64  # for a finalist
MAX_REFIT_COUNT = 3
MAX_FIT_ITERATIONS = 4
MIN_FIT_PROGRESS = 0.1  # the relative decrease of the error below which a fit stops


def _list_faults(scorer: WiringScorer, wiring: Wiring) -> tuple[list[list[Fault]], list[FaultFamily]]:
    """Return the possible additions to `wiring`: three groups of fixed faults, and the families."""
    joints = JointFaults(scorer, wiring)
    signals = SignalFaults(scorer, wiring, joints.position_columns, joints.velocity_columns)
    static_faults = [
        *joints.iterate_order_faults(),
        *joints.iterate_sign_faults(),
        *joints.iterate_unit_faults(),
        *signals.iterate_axis_faults(),
    ]
    groups = [static_faults, [*signals.iterate_timing_faults()], [*signals.iterate_memory_faults()]]
    return groups, [*joints.iterate_families(), *signals.iterate_families()]


def reapply_fault(scorer: WiringScorer, wiring: Wiring, fault: Fault) -> Fault | None:
    """Return the fixed `fault` on top of another `wiring`, or None if it is no candidate there."""
    groups, _ = _list_faults(scorer, wiring)
    matches = (other for group in groups for other in group if other.finding == fault.finding)
    return next((_fit_nuisance_parameters(scorer, match) for match in matches), None)


def find_best_faults(scorer: WiringScorer, wiring: Wiring) -> list[tuple[Fault, float]]:
    """Return the best additions of one fault to `wiring`, each with its error."""
    (static_faults, timing_faults, memory_faults), families = _list_faults(scorer, wiring)
    ranker = _FaultRanker(scorer, wiring)
    shortlist = [
        *ranker.select_faults(static_faults, SCREENING_STEP_COUNT, SHORTLIST_SIZE),
        *ranker.select_faults(timing_faults, 2 * SCREENING_STEP_COUNT, SHORTLIST_SIZE // 6),
        *ranker.select_faults(memory_faults, 2 * SCREENING_STEP_COUNT, SHORTLIST_SIZE // 6),
        *(ranker.fit_family(family, FIT_STEP_COUNT) for family in families),
    ]
    finalists = []
    for fault in ranker.select_faults(shortlist, SHORTLIST_STEP_COUNT, FINALIST_COUNT):
        fault = _fit_nuisance_parameters(scorer, fault)
        for _ in range(MAX_REFIT_COUNT):  # the clock phases and the parameters depend on each other
            if not fault.family:
                break
            clock_offsets = fault.wiring.clock_offsets
            fault = ranker.fit_family(_keep_nuisance_parameters(fault.family, fault.wiring), REFIT_STEP_COUNT)
            fault = _fit_nuisance_parameters(scorer, fault)
            if np.array_equal(clock_offsets, fault.wiring.clock_offsets):
                break
        finalists.append(fault)
    return [(fault, scorer.compute_error(fault.wiring)) for fault in finalists]


def _fit_nuisance_parameters(scorer: WiringScorer, fault: Fault) -> Fault:
    candidates = [fault.wiring, nuisance.fit_clock(scorer, fault.wiring)]
    wiring = nuisance.select_best(scorer, candidates, SHORTLIST_STEP_COUNT)
    return fault._replace(wiring=nuisance.fit_unlogged_inputs(scorer, wiring))


def _keep_nuisance_parameters(family: FaultFamily, wiring: Wiring) -> FaultFamily:
    """Return `family` with the clock phases and the estimated inputs of `wiring` in all of its faults."""

    def make_fault(parameters: np.ndarray) -> Fault:
        fault = family.make_fault(parameters)
        return fault._replace(wiring=fault.wiring.with_estimates_from(wiring))

    return family._replace(make_fault=make_fault)


class _FaultRanker:
    """Ranks faults by the part of their residuals that no change of the unlogged inputs would remove."""

    def __init__(self, scorer: WiringScorer, wiring: Wiring) -> None:
        self._scorer = scorer
        self._basis = None
        if len(scorer.unlogged_columns):
            self._basis = np.linalg.qr(nuisance.compute_input_jacobian(scorer, wiring)[1]).Q

    def _compute_residuals(self, faults: list[Fault], count: int) -> np.ndarray:
        residuals = self._scorer.compute_residuals([fault.wiring for fault in faults], count)
        if self._basis is None:
            return residuals
        basis = self._basis[:count]
        return residuals - (basis @ (basis.mT @ residuals[..., None]))[..., 0]

    def _compute_errors(self, faults: list[Fault], count: int) -> np.ndarray:
        return compute_mean_errors(self._compute_residuals(faults, count))

    def select_faults(self, faults: list[Fault], count: int, max_faults: int) -> list[Fault]:
        """Return the `max_faults` of `faults` with the lowest errors on `count` steps."""
        if len(faults) <= max_faults:
            return faults
        errors = self._compute_errors(faults, count) * [1 + fault.penalty for fault in faults]
        return [faults[index] for index in np.argsort(errors, kind="stable")[:max_faults]]

    def fit_family(self, family: FaultFamily, count: int) -> Fault:
        """Return the fault of `family` with the lowest error on `count` steps, by Gauss-Newton."""

        def select_parameters(candidates: np.ndarray) -> tuple[np.ndarray, float]:
            errors = self._compute_errors([*map(family.make_fault, candidates)], count)
            return candidates[errors.argmin()], errors.min()

        parameters, error = select_parameters(np.array(family.initial_parameters, float))
        for _ in range(MAX_FIT_ITERATIONS):
            step_size = 0.005 * max(1.0, np.abs(parameters).max())
            points = np.vstack([parameters, parameters + step_size * np.eye(len(parameters))])
            residuals = np.nan_to_num(self._compute_residuals([*map(family.make_fault, points)], count))
            step_errors = compute_step_errors(residuals[0])[:, None]
            weights = 1 / np.maximum(step_errors, np.median(step_errors) + 1e-9)  # outliers count less
            residuals = (residuals * weights).reshape(len(points), -1)
            jacobian = (residuals[1:] - residuals[0]).T / step_size
            change = nuisance.solve_damped_least_squares(jacobian, residuals[0])
            previous_error = error
            parameters, error = select_parameters(parameters - np.outer([0, 1, 0.4], change))
            if error >= (1 - MIN_FIT_PROGRESS) * previous_error:
                break
        return family.make_fault(parameters)._replace(family=family._replace(initial_parameters=[parameters]))
