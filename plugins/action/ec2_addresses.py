"""Finds the addresses of the EC2 instances, and writes them beside the inventory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ansible.utils.display import Display

from ..module_utils._facts.ec2_region import Ec2RegionQuery
from ..module_utils._utils import filesystem
from ..plugin_utils._ansible.ec2_action import Ec2Action
from ..plugin_utils._ec2 import addresses
from ..plugin_utils._ec2.deployments import Ec2Deployment


@dataclass(frozen=True)
class Ec2AddressOptions:
    state: Literal["present", "absent"] = "present"
    """V(absent) removes the addresses of this run's hosts."""


class ActionModule(Ec2Action):
    options_type = Ec2AddressOptions

    def run_for_deployments(self, selected_deployments: Sequence[tuple[Ec2Deployment, list[str]]]) -> dict[str, Any]:
        options = self.parse_options(Ec2AddressOptions)
        is_teardown = options.state == "absent"
        running_hosts: list[dict[str, str]] = []
        stopped_hosts, changes = [], []
        for deployment, hosts in selected_deployments:
            variables_by_host = addresses.build_connection_variables(
                deployment, self.query_region(deployment, Ec2RegionQuery(deployment.name))
            )
            if is_teardown:  # in check mode they are still running
                variables_by_host = {
                    host: variables for host, variables in variables_by_host.items() if host not in hosts
                }
            would_launch = self._task.check_mode and not is_teardown and not variables_by_host.keys() >= set(hosts)
            running_hosts += [{"name": host, **variables_by_host[host]} for host in hosts if host in variables_by_host]
            stopped_hosts += [host for host in hosts if host not in variables_by_host]
            path, text = self.get_address_file(deployment), addresses.render_address_file(variables_by_host)
            if would_launch or text != filesystem.read_regular_file(path):
                changes.append(f"{'write' if would_launch or text else 'remove'} {path}")
                if not self._task.check_mode:
                    _update_address_file(path, text)
        return {"changed": bool(changes), "changes": changes, "up": running_hosts, "down": stopped_hosts}


def _update_address_file(path: Path, text: str) -> None:
    try:
        if text:
            filesystem.write_file(path, text)
        else:
            path.unlink()
    except OSError as error:  # this run does not need the file, and the instances are already running
        Display().warning(f"{path} cannot be written: {error.strerror}. Only ec2.yml will find the instances.")
