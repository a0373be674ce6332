"""Runs an adapter, validates its result, and records the data and time that it used."""

import copy
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from surefoot.adaptation.latent_search import adapt_by_search
from surefoot.adaptation.outcome import Outcome, validate_outcome
from surefoot.adaptation.problem import Problem
from surefoot.adaptation.target_logs import TargetLogs
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.settings import AdaptSettings
from surefoot.common.storage import Record
from surefoot.identification.twin import Twin
from surefoot.logs import Log
from surefoot.policies.base import Policy
from surefoot.policies.foundation.model import Model
from surefoot.worlds.tasks import Task, resolve_reward

MAX_FINE_TUNING_SECONDS = 86_400

Adapter = Callable[[Problem], Outcome | Policy]


class AdaptationResult(NamedTuple):
    """The adapted policy, and the adapter's input, whose cached twin a report can reuse."""

    policy: Policy  # with `task` and `evidence` set
    problem: Problem


def run_adapter(
    adapter: Adapter,
    model: Model,
    logs: Iterable[Log],
    task: Task,
    *,
    method: str,
    fine_tuning_seconds: float,
    twin: Twin | None,
    settings: AdaptSettings,
    seed: int,
) -> AdaptationResult:
    """Adapt `model` to `logs` for `task`. `method` is the adapter's name, for messages and the evidence."""
    start_time = time.perf_counter()
    reward = resolve_reward(task, model.world)
    if fine_tuning_seconds:
        _check_fine_tuning_supported(fine_tuning_seconds, adapter, method, model)
    model = model.with_reward_signals(reward)
    prompt = model.prompt(reward)
    problem = Problem(model, reward, prompt, TargetLogs(logs, model.world), settings, seed, twin)

    result = adapter(problem)
    try:
        outcome = validate_outcome(result, prompt)
    except SurefootError as error:
        raise SurefootError(f"the result of the adapter {method} is invalid: {error}") from error
    if fine_tuning_seconds:
        from surefoot.adaptation.fine_tuning import fine_tune_policy  # imports PyTorch

        outcome = fine_tune_policy(problem, outcome, fine_tuning_seconds)

    evidence = _build_evidence(problem, outcome, method, time.perf_counter() - start_time)
    policy = copy.copy(outcome.policy)
    # Not `setattr` or `replace`: a user's policy class may be a frozen dataclass, or no dataclass at all.
    vars(policy).update(task=prompt.task, evidence=evidence)
    return AdaptationResult(policy, problem)


def check_fine_tuning_seconds(seconds: float) -> None:
    """Raise `SurefootError` unless `seconds` is a valid value of `refine`."""
    if not 0 <= seconds <= MAX_FINE_TUNING_SECONDS:
        raise SurefootError(
            f"{format_argument('refine')} must be between 0 and {MAX_FINE_TUNING_SECONDS:,} seconds, "
            f"not {seconds}"
        )


def _check_fine_tuning_supported(seconds: float, adapter: Adapter, method: str, model: Model) -> None:
    argument = format_argument("refine")
    check_fine_tuning_seconds(seconds)
    if adapter is not adapt_by_search:
        raise SurefootError(
            f"{argument} fine-tunes the result of the default adapter, "
            f"so it cannot be combined with {format_argument('method', method)}"
        )
    if model.task_inference.is_goal_conditioned:
        raise SurefootError(f"{argument} needs a reward-conditioned model, and this one is goal-conditioned")


def _build_evidence(problem: Problem, outcome: Outcome, method: str, seconds: float) -> Record:
    """Return the adapted policy's `evidence`: the prompt's, the adapter's, and the resources used."""
    prompt_evidence = problem.prompt.evidence
    adapter_evidence = outcome.to_json()
    used_twin = problem.identification_steps > 0
    used_log = used_twin or problem.target_logs.was_read
    notes = [*prompt_evidence["notes"], *problem.target_logs.notes, *adapter_evidence["notes"]]
    return {
        **prompt_evidence,
        "method": method,
        **adapter_evidence,
        "notes": list(dict.fromkeys(notes)),
        "given": [name for name, was_used in (("log", used_log), ("twin", used_twin)) if was_used],
        "simulator_steps": adapter_evidence["simulator_steps"] + problem.identification_steps,
        "target_steps": problem.target_logs.num_transitions if used_log else 0,
        "seconds": seconds,
    }
