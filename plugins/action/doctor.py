"""Runs the doctor's checks on a host, and stores them for the diagnosis."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ..module_utils._utils.errors import HostError
from ..module_utils._utils.serialization import deserialize, serialize, store_as
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.doctor_topics import HOST_DIAGNOSTICS, HostDiagnostics
from ..plugin_utils._ansible.topics import HOST_FACTS
from ..plugin_utils._diagnostics.config import build_diagnostic_config
from ..plugin_utils._feature_api.host_settings import build_host_settings
from ..plugin_utils._feature_registry import Declaration
from ..plugin_utils._lock import HardwareRecord, LockError
from ..plugin_utils._planner.missing_gpus import format_removal_fix


@dataclass(frozen=True)
class DoctorOptions:
    runs_workloads: bool = field(default=True, metadata=store_as("exercise"))
    """Also compute on the GPUs, in environments and in images, and try the registry keys. Otherwise only inspect."""
    timeout_seconds: int = field(default=60, metadata=store_as("patience"))
    """Seconds that a program may take to respond. One that computes gets five times as long."""


class ActionModule(GpufleetAction):
    options_type = DoctorOptions

    def run_action(self) -> dict[str, Any]:
        options = self.parse_options(DoctorOptions)
        declaration, facts = self.load_declaration(), HOST_FACTS.require_value(self.host_name)
        groups = list(self.task_variables["group_names"])
        try:
            config = replace(
                build_diagnostic_config(declaration, facts, self._load_locked_hardware(declaration), groups),
                runs_workloads=options.runs_workloads,
                timeout_seconds=options.timeout_seconds,
                gpu_removal_fix=format_removal_fix(self.host_name, declaration, facts),
            )
            settings = serialize(build_host_settings(declaration, facts))
        except HostError as error:
            return {"failed": True, "msg": str(error)}
        serialized_config = serialize(config)
        secrets = self.get_secrets([(type(config), serialized_config)]) if config.runs_workloads else {}
        with self.open_controller_proxy(settings | {"keys": secrets}) as online_settings:
            result = self.call_module("gpufleet.stack.doctor", {"site": online_settings, "doctor": serialized_config})
        if result.get("failed"):
            return result
        if peer := result["peer"]:
            peer |= {"kind": json.dumps([groups, sorted(set(facts.gpus))]), "owner": config.owner}
        HOST_DIAGNOSTICS.save_value(
            self.host_name, deserialize(HostDiagnostics, {"checks": result["checks"], "peer": peer})
        )
        return {"changed": False, "is_hung": result["is_hung"]}

    def _load_locked_hardware(self, declaration: Declaration) -> HardwareRecord | None:
        with suppress(LockError):  # the plan has reported it
            return self.open_lock_store(declaration).hardware.get(self.host_name)
        return None
