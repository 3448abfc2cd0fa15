"""Collects a host's checks, displays those that did not pass, and fails the host for the first failed layer."""

from dataclasses import dataclass, field
from typing import Any

from ansible.utils.display import Display

from ..module_utils._diagnostics.checks import find_first_failure, sort_checks
from ..module_utils._utils.serialization import serialize, store_as
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.doctor_topics import HOST_DIAGNOSTICS
from ..plugin_utils._diagnostics import pairing, plan_checks
from ..plugin_utils._findings import Finding


@dataclass(frozen=True)
class DiagnosisOptions:
    reports: tuple[dict[str, Any], ...]
    """The reports of M(gpufleet.stack.plan) that concern this host."""
    drift_result: dict[str, Any] = field(metadata=store_as("survey"))
    """The result of M(gpufleet.stack.survey), or a C(msg) that says why there is none."""


class ActionModule(GpufleetAction):
    options_type = DiagnosisOptions

    _requires_connection = False

    def run_action(self) -> dict[str, Any]:
        diagnostics, options = HOST_DIAGNOSTICS.require_value(self.host_name), self.parse_options(DiagnosisOptions)
        checks = list(diagnostics.checks)
        if diagnostics.peer and not diagnostics.is_paired:
            checks += pairing.report_unpaired_peer(diagnostics.peer)
        for report in options.reports:
            checks += plan_checks.build_plan_checks([Finding(**finding) for finding in report["findings"]])
        checks = sort_checks([*checks, *plan_checks.build_drift_checks(options.drift_result)])
        for check in checks:
            if check.state != "passed":
                Display().display(f"{check.state}: [{self.host_name}] {' '.join(str(check).split())}")
        result = {"checks": [serialize(check) for check in checks], "groups": list(self.task_variables["group_names"])}
        failed_check = find_first_failure(checks)
        return {"changed": False, **result, **({"failed": True, "msg": str(failed_check)} if failed_check else {})}
