"""Tests how SlurmClient finds the host's Slurm installation and its node."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.node import SlurmClient
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError


@pytest.mark.parametrize(
    ("slurmd_arguments", "expected_assignments"),
    [
        ((), "SLURM_CONF=/sw/env.conf"),
        (("-f", "/sw/option.conf"), "SLURM_CONF=/sw/env.conf SLURM_CONF=/sw/option.conf"),
    ],
)
def test_client_uses_commands_and_config_of_running_slurmd(
    fake_host, system, slurm, slurmd_arguments, expected_assignments
):
    environment = ("SLURM_CONF=/sw/env.conf", "SQUEUE_USERS=user1")
    system.add_process(100, "/sw/slurm/sbin/slurmd", *slurmd_arguments, environment=environment)
    system.add_executable("/usr/bin/squeue")
    system.add_executable("/sw/slurm/bin/squeue")
    slurm.has_remote_controller, slurm.job_nodes = True, {"7": "node1"}
    assert SlurmClient(fake_host.context).list_job_ids("--all") == ["7"]
    assert fake_host.commands[0].startswith(f"env -i {expected_assignments} /sw/slurm/bin/squeue ")


@pytest.mark.usefixtures("slurm")
def test_list_job_ids_is_not_empty_when_squeue_fails(fake_host):
    assert SlurmClient(fake_host.context).list_job_ids("--all") == ["(unknown: squeue failed)"]


@pytest.mark.parametrize(
    ("slurmd_arguments", "name", "expected_name"),
    [((), "", "node1"), (("-Nnode2",), "", "node2"), ((), "node2", "node2")],
)
def test_find_node_prefers_explicit_name_to_hostname(fake_host, system, slurm, slurmd_arguments, name, expected_name):
    slurm.has_remote_controller = True
    system.add_process(100, "/usr/sbin/slurmd", *slurmd_arguments)
    assert SlurmClient(fake_host.context).find_node(name).name == expected_name


@pytest.mark.parametrize("has_controller", [False, True])
def test_find_node_returns_none_for_host_that_is_not_a_node(fake_host, slurm, has_controller):
    slurm.has_remote_controller = has_controller
    del slurm.nodes["node1"]
    assert SlurmClient(fake_host.context).find_node() is None


@pytest.mark.parametrize(
    ("has_controller", "expected_message"),
    [(False, "jobs cannot be listed"), (True, "expected 1 matching node, found 2")],
)
def test_find_node_fails_when_node_of_running_slurmd_is_unknown(
    fake_host, system, slurm, has_controller, expected_message
):
    slurm.has_remote_controller = has_controller
    system.add_process(100, "/usr/sbin/slurmd")
    fake_host.add_command("hostname -I", "192.0.2.2 \n")
    with pytest.raises(HostError, match=expected_message):
        SlurmClient(fake_host.context).find_node()
