"""Tests the steps of a cluster-wide change on one host: prepare, activate, and commit or rollback."""

import io
import socket

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.drain import (
    CLUSTER_DRAIN_REASON,
    NODE_DRAIN_REASON,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.resource import SLURM, get_rollout_status
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.state import CONFIG_PATH, RolloutStep
from tests.unit.host.resources.slurm.fake_slurm import FakeNode
from tests.unit.host.resources.slurm.specs import CONFIG, NON_DISRUPTIVE_CONFIG, build_controller_spec, build_node_spec


@pytest.fixture
def run_controller_step(fake_host, slurm):
    """Configure a controller, and return a function that applies one step of a change to it."""

    def apply_step(name, **step_fields):
        spec = build_controller_spec(NON_DISRUPTIVE_CONFIG, step=RolloutStep(name, **step_fields))
        return fake_host.apply_changes(SLURM, spec)

    fake_host.apply_changes(SLURM, build_controller_spec())
    return apply_step


@pytest.mark.parametrize(
    ("final_step", "expected_change", "expected_config"),
    [
        ("commit", "commit Slurm's configuration", NON_DISRUPTIVE_CONFIG),
        ("rollback", "restore Slurm's previous configuration", CONFIG),
    ],
    ids=["commit", "rollback"],
)
def test_rollout_drains_all_nodes_until_final_step(
    fake_host, slurm, run_controller_step, final_step, expected_change, expected_config
):
    assert run_controller_step("prepare") == []
    assert run_controller_step("activate") == ["write slurm.conf, restart slurmctld"]
    assert list(slurm.nodes.values()) == [FakeNode("IDLE+DRAIN", CLUSTER_DRAIN_REASON)] * 2
    assert run_controller_step(final_step) == [expected_change]
    assert (CONFIG_PATH.read_text(), list(slurm.nodes.values())) == (expected_config, [FakeNode()] * 2)
    assert run_controller_step(final_step) == []
    assert fake_host.plan_changes(SLURM, build_controller_spec(expected_config)) == []


def test_interrupted_rollout_keeps_original_config_for_rollback(run_controller_step):
    run_controller_step("activate")
    assert run_controller_step("activate") == ["restart slurmctld"]
    run_controller_step("rollback")
    assert CONFIG_PATH.read_text() == CONFIG


def test_commit_keeps_absent_node_drained(fake_host, slurm, run_controller_step):
    run_controller_step("activate", absent_hosts=("host2",))
    assert "does not reach host2" in fake_host.context.notices[0]
    run_controller_step("commit", absent_hosts=("host2",))
    assert slurm.nodes == {"node1": FakeNode(), "node2": FakeNode("IDLE+DRAIN", NODE_DRAIN_REASON)}


def test_controller_defers_activation_for_wait_reason_of_peer(fake_host, run_controller_step):
    assert run_controller_step("activate", wait_reason="a job runs on node2.") == []
    assert fake_host.context.notices == ["Slurm's new configuration waits, since a job runs on node2."]


@pytest.mark.parametrize(
    ("absent_hosts", "is_blocked"), [((), False), (("host1",), True), (("host2",), False), (("login",), True)]
)
@pytest.mark.usefixtures("run_controller_step")
def test_get_rollout_status_blocks_on_absent_host_unless_its_slurmd_is_down(
    fake_host, system, absent_hosts, is_blocked
):
    def connect_to_slurmd(address, _timeout):
        if address != ("192.0.2.1", 6818):
            raise ConnectionRefusedError(address)
        return io.BytesIO()

    system.monkeypatch.setattr(socket, "create_connection", connect_to_slurmd)
    spec = build_controller_spec(NON_DISRUPTIVE_CONFIG, step=RolloutStep("prepare", absent_hosts=absent_hosts))
    status = get_rollout_status(fake_host.context, spec)
    assert status.pop("wait_reason").startswith("it must reach all hosts") == is_blocked
    assert status == {"committed_config": CONFIG, "desired_config": NON_DISRUPTIVE_CONFIG, "changes_cluster": True}


@pytest.mark.parametrize(
    ("controller_config", "expected_changes"),
    [(NON_DISRUPTIVE_CONFIG, ["write slurm.conf, restart slurmd"]), (CONFIG, [])],
    ids=["same", "different"],
)
def test_node_activates_only_config_that_controller_runs(fake_host, slurm, controller_config, expected_changes):
    slurm.has_remote_controller = True
    fake_host.apply_changes(SLURM, build_node_spec())
    step = RolloutStep("activate", controller_config=controller_config)
    assert fake_host.apply_changes(SLURM, build_node_spec(NON_DISRUPTIVE_CONFIG, step=step)) == expected_changes
    assert CONFIG_PATH.read_text() == controller_config
