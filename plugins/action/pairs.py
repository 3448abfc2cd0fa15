"""Pairs the diagnosed hosts for the NCCL check."""

from typing import Any

from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.doctor_topics import HOST_DIAGNOSTICS
from ..plugin_utils._diagnostics.pairing import assign_nccl_partners


class ActionModule(GpufleetAction):
    _requires_connection = False

    def run_action(self) -> dict[str, Any]:
        all_diagnostics = (
            (name, HOST_DIAGNOSTICS.load_value(name)) for name in self.task_variables["ansible_play_hosts"]
        )
        peers = {name: diagnostics.peer for name, diagnostics in all_diagnostics if diagnostics and diagnostics.peer}
        return {"changed": False, "partners": assign_nccl_partners(peers)}
