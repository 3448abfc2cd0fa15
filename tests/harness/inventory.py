"""This module writes a lab's Ansible inventory."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from tests.harness.spec import HostSpec


def write_lab_inventory(
    path: Path,
    hosts: Sequence[HostSpec],
    ip_addresses: Mapping[str, str],
    ssh_config: Path,
    variables: Mapping[str, object],
) -> None:
    """Write an inventory of `hosts` to `path`, with the SSH settings and `variables` in the group `all`."""
    connection_variables = {
        "ansible_user": "root",
        "ansible_ssh_common_args": shlex.join(["-F", str(ssh_config)]),
        "ansible_ssh_host_key_checking": True,
        # A later lab reuses these IP addresses, and must not reuse this lab's SSH control sockets.
        "ansible_control_path_dir": str(path.parent / "cp"),
        "ansible_python_interpreter": "/usr/bin/python3",
    }
    groups = {
        group: {"hosts": {spec.name: {} for spec in hosts if group in spec.groups}}
        for group in sorted({group for spec in hosts for group in spec.groups})
    }
    host_variables = {name: {"ansible_host": ip_address} for name, ip_address in ip_addresses.items()}
    path.write_text(
        yaml.safe_dump(
            {"all": {"vars": connection_variables | dict(variables), "hosts": host_variables, "children": groups}}
        )
    )
