"""The result of the wiring check."""

from dataclasses import dataclass

from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record


class UncheckableLogError(SurefootError):
    """The log lacks the channels or the control steps for a replay, so it shows nothing about the wiring."""


@dataclass(frozen=True)
class WiringReport:
    """The result of `check_wiring`. Each error is a trimmed mean over steps of the RMS over actuators.

    Attributes:
        findings: A sentence for each cause of a difference. It is empty if the wiring is consistent.
        causes: The kind of each finding, such as "joint order", "sign", "latency" or "unexplained".
        error: The difference between the policy's targets and the logged ones, in actuator units.
        remaining_error: That difference once the findings are accounted for.
        tolerance: The difference that sensor noise can explain.
        steps: The number of control steps that were compared.
        notes: What was estimated because the log lacks it.
    """

    findings: list[str]
    causes: list[str]
    error: float
    remaining_error: float
    tolerance: float
    steps: int
    notes: list[str]

    @property
    def consistent(self) -> bool:
        """Whether the logged targets are those of the policy, run correctly on the logged readings."""
        return not self.findings

    def to_json(self) -> Record:
        """Return the attributes and `consistent` as JSON-serializable values."""
        return {
            "consistent": self.consistent,
            "findings": self.findings,
            "causes": self.causes,
            "error": self.error,
            "remaining_error": self.remaining_error,
            "tolerance": self.tolerance,
            "steps": self.steps,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        heading = (
            f"{'Consistent' if self.consistent else 'Inconsistent'}: over {self.steps} steps, the logged "
            f"targets differ from the policy's by {self.error:.2g}; "
            f"sensor noise explains up to {self.tolerance:.2g}."
        )
        lines = [heading, *(f"  {finding}" for finding in self.findings)]
        if self.remaining_error < self.error:
            lines.append(f"With that accounted for, they differ by {self.remaining_error:.2g}.")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])
