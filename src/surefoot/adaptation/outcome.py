"""The result of an adapter, and its validation."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record
from surefoot.evaluation.mean_estimate import MeanEstimate
from surefoot.evaluation.physical_metrics import format_metrics_table
from surefoot.policies.base import Policy, check_vector
from surefoot.policies.latent_policy import LatentPolicy


class PredictedReturns(NamedTuple):
    """Episode returns in the twin, before and after adaptation."""

    before: MeanEstimate
    after: MeanEstimate

    def to_json(self) -> Record:
        return {"before": self.before.to_json(), "after": self.after.to_json()}

    def format_finding(self) -> str:
        return f"Predicted return [95% interval]: {self.before} before, {self.after} after"


@dataclass(frozen=True)
class Outcome:
    """The result of an adapter. Every field but `policy` is reported in the adapted policy's `evidence`.

    Args:
        policy: The adapted policy.
        evidence: The adapter's own diagnostics, as plain JSON. It may also give any field below by its key.
        adapted: Whether the policy differs from the zero-shot one, or None to leave that unreported.
        verdict: One sentence on whether the policy was adapted, and why.
        findings: The lines that printing the policy shows, before `metrics` and `warnings`.
        notes: Warnings for the user.
        predicted: The returns in the twin, before and after adaptation.
        metrics: The physical metrics in the twin, by "before" and "after".
        warnings: The signs that `policy` does not do its task in the twin, as sentences.
        simulator_steps: Control steps that the adapter simulated, excluding the fit of the twin.
        live_steps: Control steps on the target robot from which the policy learns in each episode.
    """

    policy: Policy
    evidence: Record = field(default_factory=dict)
    _: KW_ONLY
    adapted: bool | None = None
    verdict: str | None = None
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()
    predicted: PredictedReturns | None = None
    metrics: Mapping[str, Record] | None = None
    warnings: Sequence[str] | None = None
    simulator_steps: int = 0
    live_steps: int | None = None

    def to_json(self) -> Record:
        """Return `evidence` and the other fields that are set. `notes` and `simulator_steps` always are."""
        findings = list(self.findings)
        if self.metrics:
            findings += ["Predicted physical metrics:", *format_metrics_table(self.metrics)]
        findings += [f"Warning: {warning}." for warning in self.warnings or ()]
        optional_entries = {
            "adapted": self.adapted,
            "verdict": self.verdict,
            "findings": findings or None,
            "predicted": self.predicted and self.predicted.to_json(),
            "metrics": self.metrics and dict(self.metrics),
            "warnings": None if self.warnings is None else list(self.warnings),
            "live_steps": self.live_steps,
        }
        return {
            **self.evidence,
            **{key: value for key, value in optional_entries.items() if value is not None},
            "notes": [*self.notes, *self.evidence.get("notes", ())],
            "simulator_steps": self.simulator_steps + self.evidence.get("simulator_steps", 0),
        }


def validate_outcome(result: object, prompt: LatentPolicy) -> Outcome:
    """Return an adapter's `result`, which may be a bare policy, as an `Outcome`.

    Raises `SurefootError` unless the policy runs in the world of `prompt`, and can be saved and exported.
    """
    policy = result.policy if isinstance(result, Outcome) else result
    if not isinstance(policy, Policy):
        raise SurefootError(f"expected a Policy, or an Outcome that holds one, not {type(policy).__name__}")
    policy.check_world(prompt.world)
    if policy.commands != prompt.commands:
        raise SurefootError(
            f"its commands are {policy.commands or 'none'}, and the task's are {prompt.commands or 'none'}; "
            "derive it from problem.policy"
        )
    if isinstance(policy, LatentPolicy):
        policy.check_exportable()
        if policy.actor is prompt.actor:
            check_vector("latent", policy.latent, len(prompt.latent))
    outcome = result if isinstance(result, Outcome) else Outcome(policy)
    if not isinstance(outcome.evidence, Mapping):
        raise SurefootError(f"its evidence must be a dict, not a {type(outcome.evidence).__name__}")
    return outcome
