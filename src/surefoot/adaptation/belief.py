"""Adapters that infer the dynamics context from the log with the model's belief encoder.

They need no twin and take milliseconds, but no rollout verifies their result.
"""

from dataclasses import dataclass

import numpy as np

from surefoot.adaptation.outcome import Outcome
from surefoot.adaptation.problem import Problem
from surefoot.policies.belief_encoder import extract_transition_features
from surefoot.policies.foundation.model import Model
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.worlds.capabilities import HasDynamicsParameters

MIN_LOG_WINDOWS = 0.5  # the shortest usable log, in belief windows
MAX_TRANSITIONS = 20_000  # a longer log is subsampled in whole windows
MAX_MEDIAN_OOD_SCORE = 1.0  # over a log's windows; above it, the whole log is rejected
MAX_WINDOW_OOD_SCORE = 10.0  # above it, one window is dropped

# A change is reported if it exceeds both of these.
INTERVAL_STDS = 2.0
MIN_CONTEXT_CHANGE = 0.08  # in context units, which are normalized by the training range
RANGE_EDGE_FRACTION = 0.9  # a context beyond this fraction of its bound may be saturated


@dataclass(frozen=True)
class LogEncoding:
    """The belief encoder's summary of a log."""

    evidence: np.ndarray | None  # (evidence_dim,), summed over the log; None if the log is rejected
    warning: str = ""  # why the log, or a part of it, is rejected


def encode_log(problem: Problem) -> LogEncoding:
    """Sum the belief's evidence over the log, without its out-of-distribution windows."""
    belief = problem.model.belief
    window_length = belief.window_length
    features = extract_transition_features(problem.target_logs.read_observations())
    min_steps = round(MIN_LOG_WINDOWS * window_length)
    if len(features) < min_steps:
        return LogEncoding(
            None, f"the log is too short for the belief: it has {len(features)} steps, and needs {min_steps}"
        )
    if len(features) > MAX_TRANSITIONS:
        num_windows = MAX_TRANSITIONS // window_length + 1
        window_starts = np.linspace(0, len(features) - window_length, num_windows).astype(int)
        features = features[(window_starts[:, None] + np.arange(window_length)).ravel()]

    windows = np.array_split(belief.compute_evidence(features), max(1, len(features) // window_length))
    ood_scores = belief.compute_ood_scores(np.stack([window.sum(axis=0) for window in windows]))
    if not np.median(ood_scores) <= MAX_MEDIAN_OOD_SCORE:  # also rejects NaN
        return LogEncoding(
            None,
            "the log is unlike anything that the belief was trained on; the dynamics may be outside its "
            "training ranges, or the log's units, signs or timing may be wrong",
        )
    valid_windows = [windows[index] for index in np.flatnonzero(ood_scores < MAX_WINDOW_OOD_SCORE)]
    dropped_fraction = 1 - len(valid_windows) / len(windows)
    warning = f"{dropped_fraction:.0%} of the log is out of distribution for the belief, and is ignored"
    return LogEncoding(
        belief.sum_evidence(np.concatenate(valid_windows)), warning if dropped_fraction else ""
    )


def adapt_by_belief(problem: Problem) -> Outcome:
    """Return the prompt with its context fixed at the one inferred from the log."""
    encoding = encode_log(problem)
    if encoding.evidence is None:
        return _make_unadapted_outcome(problem.prompt, f"Unadapted: {encoding.warning}.")
    policy = problem.policy(context=problem.model.belief.infer_context(encoding.evidence))
    return _make_adapted_outcome(problem.model, policy, encoding.evidence, encoding.warning)


def adapt_by_online_belief(problem: Problem) -> Outcome:
    """Return the prompt with a belief that starts each episode from the log and is updated at every step."""
    encoding = encode_log(problem)
    belief = problem.model.belief
    if encoding.evidence is None:
        policy = problem.prompt.with_online_belief(belief, belief.empty_evidence)
        return _make_unadapted_outcome(
            policy, f"It starts each episode with no evidence: {encoding.warning}."
        )
    policy = problem.prompt.with_online_belief(belief, encoding.evidence)
    return _make_adapted_outcome(problem.model, policy, encoding.evidence, encoding.warning)


def _make_unadapted_outcome(policy: LatentPolicy, verdict: str) -> Outcome:
    return Outcome(policy, adapted=False, verdict=verdict, findings=[verdict])


def _make_adapted_outcome(model: Model, policy: LatentPolicy, evidence: np.ndarray, warning: str) -> Outcome:
    """If the context encodes named dynamics parameters, also report their estimates and clear changes."""
    notes = [warning] if warning else []
    ranges = model.told
    if ranges is None or not isinstance(model.world, HasDynamicsParameters):
        return Outcome(policy, adapted=True, notes=notes)

    context = policy.context
    context_low, context_high = ranges.context_bounds
    half_width = INTERVAL_STDS * model.belief.compute_context_std(evidence)
    nominal_values = ranges.decode_context(model.world, np.zeros_like(context))
    lower_values = ranges.decode_context(
        model.world, np.clip(context - half_width, context_low, context_high)
    )
    upper_values = ranges.decode_context(
        model.world, np.clip(context + half_width, context_low, context_high)
    )
    is_saturated = (context < RANGE_EDGE_FRACTION * context_low) | (
        context > RANGE_EDGE_FRACTION * context_high
    )
    is_changed = np.abs(context) > np.maximum(np.where(is_saturated, 0, half_width), MIN_CONTEXT_CHANGE)

    estimates = {}
    change_lines = []
    for index, (name, (value, unit)) in enumerate(ranges.decode_context(model.world, context).items()):
        low = lower_values[name][0]
        high = upper_values[name][0]
        estimates[name] = {"value": value, "low": low, "high": high, "unit": unit}
        if is_changed[index]:
            change = f"{nominal_values[name][0]:.3g} -> {value:.3g} [{low:.3g}, {high:.3g}] {unit}".rstrip()
            suffix = ", or beyond: its training range ends here" if is_saturated[index] else ""
            change_lines.append(f"  {name} {change}{suffix}")
    heading = (
        "Approximate changes that the belief infers:"
        if change_lines
        else "The belief finds no clear change; identify can find smaller ones."
    )
    return Outcome(
        policy, {"believed": estimates}, adapted=True, findings=[heading, *change_lines], notes=notes
    )
