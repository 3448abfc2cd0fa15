"""Lists the files of absent toolkits and images that a run would delete, given the hosts' usage reports."""

from typing import Any

from ..module_utils._core.drift import DriftReport
from ..module_utils._utils.serialization import deserialize
from ..plugin_utils._ansible import usage_reports
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._planner.prefix_plan import REMOVALS_ROLE


class ActionModule(GpufleetAction):
    def run_action(self) -> dict[str, Any]:
        if not (arguments := usage_reports.load_removal_arguments("preview", self.host_name)):
            return {"changed": False, "work": {}}
        resource = {"role": REMOVALS_ROLE, "spec": {"removals": arguments["removals"]}}
        result = self.call_module("gpufleet.stack.survey", {"site": arguments["site"], "resources": [resource]})
        report = deserialize(DriftReport, result.pop("drift", {}))
        return result | {"work": report.pending_changes}
