"""These tests add and remove GPUs on a host's PCI bus, with inventories that declare no software."""

import re
import shlex
import subprocess

import pytest
import yaml

import gpufleet
from tests.molecule._shared import runs

PCI_DIRECTORY = "/usr/lib/lab/pci"


@pytest.fixture
def set_gpu_count(lab):
    def write_pci_devices(count):
        script = f"cd {PCI_DIRECTORY}; rm -rf 0000:*"
        for index in range(count):
            slot = f"0000:0{index + 1}:00.0"
            script += f"; mkdir {slot}; echo 0x10de > {slot}/vendor; echo 0x20b0 > {slot}/device"
            script += f"; echo 0x030200 > {slot}/class"
        assert lab.run_script("server1", f"set -e; {script}").returncode == 0

    yield write_pci_devices
    write_pci_devices(0)


@pytest.fixture
def write_inventory(tmp_path):
    """Return a function that writes the inventory `name`.yml. `hosts` maps each inventory name to a test host."""
    lab_inventory = yaml.safe_load((runs.get_ephemeral_directory() / "inventory/lab.yml").read_text())["all"]

    def write_file(name, **hosts):
        variables = lab_inventory["vars"] | {"gpufleet_scope": "system"}
        host_variables = {host: lab_inventory["hosts"][server] for host, server in hosts.items()}
        (path := tmp_path / f"{name}.yml").write_text(
            yaml.safe_dump({"all": {"vars": variables, "hosts": host_variables}})
        )
        return path

    return write_file


def get_finding_codes(host):
    return [finding.code for finding in host.findings]


def test_missing_gpu_fails_only_its_host_until_lock_is_updated(set_gpu_count, write_inventory):
    production = write_inventory("production", node1="server1", node2="server2")
    staging = write_inventory("staging", node1="server2")
    set_gpu_count(2)
    host = gpufleet.apply(production).hosts["node1"]
    assert (host.verdict, get_finding_codes(host)) == ("warns", ["driver-missing"])
    assert gpufleet.apply(staging).ok  # its node1 has no GPU, and must not replace production's node1 in the lock

    set_gpu_count(1)
    for operation in (gpufleet.apply, gpufleet.plan):
        result = operation(production)
        failed, healthy = result.hosts.values()
        assert (result.status, result.locks, failed.verdict, healthy.status) == ("failed", (), "fails", "ok")
        assert "1 of the 2 GPUs" in failed.error
    command = re.search(r"`(gpufleet lock .+)`", failed.error)[1]
    diagnosis = gpufleet.doctor(production, exercise=False, limit="node1").hosts["node1"]
    assert diagnosis.condition == "broken"
    assert {check.layer for check in diagnosis.checks if command in check.fix} == {"bus", "plan"}

    subprocess.run([*shlex.split(command), "-i", production], check=True)
    result = gpufleet.apply(production)
    assert (result.ok, result.locks, get_finding_codes(result.hosts["node1"])) == (True, (), ["driver-missing"])
