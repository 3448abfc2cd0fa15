"""Tests the CPU topology, cgroup version and IP addresses that a host reports for slurm.conf."""

import json

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import node_resources


def build_topology(sysfs_directory, cpus):
    """Write `cpus`, a list of (socket, thread siblings), to `sysfs_directory`, and return the parsed topology."""
    (sysfs_directory / "online").write_text(f"0-{len(cpus) - 1}\n")
    for index, (socket, siblings) in enumerate(cpus):
        (directory := sysfs_directory / f"cpu{index}/topology").mkdir(parents=True)
        (directory / "physical_package_id").write_text(f"{socket}\n")
        (directory / "thread_siblings_list").write_text(f"{siblings}\n")
    return node_resources.read_cpu_topology(sysfs_directory)


@pytest.mark.parametrize(
    ("local_cpus", "expected_cores"),
    [("0-3,8-11", "0-3"), ("4-7,12-15", "4-7"), ("6-7", "4-7"), ("0-15", ""), ("", "")],
)
def test_format_core_affinity_returns_core_indexes_of_whole_sockets(tmp_path, local_cpus, expected_cores):
    topology = build_topology(tmp_path, [(cpu % 8 // 4, f"{cpu % 8},{cpu % 8 + 8}") for cpu in range(16)])
    assert (topology.cores_per_socket, topology.threads_per_core) == (4, 2)
    assert topology.format_core_affinity(local_cpus) == expected_cores


def test_format_core_affinity_is_contiguous_when_linux_interleaves_sockets(tmp_path):
    assert build_topology(tmp_path, [(cpu % 2, cpu) for cpu in range(8)]).format_core_affinity("1,3,5,7") == "4-7"


def test_read_cpu_topology_does_not_overcount_threads_of_hybrid_cpu(tmp_path):
    topology = build_topology(tmp_path, [(0, "0-1"), (0, "0-1"), (0, "2"), (0, "3")])
    assert (topology.cores_per_socket, topology.threads_per_core) == (3, 1)


@pytest.mark.parametrize(
    ("controllers", "expected_version"), [("cpuset cpu io memory pids\n", "v2"), ("cpu pids\n", ""), ("", "")]
)
def test_detect_cgroup_version_requires_cpuset_and_memory(tmp_path, controllers, expected_version):
    (tmp_path / "cgroup.controllers").write_text(controllers)
    assert node_resources.detect_cgroup_version(tmp_path) == expected_version


def test_parse_ip_addresses_omits_host_local_interfaces():
    interfaces = {"lo": ("127.0.0.1", "host"), "eno1": ("10.1.0.2", "global"), "docker0": ("172.17.0.1", "global")}
    entries = [
        {"ifname": name, "addr_info": [{"local": ip_address, "prefixlen": 16, "scope": scope}]}
        for name, (ip_address, scope) in interfaces.items()
    ]
    assert node_resources.parse_ip_addresses(json.dumps([{}, *entries])) == ("10.1.0.2/16",)
