"""Tests the wait for Slurm jobs and CUDA processes before an upgrade."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.maintenance.idle import (
    IdleWaitOptions,
    wait_until_idle,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.fake_host import PREFIX
from tests.unit.host.resources.slurm.fake_slurm import FakeNode

OPTIONS = IdleWaitOptions(timeout_seconds=120)


@pytest.fixture
def drained_node(slurm):
    slurm.has_remote_controller = True
    slurm.nodes["node1"] = FakeNode("MIXED+DRAIN", "gpufleet upgrade")


@pytest.mark.usefixtures("drained_node")
def test_wait_until_idle_returns_soon_after_last_job_ends(fake_host, system):
    system.add_handler(".*squeue .*--nodelist=node1", lambda _: "7\n" * (system.elapsed_seconds < 30))
    assert wait_until_idle(fake_host.context, OPTIONS) == {}
    assert 30 <= system.elapsed_seconds < 35
    assert not os.path.exists(f"{PREFIX}/state/progress")


@pytest.mark.usefixtures("drained_node")
def test_wait_until_idle_names_local_jobs_after_timeout(fake_host, slurm):
    slurm.job_nodes = {"7": "node1", "8": "node2"}
    with pytest.raises(HostError, match=r"after 2 minutes: job 7\. Nothing was stopped, and the node stays drained"):
        wait_until_idle(fake_host.context, OPTIONS)


def test_wait_until_idle_names_cuda_processes_after_timeout(fake_host, system):
    system.add_process(100, "/usr/bin/python3", open_files=["/dev/nvidia-uvm"])
    with pytest.raises(HostError, match=r"minutes: python3 \(100\)\. Nothing was stopped\. "):
        wait_until_idle(fake_host.context, OPTIONS)


def test_wait_until_idle_fails_when_node_is_not_drained(fake_host, slurm):
    slurm.has_remote_controller = True
    with pytest.raises(HostError, match="Slurm node node1 is no longer drained"):
        wait_until_idle(fake_host.context, OPTIONS)
