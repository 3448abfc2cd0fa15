"""Plans offline, and writes the users' guide for the hosts in the play."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, override

from ..module_utils._utils import filesystem
from ..module_utils._utils.serialization import PathOption, store_as
from ..plugin_utils import _guide
from ..plugin_utils._features.guide.ssh_routes import AccessConfigError, SshEndpoint
from ..plugin_utils._planner import HostPlan
from . import plan


@dataclass(frozen=True)
class GuideOptions:
    output_directory: PathOption = field(metadata=store_as("output"))
    """The directory to write into."""
    report: bool = False
    """Also return validation errors and findings as data."""


class ActionModule(plan.ActionModule):
    options_type = GuideOptions

    @override
    def get_task_options(self) -> plan.PlanOptions:
        return plan.PlanOptions(offline=True, report=self.parse_options(GuideOptions).report)

    @override
    def process_plans(self, plans: Mapping[str, HostPlan]) -> dict[str, Any]:
        play_plans = {name: plans[name] for name in self.task_variables["ansible_play_hosts_all"] if name in plans}
        fleet = next((host_plan.fleet for host_plan in play_plans.values() if host_plan.resolved), None)
        if not fleet:
            return {"failed": True, "msg": "No host's hardware is known. Run the site once, or set gpufleet_hardware."}
        declarations = {name: declaration for name, declaration in fleet.declarations.items() if name in play_plans}
        endpoints = {name: self._get_endpoint(name) for name in self.task_variables["groups"]["all"]}
        output_directory = self.parse_options(GuideOptions).output_directory
        try:
            files = _guide.render_guide(
                _guide.build_guide_context(replace(fleet, declarations=declarations), plans, endpoints)
            )
            texts = {Path(output_directory, name): text for name, text in files.items()}
            outdated_paths = [path for path, text in texts.items() if filesystem.read_regular_file(path) != text]
            for path in () if self._task.check_mode else outdated_paths:
                filesystem.write_file(path, texts[path])
        except (_guide.GuideError, AccessConfigError, OSError) as error:
            return {"failed": True, "msg": str(error)}
        return {"changed": bool(outdated_paths), "changes": [f"write {path}" for path in outdated_paths]}

    def _get_endpoint(self, name: str) -> SshEndpoint:
        variables = self.task_variables["hostvars"][name]
        port = variables.get("ansible_port")
        return SshEndpoint(str(variables.get("ansible_host") or name), int(port) if port else None)
