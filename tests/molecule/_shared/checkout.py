"""This module provides an inventory directory with lock files, for tests that change the declaration between runs."""

import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

import gpufleet
from tests.harness import Lab


@dataclass(frozen=True)
class InventoryCheckout:
    """A checkout is a directory with an inventory of the hosts of `lab`, and its lock files."""

    lab: Lab
    directory: Path
    file_name: str = "hosts.yml"

    @property
    def inventory(self):
        return self.directory / self.file_name

    def write_inventory(self, hosts=("server1",), **variables):
        """Replace the inventory file and return this checkout.

        `hosts` is a list of hostnames, or maps each hostname to its host variables. Variable names omit the prefix
        `gpufleet_`.
        """
        lab_inventory = yaml.safe_load(self.lab.inventory.read_text())["all"]
        network = {"proxy": "{{ lab_proxy }}", "no_proxy": "{{ lab_no_proxy }}", "ca_bundle": "{{ lab_ca_bundle }}"}
        host_variables = hosts if isinstance(hosts, dict) else {name: {} for name in hosts}
        document = {
            "vars": lab_inventory["vars"] | _add_prefix({"network": network, **variables}),
            "hosts": {
                name: lab_inventory["hosts"][name] | _add_prefix(overrides)
                for name, overrides in host_variables.items()
            },
        }
        if "server2" in document["hosts"]:
            document["hosts"]["server2"]["ansible_user"] = "admin"
        self.directory.mkdir(exist_ok=True)
        self.inventory.write_text(yaml.safe_dump({"all": document}))
        return self

    def apply(self, **options):
        return gpufleet.apply(self.inventory, **options)

    def plan(self, **options):
        return gpufleet.plan(self.inventory, **options)

    def converge(self, *arguments, **variables):
        """Write the inventory from `arguments` and `variables`, apply it, assert success, and return the result."""
        result = self.write_inventory(*arguments, **variables).apply()
        assert result.ok, (result.errors, [host.error for host in result.hosts.values()])
        return result

    def list_pending_changes(self):
        """Return the lock file changes and host changes that a plan reports."""
        result = self.plan()
        assert result.ok, (result.errors, [host.error for host in result.hosts.values()])
        return [*result.locks, *(change for host in result.hosts.values() for change in host.changes)]

    def copy_to(self, directory):
        """Copy this checkout to `directory` and return the copy."""
        shutil.copytree(self.directory, directory)
        return replace(self, directory=directory)

    def run_playbook(self, tasks):
        """Run a custom playbook with the play keywords `tasks` and return the completed process."""
        playbook = self.directory.parent / "own.yml"
        playbook.write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, **tasks}]))
        command = ["ansible-playbook", "--inventory", self.inventory, playbook]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )


def _add_prefix(variables):
    return {name if name.startswith("ansible_") else f"gpufleet_{name}": value for name, value in variables.items()}
