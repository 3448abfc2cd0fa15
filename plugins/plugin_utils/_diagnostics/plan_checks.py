"""Converts a host's plan findings and drift detection result to doctor checks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._diagnostics.checks import Check, CheckState
from ...module_utils._utils.formatting import format_truncated_list
from .._findings import Finding

_STATE_BY_SEVERITY: Mapping[str, CheckState] = {"error": "failed", "warning": "warning", "unknown": "unchecked"}


def build_plan_checks(findings: Sequence[Finding]) -> list[Check]:
    """Return a check for each of `findings` that is not a note, or one passed check if there is none."""
    checks = [
        Check(_STATE_BY_SEVERITY[finding.severity], finding.message, finding.fix, "plan")
        for finding in findings
        if finding.severity != "note"
    ]
    return checks or [Check("passed", "The parts of the stack fit.", layer="plan")]


def build_drift_checks(drift_result: Mapping[str, Any]) -> Iterator[Check]:
    """Yield the checks for `drift_result`, which has the key `msg` if drift detection failed or did not run."""
    if "msg" in drift_result:
        yield Check("unchecked", f"Not checked: {drift_result['msg']}", layer="drift")
        return
    changes = [change for role_changes in drift_result["work"].values() for change in role_changes]
    warnings = [Finding(**fields) for fields in drift_result.get("findings", ()) if fields["severity"] == "warning"]
    yield from (Check("warning", finding.message, finding.fix, "drift") for finding in warnings)
    if changes:
        message = f"The host differs from its declaration. A run would {format_truncated_list(changes)}."
        yield Check("warning", message, "Run `gpufleet apply`.", "drift")
    elif not (drift_result["notices"] or warnings):
        yield Check("passed", "The host is as declared.", layer="drift")
    yield from (Check("warning", notice, layer="drift") for notice in drift_result["notices"])
