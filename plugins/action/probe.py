"""Probes a host that has a `gpufleet_*` variable, and stores its facts for the plan."""

from dataclasses import dataclass, field
from typing import Any

from ..module_utils._facts.host_facts import HostFacts
from ..module_utils._utils.serialization import deserialize, serialize, store_as
from ..plugin_utils._ansible import host_variables
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.topics import HOST_FACTS, INACTIVITY_TIMEOUT


@dataclass(frozen=True)
class ProbeOptions:
    timeout_seconds: int = field(default=60, metadata=store_as("patience"))
    """Seconds to wait for C(nvidia-smi), after which the MIG instances count as unknown."""


class ActionModule(GpufleetAction):
    options_type = ProbeOptions

    def run_action(self) -> dict[str, Any]:
        variable_names = host_variables.get_raw_variables(self.task_variables).keys()
        if not variable_names:
            return {"changed": False, "msg": "This host declares nothing, so it is not contacted."}
        if any(name.startswith("gpufleet_ec2") for name in variable_names) and not self._has_address():
            return {"changed": False, "msg": "This instance has no address yet, so it is not contacted."}
        has_slurm = any(name.startswith("gpufleet_slurm") for name in variable_names)
        arguments = serialize(self.parse_options(ProbeOptions)) | {"resources": has_slurm}
        result = self.call_module("gpufleet.stack.probe", arguments)
        facts = deserialize(HostFacts, result["machine"]) if "machine" in result else None
        HOST_FACTS.save_value(self.host_name, facts)
        INACTIVITY_TIMEOUT.save_value(self.host_name, self._task.timeout)
        return result

    def _has_address(self) -> bool:
        """Return whether the host has more than its name, which for an instance may resolve to another machine."""
        address = self.task_variables.get("ansible_host", self.host_name)
        return bool(address != self.host_name or self._connection.transport == "local")
