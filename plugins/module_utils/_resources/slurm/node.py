"""Queries and updates nodes, partitions and jobs of any Slurm installation on this host, managed or not."""

from __future__ import annotations

import os
import re
import shutil
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._core.host_context import HostContext
from ..._facts import processes
from ..._utils import process
from ..._utils.errors import HostError
from ..._utils.process import SYSTEM_PATH, CommandResult

_OUT_OF_SERVICE_STATES = {"DRAIN", "DRAINED", "DRAINING", "DOWN", "FAIL"}
_NOT_RESPONDING_REASON = "Not responding"
_AUTOMATIC_REASONS = {_NOT_RESPONDING_REASON, "Node unexpectedly rebooted"}  # Slurm appends them to a drain reason
_PING_TIMEOUT = "5s"  # without a timeout, scontrol retries for a long time
_SCONTROL_TIMEOUT_SECONDS = 30
_EXECUTABLE_SEARCH_PATHS = (SYSTEM_PATH, "/opt/slurm/bin")


@dataclass(frozen=True)
class SlurmNodeStatus:
    """One node in the output of `scontrol show node`."""

    name: str
    addresses: frozenset[str]  # its NodeName, NodeHostName and NodeAddr
    is_out_of_service: bool  # it accepts no new jobs
    reason: str
    slurmd_start_time: str
    gres: str = ""
    is_unresponsive: bool = False
    is_invalid: bool = False  # it registered with fewer resources than its line in slurm.conf declares

    @property
    def has_resource_mismatch_reason(self) -> bool:
        """Whether Slurm set the reason because the node has fewer resources than slurm.conf declares."""
        return self.reason.startswith(("gres/", "Low "))

    @property
    def has_registered(self) -> bool:
        """Whether the node has registered with the running slurmctld."""
        return self.slurmd_start_time[:1].isdigit()

    @property
    def is_drainable(self) -> bool:
        """Whether a drain would overwrite no reason that an admin or a health check set."""
        return not self.is_out_of_service or self.reason == _NOT_RESPONDING_REASON

    def is_drained_for(self, reason: str) -> bool:
        """Return whether the node is out of service for `reason` alone, apart from the reasons that Slurm appends."""
        return self.is_out_of_service and set(self.reason.split(" : ")) - _AUTOMATIC_REASONS == {reason}


class SlurmClient:
    """Runs the commands of the running slurmd's installation with its slurm.conf, or else those on the search path."""

    def __init__(self, host: HostContext) -> None:
        self._host = host
        self._slurmd_proc_directory = proc_directory = processes.find_slurmd_process()
        self._slurmd_arguments: list[str] = []
        self._environment_assignments: list[str] = []
        search_paths = list(_EXECUTABLE_SEARCH_PATHS)
        if proc_directory:
            self._slurmd_arguments = _read_null_separated(proc_directory / "cmdline")
            assignments = _read_null_separated(proc_directory / "environ")
            self._environment_assignments = [text for text in assignments if text.startswith("SLURM_CONF=")]
            search_paths.insert(0, str(Path(os.readlink(proc_directory / "exe")).parents[1] / "bin"))
        if config_path := get_option_value(self._slurmd_arguments, "-f"):
            self._environment_assignments.append(f"SLURM_CONF={config_path}")
        self._search_path = os.pathsep.join(search_paths)

    def find_node(self, name: str = "") -> SlurmNodeStatus | None:
        """Return the node `name`, by default this host's. Return None only if nothing indicates that it is a node."""
        name = name or get_option_value(self._slurmd_arguments, "-N")
        output = self._get_command_output("scontrol", "--all", "show", "node", *filter(None, [name]))
        nodes = parse_nodes(output or "")
        if not name and nodes:
            nodes = filter_nodes_by_address(nodes, self._get_local_addresses())
        if len(nodes) == 1:
            return nodes[0]
        if output is None and (name or self._slurmd_proc_directory):
            raise HostError(
                f"`scontrol show node {name}` fails on this host, so its Slurm jobs cannot be listed. Fix that first."
            )
        if nodes or self._slurmd_proc_directory:
            raise HostError(
                f"Cannot identify the Slurm node of this host: expected 1 matching node, found {len(nodes)}. "
                "Set upgrade_slurm_node for this host."
            )
        return None

    def list_node_jobs(self, node: SlurmNodeStatus) -> list[str]:
        """Return the ids of the running, suspended and completing jobs on `node`, including hidden partitions."""
        return self.list_job_ids(f"--nodelist={node.name}")

    def list_job_ids(self, filter_option: str) -> list[str]:
        """Return the job ids that squeue lists with `filter_option`. If it fails, a placeholder blocks the caller."""
        output = self._get_command_output("squeue", "--all", "--noheader", filter_option, "--format=%i")
        return ["(unknown: squeue failed)"] if output is None else output.split()

    def list_nodes(self) -> list[SlurmNodeStatus]:
        """Return all nodes of the cluster, or an empty list if scontrol fails."""
        return parse_nodes(self._get_command_output("scontrol", "--all", "show", "node") or "")

    def is_controller_responding(self) -> bool:
        """Return whether slurmctld responds and accepts this host's munge key."""
        return " is UP" in self._ping_daemon("ping")

    def is_slurmd_responding(self) -> bool:
        """Return whether the local slurmd responds."""
        return bool(self._ping_daemon("show", "slurmd"))

    def has_current_slurmd_registered(self, node: SlurmNodeStatus) -> bool:
        """Return whether the running slurmd has registered as `node`. Both timestamps come from this host's clock."""
        boot_time = re.search(r"Boot time\s*= (\S+)", self._get_command_output("scontrol", "show", "slurmd") or "")
        return bool(boot_time and node.has_registered and node.slurmd_start_time >= boot_time[1])

    def update_node(self, node: SlurmNodeStatus, *settings: str) -> None:
        """Apply `settings`, such as "State=RESUME", to `node`."""
        self._host.run_command(self._build_command("scontrol", "update", f"NodeName={node.name}", *settings))

    def drain_node(self, node: SlurmNodeStatus, reason: str) -> None:
        """Drain `node`, and replace its reason with `reason`."""
        self.update_node(node, "State=DRAIN", f"Reason={reason}")

    def list_partitions(self) -> dict[str, str]:
        """Return the `scontrol show partition` line of each partition, by name."""
        output = self._get_command_output("scontrol", "--all", "--oneliner", "show", "partition") or ""
        return {match[1]: match[0] for match in re.finditer(r"(?m)^PartitionName=(\S+).*", output)}

    def update_partition(self, name: str, setting: str) -> None:
        """Apply `setting`, such as "State=UP", to the partition `name`."""
        self._host.run_command(self._build_command("scontrol", "update", f"PartitionName={name}", setting))

    def run_scontrol(self, *arguments: str, config_path: str = "") -> CommandResult:
        """Run scontrol with `arguments`, without the prefix lock. `config_path` replaces the host's slurm.conf."""
        environment = dict(assignment.split("=", 1) for assignment in self._environment_assignments)
        if config_path:
            environment["SLURM_CONF"] = config_path
        argv = [self._find_executable("scontrol"), *arguments]
        return process.run_command(argv, _SCONTROL_TIMEOUT_SECONDS, environment_variables=environment)

    def _get_local_addresses(self) -> set[str]:
        hostname = socket.gethostname()
        ip_addresses = (self._host.get_command_output("hostname", "-I") or "").split()
        return {hostname, hostname.partition(".")[0], socket.getfqdn(), *ip_addresses}

    def _ping_daemon(self, *scontrol_arguments: str) -> str:
        argv = self._build_command("scontrol", *scontrol_arguments)
        return self._host.get_command_output("timeout", _PING_TIMEOUT, *argv) or ""

    def _get_command_output(self, command: str, *arguments: str) -> str | None:
        return self._host.get_command_output(*self._build_command(command, *arguments))

    def _build_command(self, command: str, *arguments: str) -> list[str]:
        """Return an argv that clears the environment, since variables such as SQUEUE_USERS would hide jobs."""
        return ["env", "-i", *self._environment_assignments, self._find_executable(command), *arguments]

    def _find_executable(self, command: str) -> str:
        return shutil.which(command, path=self._search_path) or command


def parse_nodes(output: str) -> list[SlurmNodeStatus]:
    """Parse the `output` of `scontrol show node`."""
    return [_parse_node(text) for text in re.split(r"(?m)^(?=NodeName=)", output) if text.startswith("NodeName=")]


def filter_nodes_by_address(nodes: Sequence[SlurmNodeStatus], addresses: Collection[str]) -> list[SlurmNodeStatus]:
    """Return those of `nodes` whose name, hostname or address is in `addresses`."""
    return [node for node in nodes if not node.addresses.isdisjoint(addresses)]


def get_option_value(arguments: Sequence[str], option: str) -> str:
    """Return the value of the short `option` in `arguments`, given as "-Nname" or as "-N name", or else ""."""
    for argument, next_argument in zip(arguments, [*arguments[1:], ""]):
        if argument.startswith(option):
            return argument.removeprefix(option) or next_argument
    return ""


def _parse_node(text: str) -> SlurmNodeStatus:
    # The first occurrence of a field wins, since the reason is free text and may contain "key=value".
    fields = dict(reversed(re.findall(r"(\w+)=(\S*)", text)))
    reason = re.search(r"(?m)^\s+Reason=(.*?)(?: \[[^\[]*\])?$", text)
    states = re.findall(r"\w+|\*", fields["State"])
    return SlurmNodeStatus(
        name=fields["NodeName"],
        addresses=frozenset(fields[key] for key in ("NodeName", "NodeHostName", "NodeAddr") if key in fields),
        is_out_of_service=not _OUT_OF_SERVICE_STATES.isdisjoint(states),
        reason=reason[1] if reason else "",
        slurmd_start_time=fields.get("SlurmdStartTime", ""),
        gres=fields.get("Gres", ""),
        is_unresponsive=not {"*", "NOT_RESPONDING"}.isdisjoint(states),
        is_invalid=not {"INVAL", "INVALID_REG"}.isdisjoint(states),
    )


def _read_null_separated(path: Path) -> list[str]:
    return path.read_text(errors="replace").split("\0")
