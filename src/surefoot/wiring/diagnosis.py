"""The wiring check: from a policy and a log to the causes of any difference between their targets."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.common.threads import use_single_blas_thread
from surefoot.logs.log import Log
from surefoot.policies.base import Policy
from surefoot.wiring import nuisance
from surefoot.wiring.faults import Fault
from surefoot.wiring.hypothesis import Wiring, WiringScorer
from surefoot.wiring.logged_steps import MAX_RATE_ERROR, LoggedSteps
from surefoot.wiring.replay import create_replay
from surefoot.wiring.report import UncheckableLogError, WiringReport
from surefoot.wiring.search import find_best_faults, reapply_fault

MAX_SEARCH_ROUNDS = 3
NOISE_MARGIN = 1.5  # the tolerance, as a multiple of the error that the policy's sensor noise causes
NEGLIGIBLE_FRACTION = 0.03  # of the tolerance: a smaller error is rounding
PARTIAL_FIT_PENALTY = 0.25  # a fitted fault can absorb a part of other errors, which a fixed one cannot
MAX_SKIPPING_RATIO = 0.87  # of the errors with and without skipped steps, below which the logger skips them
MIN_TOLERANCE = 1e-3  # in actuator units
# A fault is accepted if it leaves at most this fraction of the error:
MAX_ERROR_RATIO = 0.8
MAX_TENTATIVE_RATIO = 0.95  # if a later fault then does better, since errors can mask each other
MAX_ATTENUATION_RATIO = 0.1  # if it shrinks a reading, and noise could explain the error
MAX_PARTIAL_RATIO = 0.5  # if a part of the error stays unexplained


class _Explanation(NamedTuple):
    """An accepted fault, and the errors before and after it."""

    fault: Fault
    previous_error: float
    error: float

    @property
    def error_ratio(self) -> float:
        return self.error / self.previous_error


def diagnose_wiring(policy: Policy, log: Log) -> WiringReport:
    """Return the wiring errors that `log` shows, given that `policy` produced its targets.

    Raises:
        UncheckableLogError: If the log lacks the channels or the control steps for a replay.
    """
    replay = create_replay(policy)
    steps = LoggedSteps(log, replay.world, list(policy.commands), replay.action_names)
    with use_single_blas_thread(), np.errstate(all="ignore"):  # a wrong hypothesis may overflow
        return _diagnose_wiring(WiringScorer(replay, steps))


def require_consistent_wiring(policy: Policy, logs: Iterable[Log]) -> list[str]:
    """Raise `SurefootError` if a log of `policy` shows a wiring error. Return notes on unchecked logs."""
    notes = []
    for log in logs:
        try:
            report = diagnose_wiring(policy, log)
        except UncheckableLogError as error:
            notes.append(f"the wiring was not checked: {error}")
            continue
        if not report.consistent:
            raise SurefootError(
                f"{log.name} shows a wiring error; correct it, and record a new log. "
                f"{' '.join(report.findings)}"
            )
    return notes


def _diagnose_wiring(scorer: WiringScorer) -> WiringReport:
    steps = scorer.steps
    period = scorer.replay.world.period
    rate_ratio = steps.interval / period
    has_other_rate = abs(rate_ratio - 1) > MAX_RATE_ERROR
    clock_rates = [1.0, rate_ratio] if has_other_rate else [1.0]  # a clock counts steps, or reads the time
    candidates = [
        nuisance.fit_timing(scorer, replace(scorer.nominal, clock_rate=rate)) for rate in clock_rates
    ]
    wiring = nuisance.fit_unlogged_inputs(scorer, nuisance.select_best(scorer, candidates, 64))
    error = scorer.compute_error(wiring)
    tolerance = _compute_tolerance(scorer, wiring)

    findings = []
    notes = list(steps.notes)
    if unlogged_names := [steps.input_names[column] for column in scorer.unlogged_columns]:
        notes.append(f"{format_names(unlogged_names)} are not logged, so they were estimated and not checked")
    if has_other_rate and _is_rate_of_policy(scorer, wiring, rate_ratio):
        rates = f"{1 / steps.interval:.3g} Hz, but it was trained for {1 / period:.3g} Hz"
        findings.append(("rate", f"The control rate is wrong: the policy runs at {rates}."))
    elif has_other_rate:
        notes.append(f"the log has a row every {steps.interval:.3g} s, so the control rate was not checked")

    explanations = _explain_error(scorer, wiring, error)
    while explanations and explanations[-1].error_ratio > MAX_ERROR_RATIO:
        explanations.pop()
    remaining_error = explanations[-1].error if explanations else error
    wiring = explanations[-1].fault.wiring if explanations else wiring
    is_explained = remaining_error <= _compute_tolerance(scorer, wiring)
    if not is_explained:
        explanations = list(
            itertools.takewhile(lambda entry: entry.error_ratio <= MAX_PARTIAL_RATIO, explanations)
        )
        remaining_error = explanations[-1].error if explanations else error
    findings += [(entry.fault.cause, entry.fault.finding) for entry in explanations]
    if not is_explained:
        findings.append(("unexplained", _describe_unexplained_error(scorer, wiring, remaining_error)))
    return WiringReport(
        findings=[finding for _, finding in findings],
        causes=[cause for cause, _ in findings],
        error=error,
        remaining_error=remaining_error,
        tolerance=tolerance,
        steps=len(scorer.sampled_steps),
        notes=notes,
    )


def _compute_tolerance(scorer: WiringScorer, wiring: Wiring) -> float:
    return max(NOISE_MARGIN * scorer.compute_noise_error(wiring), MIN_TOLERANCE)


def _is_rate_of_policy(scorer: WiringScorer, wiring: Wiring, rate_ratio: float) -> bool:
    """Return whether the logged steps are all of the policy's steps, and not a slower logger's samples.

    If steps were skipped, the policy's previous target lies between two logged ones.
    """
    if rate_ratio < 1 or not scorer.steps.is_every_row_a_step:
        return True
    error = scorer.compute_error(wiring)
    skipping = nuisance.fit_unlogged_inputs(scorer, replace(wiring, feedback_age=1 / rate_ratio))
    skipping_error = scorer.compute_error(skipping)
    if skipping_error == error:  # the policy does not read its previous target
        return False
    if skipping_error < MAX_SKIPPING_RATIO * error or error > _compute_tolerance(scorer, wiring):
        raise UncheckableLogError(
            f"{scorer.steps.name} has a row every {scorer.steps.interval:.3g} s, but the policy must run "
            f"every {scorer.replay.world.period:g} s; run it at that rate, and log every control step"
        )
    return True


def _explain_error(scorer: WiringScorer, initial_wiring: Wiring, initial_error: float) -> list[_Explanation]:
    """Return the faults that reduce `initial_error`, found greedily."""
    explanations: list[_Explanation] = []
    for _ in range(MAX_SEARCH_ROUNDS):
        wiring = explanations[-1].fault.wiring if explanations else initial_wiring
        error = explanations[-1].error if explanations else initial_error
        if not (explanation := _find_next_explanation(scorer, wiring, error)):
            break
        explanations.append(explanation)
        if not explanation.fault.family and any(entry.fault.family for entry in explanations):
            # The parameters that were fitted without this fault are biased, so the next round refits them.
            fixed_faults = [entry.fault for entry in explanations if not entry.fault.family]
            explanations = _reapply_faults(scorer, initial_wiring, initial_error, fixed_faults)
    return explanations


def _reapply_faults(
    scorer: WiringScorer, wiring: Wiring, error: float, faults: list[Fault]
) -> list[_Explanation]:
    explanations = []
    for fault in faults:
        if reapplied := reapply_fault(scorer, wiring, fault):
            wiring = reapplied.wiring
            explanations.append(_Explanation(reapplied, error, scorer.compute_error(wiring)))
            error = explanations[-1].error
    return explanations


def _find_next_explanation(scorer: WiringScorer, wiring: Wiring, error: float) -> _Explanation | None:
    """Return the fault that reduces the `error` of `wiring` the most, or None if none does so clearly."""
    tolerance = _compute_tolerance(scorer, wiring)
    negligible_error = NEGLIGIBLE_FRACTION * tolerance
    if error <= negligible_error:
        return None
    accepted = []
    for fault, new_error in find_best_faults(scorer, wiring):
        max_ratio = MAX_ATTENUATION_RATIO if fault.attenuates_noise else MAX_ERROR_RATIO
        max_ratio = max_ratio if error <= tolerance else MAX_TENTATIVE_RATIO
        # Better clock phases or estimates are no evidence for the fault that they were fitted with.
        reference = min(error, scorer.compute_error(wiring.with_estimates_from(fault.wiring)))
        if new_error <= max_ratio * reference and reference - new_error > negligible_error:
            accepted.append(_Explanation(fault, error, new_error))

    def compute_cost(entry: _Explanation) -> float:
        is_partial_fit = entry.fault.family and entry.error > tolerance
        return (entry.error + negligible_error) * (
            1 + entry.fault.penalty + PARTIAL_FIT_PENALTY * bool(is_partial_fit)
        )

    return min(accepted, key=compute_cost, default=None)


def _describe_unexplained_error(scorer: WiringScorer, wiring: Wiring, error: float) -> str:
    joint_errors = np.abs(scorer.compute_residuals([wiring])[0]).mean(axis=0)
    names = [scorer.replay.action_names[index] for index in np.argsort(-joint_errors)[:3]]
    return (
        f"The logged targets differ from the policy's by {error:.2g}, most for {format_names(names)}, and no "
        "known wiring error explains it. Check that this policy produced the log, and that the log's "
        "commands are joint targets."
    )
