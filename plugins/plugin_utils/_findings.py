"""Defines findings and the verdict that is computed from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ..module_utils._utils.redaction import redact_text

Severity = Literal["error", "unknown", "warning", "note"]
Verdict = Literal["fails", "unknown", "warns", "works"]

GPU_MISSING_CODE = "gpu-missing"
UNCHECKED_CODE = "passed-over"

# The planner's codes that are valid in gpufleet_accept. Each feature lists its codes in `warning_codes`.
PLAN_WARNING_CODES = frozenset({GPU_MISSING_CODE, UNCHECKED_CODE})

_VERDICTS: dict[Severity, Verdict] = {"error": "fails", "unknown": "unknown", "warning": "warns"}


@dataclass(frozen=True)
class Finding:
    """A conflict, a risk or an unknown, with a message that gives the versions and a fix.

    Secrets are redacted from both.
    """

    severity: Severity
    code: str
    message: str
    fix: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact_text(self.message))
        object.__setattr__(self, "fix", redact_text(self.fix))

    @property
    def stops_run(self) -> bool:
        """Return whether the finding blocks changes on all hosts. A missing GPU fails only its own host."""
        return self.severity == "error" and self.code != GPU_MISSING_CODE

    def __str__(self) -> str:
        return f"{self.message} {self.fix} [{self.code}]"


def compute_verdict(findings: Iterable[Finding]) -> Verdict:
    """Return the verdict for the highest severity in `findings`. Notes are ignored."""
    severities = {finding.severity for finding in findings}
    return next((verdict for severity, verdict in _VERDICTS.items() if severity in severities), "works")
