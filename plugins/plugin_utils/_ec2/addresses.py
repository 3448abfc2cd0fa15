"""Builds the connection variables of a deployment's instances, and the inventory file that stores them."""

from pathlib import Path

import yaml

from ...module_utils._facts.ec2_region import Ec2RegionState
from ...module_utils._utils import filesystem
from .deployments import Ec2Deployment
from .steps import Ec2Error

type ConnectionVariables = dict[str, dict[str, str]]  # by host name

_HEADER = "# Written by gpufleet's EC2 playbooks, which keep it current. Format 1.\n"


def build_connection_variables(deployment: Ec2Deployment, region_state: Ec2RegionState) -> ConnectionVariables:
    """Return the Ansible variables of each host of `deployment` that has a running instance in `region_state`."""
    key_file = deployment.key_file
    if key_file.is_relative_to(Path.home()):  # other admins have other home directories
        key_file = "~" / key_file.relative_to(Path.home())
    variables = {}
    for host, instance in deployment.get_instances_by_host(region_state).items():
        if (settings := deployment.hosts.get(host)) and instance.state == "running":
            # EC2 reuses IP addresses, but never an instance id. ansible_ssh_common_args is left for the admin to set.
            host_key_options = f"-o HostKeyAlias={instance.id} -o StrictHostKeyChecking=accept-new"
            variables[host] = {
                "ansible_host": str(
                    (settings.public_address and instance.public_ip_address) or instance.private_ip_address
                ),
                "ansible_user": settings.ami_selector.user,
                "ansible_ssh_private_key_file": str(key_file),
                **{f"ansible_{program}_extra_args": host_key_options for program in ("ssh", "sftp", "scp")},
            }
    return variables


def get_address_file_path(deployment: Ec2Deployment, directory: str) -> Path:
    """Return the inventory file of `deployment` in `directory`. Raise Ec2Error if an unmanaged file has its path."""
    path = Path(directory, f"ec2-{deployment.name}-{deployment.region}.yml")
    if path.exists() and not filesystem.read_regular_file(path).startswith(_HEADER):
        raise Ec2Error(f"{path} is not gpufleet's file, but the instances' addresses must be written there. Rename it.")
    return path


def render_address_file(hosts: ConnectionVariables) -> str:
    """Return the inventory file for `hosts`, or an empty string if the file must not exist."""
    return _HEADER + yaml.safe_dump({"all": {"hosts": hosts}}, width=120) if hosts else ""
