"""This module deploys an example site on test hosts, and runs the commands of its guide from a client host."""

import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import gpufleet
from tests.harness import HostSpec, Lab, vendors

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "inventories"
CLIENT_HOST = HostSpec("laptop", "debian-13")
SHELL_BLOCK_PATTERN = re.compile(r"(?ms)^```sh on=(\S+)( interactive)?\n(.*?)^```$")
_PROMPT_PATTERN = r"[$:] \Z"
_WRITE_FAKE_RUNTIME_COMMAND = r"""printf '#!/bin/sh\nexec runc "$@"\n' > /usr/local/bin/nvidia-container-runtime"""


def build_gpu_host_spec(name: str, *gpus: str, **options) -> HostSpec:
    """Return the spec of a Debian 13 host `name` with `gpus`, which can load a fake driver."""
    return HostSpec(name, "debian-13", gpus=gpus, cloud_kernel=True, live_driver=True, **options)


def read_until(process: subprocess.Popen[bytes], pattern: str) -> str:
    """Read the stdout of `process` until it matches `pattern`, and return what was read."""
    output = ""
    while not re.search(pattern, output):
        chunk = process.stdout.read(4096)
        assert chunk, output
        output += chunk.decode(errors="replace")
    return output


@dataclass
class ExampleSiteFixture:
    """An ExampleSiteFixture applies a copy of an example inventory, in `directory`, to the hosts of `lab`."""

    lab: Lab
    directory: Path
    hosts_by_address: Mapping[str, str]  # the test host for each public address in the example

    def __post_init__(self) -> None:
        lab_ssh_config = self.lab.ssh_config.read_text()
        self.ip_addresses = dict(re.findall(r"Host (\S+)\n  HostName (\S+)", lab_ssh_config))
        aliases = "".join(
            f"Host {name}\n  HostName {self.ip_addresses[host]}\n" for name, host in self.hosts_by_address.items()
        )
        (self.directory / "ssh_config").write_text(aliases + lab_ssh_config)
        lab_variables = self.lab.variables
        network = {
            "proxy": lab_variables["lab_proxy"],
            "no_proxy": lab_variables["lab_no_proxy"],
            "ca_bundle": lab_variables["lab_ca_bundle"],
        }
        self.variables = {
            "ansible_ssh_args": f"-F {self.directory}/ssh_config -o ControlMaster=auto -o ControlPersist=60s",
            "ansible_control_path_dir": lab_variables["ansible_control_path_dir"],
            "ansible_python_interpreter": "/usr/bin/python3",
            "gpufleet_network": network | vendors.serve_repositories(self.lab),
        }

    def copy_example(self, example: str, replacements: Mapping[str, str]) -> None:
        """Copy the inventory `example` and apply `replacements`, which maps regular expressions to their replacements.

        Each expression must match at least once.
        """
        self.inventory = shutil.copytree(EXAMPLES_DIRECTORY / example, self.directory / "site")
        files = [path for path in self.inventory.rglob("*") if path.is_file()]
        for pattern, replacement in replacements.items():
            assert any(re.search(pattern, path.read_text()) for path in files), pattern
            for path in files:
                path.write_text(re.sub(pattern, replacement, path.read_text()))

    def run_as_root(self, host: str, script: str) -> str:
        """Run `script` as root on `host`, assert success, and return its stdout."""
        process = self.lab.run_script(host, script)
        assert process.returncode == 0, f"{host}: {script}\n{process.stdout}{process.stderr}"
        return process.stdout

    def apply_inventory(self, inventory: Path | None = None, **options) -> list[str]:
        """Apply `inventory`, by default the copied example, assert success, and return the changes."""
        result = gpufleet.apply(inventory or self.inventory, variables=self.variables, **options)
        assert result.ok, json.dumps([result.errors, {name: host.error for name, host in result.hosts.items()}])
        return [change for host in result.hosts.values() for change in host.changes]

    def apply_until_converged(self, *driver_hosts: str, inventory: Path | None = None, **options) -> None:
        """Apply `inventory`, reboot `driver_hosts` into their driver, and assert that a final run changes nothing."""
        self.apply_inventory(inventory, **options)
        for host in driver_hosts:
            self.run_as_root(host, f"{_WRITE_FAKE_RUNTIME_COMMAND}; chmod 755 /usr/local/bin/nvidia-container-runtime")
            self.lab.reboot_host(host)
        if driver_hosts:
            self.apply_inventory(inventory, **options)
        assert self.apply_inventory(inventory, **options) == []

    def run_guide_commands(self, user: str, inputs: Mapping[str, str]) -> str:
        """Run every shell block of the guide as `user` and return the output.

        `inputs` maps the last line of an interactive block to the text to enter.
        """
        guide_directory = self.directory / "guide"
        assert gpufleet.guide(self.inventory, guide_directory, variables=self.variables).ok
        self._configure_client(guide_directory)
        output = ""
        for host_name, is_interactive, text in SHELL_BLOCK_PATTERN.findall((guide_directory / "guide.md").read_text()):
            script = "set -e\n" + text.replace("ACCOUNT", user)
            input_text = inputs.get(text.splitlines()[-1], "") if is_interactive else ""
            if host_name != "you":
                script = shlex.join(
                    ["ssh", "-tt" if is_interactive else "-T", host_name, shlex.join(["bash", "-lc", script])]
                )
            output += self.run_on_client(script, input_text)
        return output

    def run_on_client(self, script: str, input_text: str = "") -> str:
        """Run `script` on the client host, assert success, and return its output.

        `input_text` is sent after a prompt appears, since a terminal discards input that precedes a password prompt.
        """
        print(f"$ {script}")
        with self.start_on_client(script) as process:
            output = read_until(process, _PROMPT_PATTERN) if input_text else ""
            output += process.communicate(input_text.encode())[0].decode()
        print(output)
        assert process.returncode == 0
        return output

    def start_on_client(self, script: str) -> subprocess.Popen[bytes]:
        """Start `script` on the client host and return the SSH process."""
        argv = ["timeout", "600", "ssh", "-F", self.lab.ssh_config, "admin@laptop", shlex.join(["bash", "-c", script])]
        return subprocess.Popen(
            argv, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def _configure_client(self, guide_directory: Path) -> None:
        hosts_entries = "".join(f"{self.ip_addresses[host]} {name}\n" for name, host in self.hosts_by_address.items())
        self.run_as_root("laptop", f"printf %s {shlex.quote(hosts_entries)} >> /etc/hosts")
        self.run_as_root("laptop", "echo StrictHostKeyChecking accept-new > /etc/ssh/ssh_config.d/new.conf")
        files = dict.fromkeys(
            (".ssh/id_ed25519", ".ssh/id_hpc", ".ssh/gpufleet-ngc.pem"), self.lab.directory / "id_ed25519"
        )
        for name, source_path in (files | {script.name: script for script in guide_directory.glob("*.sh")}).items():
            subprocess.run(["scp", "-qpF", self.lab.ssh_config, source_path, f"admin@laptop:{name}"], check=True)
