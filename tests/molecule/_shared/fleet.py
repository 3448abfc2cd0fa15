"""This module operates a scenario's hosts as an admin does: through the Python API, and as root over SSH."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import gpufleet
from tests.harness import Lab
from tests.molecule._shared import runs


@dataclass
class ScenarioFleet:
    """A ScenarioFleet calls the Python API on the inventory of the current scenario."""

    lab: Lab
    extra_vars: dict[str, Any] = field(default_factory=dict)  # these override the inventory in every run

    def apply(self, **options: Any) -> gpufleet.Result:
        return gpufleet.apply(runs.get_ephemeral_directory() / "inventory", variables=self.extra_vars, **options)

    def plan(self, **options: Any) -> gpufleet.Result:
        return gpufleet.plan(runs.get_ephemeral_directory() / "inventory", variables=self.extra_vars, **options)

    def lock(self, **options: Any) -> gpufleet.Result:
        return gpufleet.lock(runs.get_ephemeral_directory() / "inventory", variables=self.extra_vars, **options)

    def upgrade(self, **options: Any) -> gpufleet.Result:
        return gpufleet.upgrade(runs.get_ephemeral_directory() / "inventory", variables=self.extra_vars, **options)

    def prune(self, **options: Any) -> gpufleet.Result:
        return gpufleet.prune(runs.get_ephemeral_directory() / "inventory", variables=self.extra_vars, **options)

    def run_as_root(self, host: str, script: str) -> str:
        """Run `script` as root on `host`, assert success, and return its stripped stdout."""
        process = self.lab.run_script(host, script)
        assert process.returncode == 0, f"{host}: {script}\n{process.stdout}{process.stderr}"
        return process.stdout.strip()

    def get_boot_ids(self) -> dict[str, str]:
        """Return each host's boot id, keyed by hostname."""
        return {host: self.run_as_root(host, "cat /proc/sys/kernel/random/boot_id") for host in self.lab.hosts}

    def list_rebooted_hosts(self, previous_boot_ids: dict[str, str]) -> list[str]:
        """Return the hosts whose boot id differs from that in `previous_boot_ids`."""
        return [host for host, boot_id in self.get_boot_ids().items() if boot_id != previous_boot_ids[host]]

    def get_loaded_driver(self, host: str) -> str:
        """Return the loaded driver of `host`, such as "open 580.95.05", or an empty string."""
        banner = self.lab.run_script(host, "cat /proc/driver/nvidia/version").stdout
        release = re.search(r"\d{3}\.[\d.]+", banner)
        return f"{'open' if 'Open' in banner else 'proprietary'} {release[0]}" if release else ""

    def get_mig_profiles(self, host: str) -> list[str]:
        """Return the profile of each MIG device on `host`."""
        return re.findall(r"MIG (\S+) ", self.run_as_root(host, "nvidia-smi -L"))

    def get_drain_reasons(self) -> dict[str, str]:
        """Return Slurm's reason for each node that has one."""
        lines = self.run_as_root("head", "sinfo --noheader --Node --list-reasons --format='%N %E'").splitlines()
        return dict(line.split(" ", 1) for line in lines)

    @contextlib.contextmanager
    def run_gpu_process(self, host: str) -> Iterator[None]:
        """Keep GPU 0 of `host` open in a process outside Slurm, and assert that this process survives the context."""
        self.run_as_root(host, "systemd-run --unit=work sh -c 'exec sleep infinity </dev/nvidia0 3</dev/nvidia-uvm'")
        try:
            yield
            self.run_as_root(host, "systemctl is-active work")
        finally:
            self.lab.run_script(host, "systemctl stop work")
