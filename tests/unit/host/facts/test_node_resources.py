"""A host's CPUs, cgroups and addresses, as Slurm's configuration needs them."""

import json
import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import cpu, node_resources
from ansible_collections.gpufleet.stack.plugins.module_utils._facts.node_resources import CpuTopology, NodeResources
from tests.unit.host.facts.fake_hardware import add_process

INTERFACES = [
    {"ifname": "lo", "addr_info": [{"local": "127.0.0.1", "prefixlen": 8, "scope": "host"}]},
    {"ifname": "eth0", "addr_info": [{"local": "10.1.0.5", "prefixlen": 16, "scope": "global"}]},
    {"ifname": "docker0", "addr_info": [{"local": "172.17.0.1", "prefixlen": 16, "scope": "global"}]},
    {},
]


def add_cpus(host, sibling_lists, cores_per_socket):
    """Add a core for each of `sibling_lists`, which is a list of logical CPUs."""
    root = "/sys/devices/system/cpu"
    host.write_files({f"{root}/online": f"0-{sum(map(len, sibling_lists)) - 1}\n"})
    for core_index, siblings in enumerate(sibling_lists):
        for cpu_index in siblings:
            host.write_files(
                {
                    f"{root}/cpu{cpu_index}/topology/physical_package_id": f"{core_index // cores_per_socket}\n",
                    f"{root}/cpu{cpu_index}/topology/thread_siblings_list": ",".join(map(str, siblings)),
                }
            )


def test_gather_node_resources_describes_two_socket_node(fake_host, monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "node1.example.org", "6.12", "#1", "x86_64")))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**20, "SC_PAGE_SIZE": 4096}.get)
    add_cpus(fake_host, [[core, core + 6] for core in range(6)], cores_per_socket=3)
    add_process(fake_host, 900, "slurmd")
    fake_host.write_files({"/sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory\n", "/proc/self/mountinfo": ""})
    fake_host.add_command("ip -json -4 address", json.dumps(INTERFACES))
    assert node_resources.gather_node_resources(fake_host.context.get_command_output, ("1g.5gb",)) == NodeResources(
        hostname="node1",
        ip_addresses=("10.1.0.5/16",),
        sockets=2,
        cores_per_socket=3,
        threads_per_core=2,
        memory_mib=4096,
        cgroup_version="v2",
        runs_slurmd=True,
        mig_layouts=("1g.5gb",),
        home_storage={"": "local"},
    )


def test_read_cpu_topology_counts_one_thread_on_hybrid_cpu(fake_host):
    add_cpus(fake_host, [[0, 1], [2, 3], [4], [5]], cores_per_socket=4)
    topology = node_resources.read_cpu_topology()
    assert (topology.cores_per_socket, topology.threads_per_core) == (4, 1)


@pytest.mark.parametrize(("cpulist", "expected"), [("0-1,4-5", "0-1"), ("7", "2-3"), ("0-7", ""), ("", "")])
def test_format_core_affinity_selects_whole_sockets(cpulist, expected):
    topology = CpuTopology((frozenset({0, 1, 4, 5}), frozenset({2, 3, 6, 7})), core_count=4)
    assert topology.format_core_affinity(cpulist) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cgroup.controllers": "cpu memory"}, ""),
        ({f"{name}/tasks": "" for name in ("cpuset", "memory", "devices", "freezer")}, "v1"),
        ({"cpuset/tasks": ""}, ""),
    ],
)
def test_detect_cgroup_version_requires_all_controllers(fake_host, files, expected):
    fake_host.write_files({f"/cgroup/{name}": text for name, text in files.items()})
    assert node_resources.detect_cgroup_version(Path("/cgroup")) == expected


@pytest.mark.parametrize(
    ("arch", "cpuinfo", "expected"),
    [
        ("aarch64", "Features\t: fp asimd crc32 atomics asimdrdm", "armv8.1-a"),
        ("aarch64", "Features\t: fp asimd dcpop", "armv8-a"),
        ("x86_64", "", "x86-64"),
        ("ppc64le", "", ""),
    ],
)
def test_detect_cpu_level_stops_at_first_incomplete_level(arch, cpuinfo, expected):
    assert cpu.detect_cpu_level(arch, cpuinfo) == expected


@pytest.mark.parametrize(
    ("other_level", "expected"), [("x86-64-v2", "x86-64-v2"), (None, "x86-64"), ("armv8.2-a", "x86-64")]
)
def test_get_lowest_cpu_level_treats_unknown_level_as_baseline(other_level, expected):
    assert cpu.get_lowest_cpu_level("x86_64", ["x86-64-v4", other_level]) == expected
