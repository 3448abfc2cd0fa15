"""A lab consists of test hosts, an HTTP proxy and a registry on one network bridge."""

import contextlib
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from tests.harness import debian, host, images, inventory, network, prerequisites, proxy, ssh
from tests.harness.commands import HarnessError, wait_for_port, wait_until
from tests.harness.fingerprint import compute_file_fingerprints
from tests.harness.lab_state import LABS_DIRECTORY, LabState, acquire_lock, remove_lab
from tests.harness.registry import LabRegistry
from tests.harness.spec import CODENAMES, HostSpec

_FIRST_HOST_ADDRESS_INDEX = 10
_MAX_HOST_COUNT = 240


@dataclass(frozen=True)
class Lab:
    """A Lab is a handle to the running lab called `name`, which any process may have created."""

    name: str

    @classmethod
    def create(cls, name: str, hosts: Sequence[HostSpec], *, detached: bool = False) -> Self:
        """Start a lab called `name` with `hosts`, replacing any previous lab of that name.

        Unless `detached` is true, the lab counts as orphaned once this process has exited.
        """
        if not 0 < len({spec.name for spec in hosts}) == len(hosts) <= _MAX_HOST_COUNT:
            raise HarnessError(f"A lab needs 1 to {_MAX_HOST_COUNT} hosts with unique names.")
        prerequisites.require_prerequisites()
        lab_state = LabState.reserve_name(name)
        lab = cls(name)
        previous_umask = os.umask(0o022)  # the files written here become the hosts' /etc
        try:
            lab._start_hosts_and_services(lab_state, hosts)
        except BaseException:
            lab.destroy()
            raise
        finally:
            os.umask(previous_umask)
        if detached:
            lab_state.clear_owner()
        return lab

    @classmethod
    @contextlib.contextmanager
    def create_temporary(cls, name: str, hosts: Sequence[HostSpec]) -> Iterator[Self]:
        """Create a lab called `name` with `hosts`, and destroy it when the context exits."""
        lab = cls.create(name, hosts)
        try:
            yield lab
        finally:
            lab.destroy()

    def destroy(self) -> None:
        """Stop the lab's processes and remove its files."""
        remove_lab(self.name)

    @property
    def directory(self) -> Path:
        return LABS_DIRECTORY / self.name

    @property
    def inventory(self) -> Path:
        return self.directory / "inventory.yml"

    @property
    def ssh_config(self) -> Path:
        return self.directory / "ssh_config"

    @property
    def variables(self) -> dict[str, Any]:
        """Return the inventory variables of all hosts: the connection settings and the lab_* variables."""
        return yaml.safe_load(self.inventory.read_text())["all"]["vars"]

    @property
    def hosts(self) -> list[str]:
        return sorted(path.name for path in (self.directory / "hosts").iterdir())

    def run_script(
        self, name: str, script: str, user: str = "root", timeout: float = 600
    ) -> subprocess.CompletedProcess[str]:
        """Run `script` as `user` on the host `name`, in a login shell of a new SSH session.

        A non-zero exit status is returned, not raised.
        """
        command = ["ssh", "-F", str(self.ssh_config), f"{user}@{name}", f"bash -lc {shlex.quote(script)}"]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, check=False
        )

    def reboot_host(self, name: str) -> None:
        """Reboot the host `name` and wait until systemd has finished starting."""

        def read_boot_id() -> str:
            return self.run_script(name, "cat /proc/sys/kernel/random/boot_id").stdout

        previous_boot_id = read_boot_id()
        self.run_script(name, "systemctl reboot")
        wait_until(
            lambda: read_boot_id() not in ("", previous_boot_id),
            f"{name} to reboot",
            self.directory / f"logs/host-{name}.log",
        )
        self._wait_for_boot(name)

    def compute_fingerprints(self, name: str) -> dict[str, str]:
        """Return a fingerprint of each path that the host `name` has written or deleted."""
        return compute_file_fingerprints(self.directory / "hosts" / name)

    def _start_hosts_and_services(self, lab_state: LabState, hosts: Sequence[HostSpec]) -> None:
        with acquire_lock("subnets"):
            subnet = network.add_bridge(lab_state.bridge)
        ip_addresses = {spec.name: str(subnet[index]) for index, spec in enumerate(hosts, _FIRST_HOST_ADDRESS_INDEX)}
        public_key = ssh.generate_ssh_key(self.directory / "id_ed25519")

        def start_host(index: int, spec: HostSpec) -> str:
            kernel_release = (
                debian.find_latest_cloud_kernel(lab_state, CODENAMES[spec.os]) if spec.cloud_kernel else None
            )
            host_key = host.prepare_host_overlay(lab_state, spec, ip_addresses, public_key, kernel_release)
            wait_for_port(ip_addresses[spec.name], 22, host.boot_host(lab_state, spec, index))
            return host_key

        proxy_url = proxy.start_proxy(lab_state, subnet)
        with ThreadPoolExecutor(4) as pool:
            host_keys = pool.map(start_host, range(len(hosts)), hosts)
            registry = LabRegistry.start(lab_state, str(subnet[1]))
            for image in images.build_fake_images(lab_state):
                registry.push_image(image)
            ssh.write_config(self.directory, ip_addresses, dict(zip(ip_addresses, host_keys, strict=True)))
            list(pool.map(self._wait_for_boot, ip_addresses))
        variables = {
            "lab_name": self.name,
            "lab_proxy": proxy_url,
            "lab_no_proxy": ["localhost", "127.0.0.1", registry.ip_address],
            "lab_ca_bundle": str(self.directory / "ca-bundle.pem"),
            "lab_registry": registry.authority,
            "lab_registry_key": registry.api_key,
            "lab_ssh_public_key": public_key,
        }
        inventory.write_lab_inventory(self.inventory, hosts, ip_addresses, self.ssh_config, variables)

    def _wait_for_boot(self, name: str) -> None:
        diagnostic_command = "systemctl --failed; journalctl --no-pager | grep -i -m20 -e fail -e error"
        process = self.run_script(name, f"systemctl is-system-running --wait || {{ {diagnostic_command}; exit 1; }}")
        if process.returncode:
            raise HarnessError(f"{name} did not boot cleanly:\n{process.stdout}{process.stderr}")
