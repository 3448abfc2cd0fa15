"""Tests that a change which could end a job is deferred, and which nodes and partitions are drained meanwhile."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.drain import (
    CLUSTER_DRAIN_REASON,
    NODE_DRAIN_REASON,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.resource import SLURM
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.state import CONFIG_PATH
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.slurm.fake_slurm import FakeNode
from tests.unit.host.resources.slurm.specs import (
    CLUSTER_CHANGED_CONFIG,
    CONFIG,
    NODE1_CHANGED_CONFIG,
    NON_DISRUPTIVE_CONFIG,
    build_controller_spec,
    build_node_spec,
)

ACTIVATE = "write slurm.conf, restart slurmctld"
DRAIN_NODE, DRAIN_PARTITION = "drain Slurm node node1", "drain Slurm partition gpu"


@pytest.fixture
def controller(fake_host, slurm):
    fake_host.apply_changes(SLURM, build_controller_spec())


@pytest.fixture
def compute_node(fake_host, slurm):
    slurm.has_remote_controller = True
    fake_host.apply_changes(SLURM, build_node_spec())


@pytest.mark.parametrize(
    ("config", "job_node", "expected_change"),
    [
        (NON_DISRUPTIVE_CONFIG, "node1", ACTIVATE),
        (NODE1_CHANGED_CONFIG, "node2", ACTIVATE),
        (NODE1_CHANGED_CONFIG, "node1", DRAIN_NODE),
        (CLUSTER_CHANGED_CONFIG, "node2", DRAIN_PARTITION),
        (CONFIG.replace("PartitionName=gpu", "PartitionName=main"), "node2", DRAIN_PARTITION),
    ],
    ids=["non-disruptive", "other-node", "same-node", "cluster-wide", "partition-removed"],
)
@pytest.mark.usefixtures("controller")
def test_controller_defers_only_change_that_could_end_job(fake_host, slurm, config, job_node, expected_change):
    slurm.job_nodes, spec, is_deferred = {"7": job_node}, build_controller_spec(config), expected_change != ACTIVATE
    assert [change.summary for change in SLURM.detect_drift(fake_host.context, spec)] == ["", expected_change]
    assert fake_host.apply_changes(SLURM, spec) == [expected_change]
    assert CONFIG_PATH.read_text() == (CONFIG if is_deferred else config)
    assert any("could end job 7" in notice for notice in fake_host.context.notices) == is_deferred
    assert fake_host.plan_changes(SLURM, spec) == []


@pytest.mark.usefixtures("controller")
def test_controller_activates_and_resumes_node_after_job_ends(fake_host, slurm):
    slurm.job_nodes, spec = {"7": "node1"}, build_controller_spec(NODE1_CHANGED_CONFIG)
    fake_host.apply_changes(SLURM, spec)
    assert slurm.nodes["node1"] == FakeNode("IDLE+DRAIN", CLUSTER_DRAIN_REASON)
    slurm.job_nodes = {}
    assert fake_host.apply_changes(SLURM, spec) == [ACTIVATE]
    assert slurm.nodes["node1"] == FakeNode()


@pytest.mark.parametrize(
    ("deferred_config", "next_config", "expected_changes"),
    [
        (NODE1_CHANGED_CONFIG, CONFIG, ["resume Slurm node node1"]),
        (CLUSTER_CHANGED_CONFIG, CONFIG, ["resume Slurm partition gpu"]),
        (NODE1_CHANGED_CONFIG, CLUSTER_CHANGED_CONFIG, [DRAIN_PARTITION, "resume Slurm node node1"]),
        (CLUSTER_CHANGED_CONFIG, NODE1_CHANGED_CONFIG, [DRAIN_NODE, "resume Slurm partition gpu"]),
    ],
    ids=["node-reverted", "cluster-reverted", "node-to-cluster", "cluster-to-node"],
)
@pytest.mark.usefixtures("controller")
def test_controller_resumes_what_change_no_longer_affects(
    fake_host, slurm, deferred_config, next_config, expected_changes
):
    slurm.job_nodes = {"7": "node1"}
    fake_host.apply_changes(SLURM, build_controller_spec(deferred_config))
    assert fake_host.apply_changes(SLURM, build_controller_spec(next_config)) == expected_changes
    assert slurm.partitions["gpu"]["State"] == ("DRAIN" if DRAIN_PARTITION in expected_changes else "UP")
    assert fake_host.plan_changes(SLURM, build_controller_spec(next_config)) == []


@pytest.mark.parametrize(("reason", "expected_changes"), [("fan failure", []), ("Not responding", [DRAIN_NODE])])
@pytest.mark.usefixtures("controller")
def test_controller_does_not_overwrite_manual_drain_reason(fake_host, slurm, reason, expected_changes):
    slurm.job_nodes, slurm.nodes["node1"] = {"7": "node1"}, FakeNode("DOWN", reason)
    assert fake_host.plan_changes(SLURM, build_controller_spec(NODE1_CHANGED_CONFIG)) == expected_changes


@pytest.mark.usefixtures("controller")
def test_controller_aborts_when_job_starts_after_planning(fake_host, slurm):
    (change,) = SLURM.plan_changes(fake_host.context, build_controller_spec(NODE1_CHANGED_CONFIG))
    slurm.job_nodes = {"7": "node1"}
    with fake_host.context.lock_prefix(), pytest.raises(HostError, match=r"A job started .* could end job 7"):
        change.apply()
    assert (CONFIG_PATH.read_text(), slurm.nodes["node1"]) == (CONFIG, FakeNode())


@pytest.mark.usefixtures("controller")
def test_stopped_controller_starts_with_old_config_before_disruptive_change(fake_host, system):
    system.active_units.clear()
    assert fake_host.apply_changes(SLURM, build_controller_spec(CLUSTER_CHANGED_CONFIG)) == ["start slurmctld"]
    assert CONFIG_PATH.read_text() == CONFIG
    assert "slurmctld must be running to list its jobs" in fake_host.context.notices[0]


@pytest.mark.usefixtures("compute_node")
def test_node_drains_itself_for_local_change_and_resumes_afterwards(fake_host, slurm):
    slurm.job_nodes, spec = {"7": "node1"}, build_node_spec(cgroup_config="# Written by gpufleet.\n")
    assert fake_host.apply_changes(SLURM, spec) == [DRAIN_NODE]
    assert slurm.nodes["node1"].reason == NODE_DRAIN_REASON
    slurm.job_nodes = {"8": "node2"}
    assert fake_host.apply_changes(SLURM, spec) == ["write cgroup.conf, restart slurmd"]
    assert slurm.nodes["node1"] == FakeNode()


@pytest.mark.usefixtures("compute_node")
def test_node_leaves_drain_for_shared_change_to_controller(fake_host, slurm):
    slurm.job_nodes = {"7": "node1"}
    changes = SLURM.detect_drift(fake_host.context, build_node_spec(NODE1_CHANGED_CONFIG))
    assert [change.summary for change in changes] == [""]
    assert "could end job 7" in fake_host.context.notices[0]


@pytest.mark.usefixtures("compute_node")
def test_node_defers_change_for_job_step_that_squeue_does_not_list(fake_host, system, slurm):
    slurm.has_remote_controller = False
    system.add_process(100, "/usr/sbin/slurmstepd")
    assert fake_host.plan_changes(SLURM, build_node_spec(CLUSTER_CHANGED_CONFIG)) == []
    assert "a job runs on node1" in fake_host.context.notices[0]
