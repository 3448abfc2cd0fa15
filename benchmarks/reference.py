"""This module starts a test host for the reference site and builds the commands that configure it."""

import json
import re
import subprocess
import sys
import tarfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import channel
from tests.harness import HostSpec, Lab

BENCHMARKS_DIRECTORY = Path(__file__).parent
HOST = "node1"
# `make bench` installs Mitogen and ansible.posix there.
_DEPENDENCIES_DIRECTORY = BENCHMARKS_DIRECTORY.parent / ".cache/bench"
_SYSTEM_PATH_GLOBS = "usr/local/bin usr/local/lib* usr/local/share/gpufleet etc/slurm etc/systemd/system/gpufleet-*"
_SSH_PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBtkKFgoh0FYk6z7Py2lwuLSvFVmsldq0h2fiEz4Fmrk bench"
# The stock modules import these packages, and cannot install them under Mitogen.
_INSTALL_DEPENDENCIES_COMMAND = (
    "apt-get update && apt-get install --yes --no-install-recommends python3-apt python3-packaging"
)
_ENV_FILE_PATH = "Projects/DeepLearningTemplate/repo/.env"


@dataclass(frozen=True)
class ReferenceSite:
    """A ReferenceSite is one test host, with its extra variables and lock files in `directory`."""

    lab: Lab
    directory: Path

    @property
    def options(self) -> list[str]:
        return ["-i", str(BENCHMARKS_DIRECTORY / "reference-site"), "-e", f"@{self.directory}/variables.json"]

    def set_user_count(self, user_count: int) -> None:
        path = self.directory / "variables.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"reference_users": user_count}))

    def build_playbook_command(self, *extra_options: str) -> list[str]:
        return ["ansible-playbook", *self.options, *extra_options, "gpufleet.stack.site"]

    def build_cli_command(self) -> list[str]:
        return ["gpufleet", "apply", *self.options]

    def build_api_command(self) -> list[str]:
        call = f"gpufleet.apply({self.options[1]!r}, ansible_args={self.options[2:]!r})"
        return [sys.executable, "-c", f"import gpufleet; assert {call}.ok"]

    def build_ping_command(self) -> list[str]:
        return ["ansible-playbook", *self.options, str(BENCHMARKS_DIRECTORY / "stock/ping.yml")]

    def build_stock_command(self, files_directory: Path, *extra_options: str, mitogen: bool = False) -> list[str]:
        """Return the command that runs the stock playbook with the exported `files_directory`."""
        state_directories = re.findall(r"(?m)^StateSaveLocation=(\S+)", (files_directory / "slurm.conf").read_text())
        variables = json.dumps({"stock_files": str(files_directory), "stock_slurm_directories": state_directories})
        command = [
            "ansible-playbook",
            *self.options,
            "-e",
            variables,
            *extra_options,
            str(BENCHMARKS_DIRECTORY / "stock/site.yml"),
        ]
        plugins = _DEPENDENCIES_DIRECTORY / "ansible_mitogen/plugins/strategy"
        strategy = [f"ANSIBLE_STRATEGY_PLUGINS={plugins}", "ANSIBLE_STRATEGY=mitogen_linear"] if mitogen else []
        return ["env", f"ANSIBLE_COLLECTIONS_PATH={_DEPENDENCIES_DIRECTORY}", *strategy, *command]

    def read_final_state(self) -> str:
        """Return the output of end-state.sh, which is equal on equivalent hosts."""
        process = self.lab.run_script(HOST, (BENCHMARKS_DIRECTORY / "stock/end-state.sh").read_text())
        assert process.returncode == 0, process.stdout[-2000:] + process.stderr
        return process.stdout

    def export_files(self, files_directory: Path) -> None:
        """Copy the files that gpufleet wrote, and micromamba, into `files_directory` for the stock playbook."""
        self._save_command_output(f"cd /; tar -c {_SYSTEM_PATH_GLOBS}", files_directory / "system.tar")
        self._save_command_output(
            f"cd /home/user1; tar -c --exclude=.gpufleet.json --exclude={_ENV_FILE_PATH} Projects Datasets",
            files_directory / "home.tar",
        )
        self._save_command_output(f"cat /home/user1/{_ENV_FILE_PATH}", files_directory / "env")
        self._save_command_output("cat /etc/slurm/slurm.conf", files_directory / "slurm.conf")
        with tarfile.open(files_directory / "home.tar") as home:
            home.extractall(files_directory / "home", filter="data")
        (solution,) = json.loads((self.directory / "locks/tools-micromamba.json.txt").read_text())["solutions"]
        name = next(record["file"] for record in solution["conda"] if "/micromamba-" in record["file"])
        urllib.request.urlretrieve(f"{channel.get_channel_url(None)}/{name}", files_directory / "micromamba.tar.bz2")

    def _save_command_output(self, command: str, path: Path) -> None:
        path.write_bytes(subprocess.check_output(["ssh", "-F", self.lab.ssh_config, HOST, command]))


@contextmanager
def start_reference_site(name: str) -> Iterator[ReferenceSite]:
    """Start a lab for `name` with the stock modules' dependencies installed, and yield its ReferenceSite."""
    with Lab.create_temporary(f"bench-{name}", [HostSpec(HOST, "debian-13")]) as lab, TemporaryDirectory() as directory:
        lab_variables = lab.variables
        lab.run_script(
            HOST, f"export http_proxy={lab_variables['lab_proxy']}; {_INSTALL_DEPENDENCIES_COMMAND}"
        ).check_returncode()
        variables = {name: value for name, value in lab_variables.items() if name.startswith("ansible_")} | {
            "reference_address": re.findall(r"HostName (\S+)", lab.ssh_config.read_text())[0],
            "reference_registry": lab_variables["lab_registry"],
            "reference_key": lab_variables["lab_registry_key"],
            "reference_ssh_key": _SSH_PUBLIC_KEY,
            "gpufleet_lock_dir": f"{directory}/locks",
            "gpufleet_network": {
                "proxy": lab_variables["lab_proxy"],
                "no_proxy": lab_variables["lab_no_proxy"],
                "ca_bundle": lab_variables["lab_ca_bundle"],
            },
        }
        Path(directory, "variables.json").write_text(json.dumps(variables))
        yield ReferenceSite(lab, Path(directory))
