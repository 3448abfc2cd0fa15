"""Tests the parsing of slurm.conf, daemon logs and node listings. The samples have the format of Slurm 24.11."""

import socket

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.maintenance.resource import (
    is_drained_for_upgrade,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.checks import find_running_nodes
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.config_text import (
    get_shared_text,
    get_value,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.daemons import extract_errors
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.node import (
    filter_nodes_by_address,
    get_option_value,
    parse_nodes,
)


def format_node(state="IDLE", reason="", name="gpu7", hostname="n7"):
    """Return one entry in the output of `scontrol show node`."""
    lines = [
        f"NodeName={name} Arch=x86_64",
        f"   NodeAddr=10.0.0.{name[-1]} NodeHostName={hostname}",
        f"   State={state} Weight=1",
    ]
    if reason:
        lines.append(f"   Reason={reason} [root@2026-01-01T10:00:00]")
    return "\n".join(lines) + "\n\n"


def test_get_shared_text_omits_per_host_settings():
    texts = ("A=1\nProctrackType=proctrack/cgroup\n", "A=1\nproctracktype=x\nTaskProlog=/p\n", "A=2\n")
    assert [get_shared_text(text) for text in texts] == ["A=1\n", "A=1\n", "A=2\n"]


@pytest.mark.parametrize(
    ("key", "expected_value"), [("ClusterName", "lab"), ("State", "UP"), ("AllowGroups", "a#b c"), ("Name", "")]
)
def test_get_value_matches_keys_case_insensitively(key, expected_value):
    text = 'clustername=lab\nPartitionName=gpu AllowGroups="a\\#b c" State=UP\n'
    assert get_value(text, key) == expected_value


def test_find_running_nodes_requires_open_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        text = f"SlurmdPort={server.getsockname()[1]}\nNodeName=n1 NodeAddr=127.0.0.1\n"
        assert find_running_nodes(text, ["n1", "unlisted", ""]) == {"n1"}
    assert find_running_nodes(text, ["n1"]) == set()


def test_extract_errors_keeps_lines_after_fatal_message():
    log = "started\nerror: first\nverbose\nfatal: MISMATCH.\nIt read another name.\nRemove the file.\n"
    assert extract_errors(log) == ["error: first", "fatal: MISMATCH.", "It read another name.", "Remove the file."]


@pytest.mark.parametrize(
    ("state", "reason", "is_out_of_service", "is_upgrade_drain"),
    [
        ("MIXED", "", False, False),
        ("IDLE+CLOUD+POWERING_DOWN", "", False, False),
        ("ALLOCATED+DRAIN", "gpufleet upgrade", True, True),
        ("DOWN*+DRAIN", "gpufleet upgrade : Not responding", True, True),
        ("IDLE+DRAIN", "gpufleet upgrade broke it, State=IDLE [ask user1]", True, False),
        ("DOWN", "Not responding", True, False),
    ],
)
def test_is_drained_for_upgrade_matches_only_exact_reason(state, reason, is_out_of_service, is_upgrade_drain):
    [node] = parse_nodes(format_node(state, reason))
    assert (node.reason, node.is_out_of_service) == (reason, is_out_of_service)
    assert is_drained_for_upgrade(node) == is_upgrade_drain


@pytest.mark.parametrize("address", ["gpu7", "n7", "10.0.0.7"])
def test_filter_nodes_by_address_matches_name_hostname_and_ip_address(address):
    nodes = parse_nodes(format_node(name="gpu6", hostname="n6") + format_node())
    assert [node.name for node in filter_nodes_by_address(nodes, {address, "other"})] == ["gpu7"]


def test_get_option_value_reads_attached_and_separate_values():
    argv = ["/usr/sbin/slurmd", "-D", "-Ngpu7", "-f", "/sw/slurm.conf", ""]
    assert [get_option_value(argv, option) for option in ("-N", "-f", "-Z")] == ["gpu7", "/sw/slurm.conf", ""]
