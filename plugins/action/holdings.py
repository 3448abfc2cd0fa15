"""Gathers the software that a host already has, and adds the variables by which Ansible connects to it."""

from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ..plugin_utils._ansible import host_variables, private_api
from ..plugin_utils._ansible.action_base import GpufleetAction

_CONNECTION_VARIABLES = (  # without passwords
    "ansible_connection",
    "ansible_host",
    "ansible_port",
    "ansible_user",
    "ansible_private_key_file",
    "ansible_ssh_host",
    "ansible_ssh_port",
    "ansible_ssh_user",
    "ansible_ssh_private_key_file",
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
    "ansible_ssh_host_key_checking",
    "ansible_control_path_dir",
    "ansible_become_method",
    "ansible_python_interpreter",
)


class ActionModule(GpufleetAction):
    def run_action(self) -> dict[str, Any]:
        raw_variables = private_api.get_inventory_variables(self.task_variables["hostvars"], self.host_name)
        connection_variables = {
            name: host_variables.evaluate_value(raw_variables[name], self._templar)
            for name in _CONNECTION_VARIABLES
            if name in raw_variables
        }
        if connection_variables.get("ansible_python_interpreter") == self.task_variables["ansible_playbook_python"]:
            connection_variables["ansible_python_interpreter"] = (
                "{{ ansible_playbook_python }}"  # it moves with the installation
            )
        try:
            return self.call_module("gpufleet.stack.holdings", {}) | {"way_in": connection_variables}
        except AnsibleConnectionFailure as error:
            return {"unreachable": True, "msg": error.message, "way_in": connection_variables}
