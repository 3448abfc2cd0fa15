"""Queries which files of its prefixes a host uses, and stores the report for their writers."""

from dataclasses import dataclass
from typing import Any, Literal

from ..module_utils._resources.cleanup.usage import UsageQuery
from ..module_utils._utils.serialization import serialize
from ..plugin_utils._ansible import usage_reports
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.topics import HOST_PLAN


@dataclass(frozen=True)
class UsageOptions:
    purpose: Literal["preview", "toolkits", "images", "prune"]
    """The step that reads the report. Except for V(prune), a host is only contacted if a removal is pending."""


class ActionModule(GpufleetAction):
    options_type = UsageOptions

    def run_action(self) -> dict[str, Any]:
        purpose = self.parse_options(UsageOptions).purpose
        is_prune = purpose == "prune"
        relations = HOST_PLAN.require_value(self.host_name).prefix_relations
        writers = (name for name in relations.writers if is_prune or usage_reports.has_pending_removals(name))
        plans = filter(None, map(HOST_PLAN.load_value, writers))
        prefixes = [plan.prefix_relations.written_prefix for plan in plans if plan.prefix_relations.written_prefix]
        usage_reports.save_report(purpose, self.host_name, None)
        if not prefixes:
            return {"changed": False, "msg": "No prefix of this host has files to remove."}
        query = UsageQuery(
            prefixes=tuple(prefix.path for prefix in prefixes),
            local_homes=is_prune,
            network_homes=is_prune and relations.scans_network_homes,
            job_states=max(
                (prefix.job_states for prefix in prefixes if prefix.slurm_host == self.host_name), default=""
            ),
        )
        result = self.call_module("gpufleet.stack.usage", {"site": {"prefix": ""}, "usage": serialize(query)})
        usage_reports.save_report(purpose, self.host_name, result.pop("references", None))
        return result
