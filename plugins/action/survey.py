"""Detects the drift of a host from its whole plan, and stores which roles have pending changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..module_utils._core.drift import DriftReport
from ..module_utils._core.resource_type import ResourceType
from ..module_utils._resource_types import RESOURCE_TYPES
from ..module_utils._utils.serialization import deserialize, serialize
from ..plugin_utils._ansible import usage_reports
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.run_store import ALL_HOSTS
from ..plugin_utils._ansible.topics import (
    GRANTS_PLAN,
    HAS_REVOCATIONS,
    HOST_DRIFT,
    HOST_PLAN,
    HostDrift,
    StoredHostPlan,
    StoredRolePlan,
    hash_module_call,
)
from ..plugin_utils._findings import Finding
from ..plugin_utils._planner.prefix_plan import REMOVALS_ROLE


class _SerializedResource(NamedTuple):
    role_plan: StoredRolePlan
    resource_type: ResourceType[Any]
    spec: Any  # serialized


class ActionModule(GpufleetAction):
    def run_action(self) -> dict[str, Any]:
        plan = HOST_PLAN.require_value(self.host_name)
        if plan.error_message:
            return {"failed": True, "msg": plan.error_message}
        resources = self._list_resources(plan)
        result: dict[str, Any] = {"changed": False, "notices": []}
        if resources:
            result |= self._call_drift_module(plan, resources)
        report = deserialize(DriftReport, result.pop("drift", {}))
        if report.pending_changes.pop(REMOVALS_ROLE, None):  # undecided until the other hosts have reported
            usage_reports.mark_pending_removals(self.host_name)
        result["work"] = report.pending_changes
        result["findings"] = serialize(self._display_findings(result.get("findings", ())))
        self.display_notices(plan.notices)
        result["notices"] += plan.notices
        if not result.get("failed"):
            HOST_DRIFT.save_value(self.host_name, _build_host_drift(plan, resources, report))
        if report.revocations:
            HAS_REVOCATIONS.save_value(ALL_HOSTS, True)
        return result

    def _list_resources(self, plan: StoredHostPlan) -> list[_SerializedResource]:
        role_plans, grants = plan.role_plans, GRANTS_PLAN.load_value(self.host_name)
        if grants and (role_plans or grants.specs["grants"]["site_id"]):
            role_plans = (grants, *role_plans)
        return [
            _SerializedResource(role_plan, RESOURCE_TYPES[name], spec)
            for role_plan in role_plans
            for name, spec in role_plan.specs.items()
        ]

    def _call_drift_module(self, plan: StoredHostPlan, resources: Sequence[_SerializedResource]) -> dict[str, Any]:
        secrets = self.get_secrets(
            (resource.resource_type.spec_type, resource.spec)
            for resource in resources
            if resource.resource_type.needs_secrets_to_plan
        )
        elements = []
        for role_plan, resource_type, spec in resources:
            settings = role_plan.settings
            if settings and resource_type.applies_revocations:
                settings = settings | {"keys": secrets}
            elements.append({"role": role_plan.role_name, "site": settings, "spec": {resource_type.name: spec}})
        return self.call_module(
            "gpufleet.stack.survey", {"site": plan.settings | {"keys": secrets}, "resources": elements}
        )

    def _display_findings(self, rows: Sequence[Sequence[str]]) -> list[Finding]:
        """Return the host's warnings, as notes where gpufleet_accept has their code."""
        accepted_codes = self.load_declaration().accept if rows else ()
        findings = [
            Finding("note" if code in accepted_codes else "warning", code, text, fix) for code, text, fix in rows
        ]
        self.display_notices(str(finding) for finding in findings if finding.severity == "warning")
        return findings


def _build_host_drift(plan: StoredHostPlan, resources: Sequence[_SerializedResource], report: DriftReport) -> HostDrift:
    pending_modules: dict[str, list[str]] = {role_name: [] for role_name in report.pending_changes}
    for role_plan, resource_type, _ in (resources[index] for index in report.drifted_indexes):
        if role_plan.role_name in pending_modules:
            pending_modules[role_plan.role_name].append(resource_type.name)
    converged = (resources[index] for index in report.converged_indexes)
    converged_calls = [
        hash_module_call(plan.get_settings(role_plan), spec)
        for role_plan, resource_type, spec in converged
        if not resource_type.applies_revocations  # the lookup changes that spec
    ]
    return HostDrift(pending_modules, converged_calls, report.revocations)
