"""Probes what Slurm's configuration needs of a node: CPUs, memory, IP addresses and MIG instances. It needs no root."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from .._utils import filesystem
from .._utils.serialization import store_as
from . import processes
from .home_storage import classify_homes

_CPU_SYSFS_DIRECTORY = Path("/sys/devices/system/cpu")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# These interfaces have the same addresses on every host.
_HOST_LOCAL_INTERFACE_PATTERN = re.compile(r"docker|br-[0-9a-f]{12}|veth|virbr|lx[cd]br|podman|cni|usb|idrac")


@dataclass(frozen=True)
class NodeResources:
    """The hardware and the state of a host as a Slurm node."""

    hostname: str
    ip_addresses: tuple[str, ...] = field(metadata=store_as("addresses"))  # in CIDR notation, such as 10.1.0.5/16
    sockets: int
    cores_per_socket: int
    threads_per_core: int
    memory_mib: int = field(metadata=store_as("memory"))
    cgroup_version: str = field(default="", metadata=store_as("cgroups"))  # v1 or v2; "" if controllers are missing
    runs_slurmd: bool = False
    # The comma-separated MIG profiles of each GPU, or None if the driver does not respond.
    mig_layouts: Optional[tuple[str, ...]] = field(default=None, metadata=store_as("mig"))
    # The layouts that the GPUs will have when those that gpufleet applied are reverted.
    original_mig_layouts: tuple[str, ...] = field(default=(), metadata=store_as("original_mig"))
    home_storage: dict[str, str] = field(default_factory=dict)  # the result of `classify_homes`


@dataclass(frozen=True)
class CpuTopology:
    """The CPUs as slurmd counts them: if cores differ, the thread count is that of the smallest core."""

    sockets: tuple[frozenset[int], ...]  # the logical CPUs of each socket
    core_count: int

    @property
    def cores_per_socket(self) -> int:
        """Return the number of physical cores in each socket."""
        return self.core_count // len(self.sockets)

    @property
    def threads_per_core(self) -> int:
        """Return the number of logical CPUs in each core, rounded down."""
        return sum(map(len, self.sockets)) // self.core_count

    def format_core_affinity(self, cpulist: str) -> str:
        """Return Slurm's core ranges for the sockets that contain the CPUs in `cpulist`, or "" for all sockets.

        Slurm requires whole sockets, and its core indexes do not count threads.
        """
        local_cpus = parse_cpu_list(cpulist)
        socket_indexes = [index for index, cpus in enumerate(self.sockets) if not cpus.isdisjoint(local_cpus)]
        if len(socket_indexes) == len(self.sockets):
            return ""
        first_cores = (index * self.cores_per_socket for index in socket_indexes)
        return ",".join(f"{first}-{first + self.cores_per_socket - 1}" for first in first_cores)


def gather_node_resources(
    get_command_output: Callable[..., Optional[str]], mig_layouts: tuple[str, ...] | None
) -> NodeResources:
    """Probe this host. `get_command_output` runs a command, and `mig_layouts` is copied into the result."""
    topology = read_cpu_topology()
    return NodeResources(
        hostname=os.uname().nodename.partition(".")[0],
        ip_addresses=parse_ip_addresses(get_command_output("ip", "-json", "-4", "address", "show", "up") or "[]"),
        sockets=len(topology.sockets),
        cores_per_socket=topology.cores_per_socket,
        threads_per_core=topology.threads_per_core,
        memory_mib=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20,
        cgroup_version=detect_cgroup_version(_CGROUP_ROOT),
        runs_slurmd=bool(processes.find_slurmd_process()),
        mig_layouts=mig_layouts,
        home_storage=classify_homes(),
    )


def read_cpu_topology(root: Path = _CPU_SYSFS_DIRECTORY) -> CpuTopology:
    """Return the topology of the online CPUs in the sysfs directory `root`."""
    sockets: dict[str, set[int]] = {}
    cores = set()
    for cpu in sorted(parse_cpu_list(filesystem.read_regular_file(root / "online"))):
        directory = root / f"cpu{cpu}/topology"
        sockets.setdefault(filesystem.read_regular_file(directory / "physical_package_id"), set()).add(cpu)
        cores.add(filesystem.read_regular_file(directory / "thread_siblings_list") or str(cpu))
    return CpuTopology(tuple(map(frozenset, sockets.values())), len(cores))


def parse_cpu_list(cpulist: str) -> set[int]:
    """Return the CPU numbers in `cpulist`, which has the kernel's format, such as "0-3,8"."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", cpulist)
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def detect_cgroup_version(root: Path) -> str:
    """Return "v2" or "v1" if the hierarchy at `root` has the controllers that confine a job, and otherwise ""."""
    if {"cpuset", "memory"} <= set(filesystem.read_regular_file(root / "cgroup.controllers").split()):
        return "v2"
    return "v1" if all((root / name / "tasks").exists() for name in ("cpuset", "memory", "devices", "freezer")) else ""


def parse_ip_addresses(output: str) -> tuple[str, ...]:
    """Return the global addresses in the `output` of `ip -json address`, except those of host-local interfaces."""
    links = (link for link in json.loads(output) if not _HOST_LOCAL_INTERFACE_PATTERN.match(link.get("ifname", "")))
    addresses = (address for link in links for address in link.get("addr_info", ()))
    return tuple(
        f"{address['local']}/{address['prefixlen']}" for address in addresses if address.get("scope") == "global"
    )
