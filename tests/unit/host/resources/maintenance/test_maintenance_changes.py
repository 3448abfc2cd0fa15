"""Tests the resource type `maintenance`."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.maintenance.resource import (
    DRAIN_REASON,
    MAINTENANCE,
    MaintenanceSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.slurm.fake_slurm import FakeNode

ACTIVE, INACTIVE = MaintenanceSpec(active=True), MaintenanceSpec(active=False)
BEGIN, FINISH = "begin the upgrade", "finish the upgrade"


@pytest.fixture
def running_node(system, slurm):
    slurm.has_remote_controller = True
    system.active_units.add("slurmd")


@pytest.mark.usefixtures("system")
def test_maintenance_only_records_upgrade_on_host_without_slurm(fake_host):
    changes = [fake_host.apply_changes(MAINTENANCE, spec) for spec in (INACTIVE, ACTIVE, ACTIVE, INACTIVE, INACTIVE)]
    assert changes == [[], [BEGIN], [], [FINISH], []]


@pytest.mark.parametrize(("configured_name", "name"), [("", "node1"), ("node2", "node2")])
@pytest.mark.usefixtures("running_node")
def test_maintenance_drains_node_and_resumes_recorded_node(fake_host, slurm, configured_name, name):
    spec = MaintenanceSpec(active=True, slurm_node=configured_name)
    assert fake_host.apply_changes(MAINTENANCE, spec) == [BEGIN, f"drain Slurm node {name} until it is verified"]
    assert slurm.nodes[name] == FakeNode("IDLE+DRAIN", DRAIN_REASON)
    assert fake_host.plan_changes(MAINTENANCE, spec) == []
    assert fake_host.apply_changes(MAINTENANCE, INACTIVE) == [f"resume Slurm node {name}", FINISH]
    assert slurm.nodes[name] == FakeNode()


@pytest.mark.usefixtures("running_node")
def test_maintenance_keeps_manual_drain(fake_host, slurm):
    slurm.nodes["node1"] = FakeNode("IDLE+DRAIN", "fan failure")
    assert [fake_host.apply_changes(MAINTENANCE, spec) for spec in (ACTIVE, INACTIVE)] == [[BEGIN], [FINISH]]
    assert slurm.updates == []
    assert fake_host.context.notices[0].endswith("a reason that gpufleet did not set: fan failure")


@pytest.mark.parametrize("slurmd_start_time", ["None", "2025-12-31T08:00:00"])
@pytest.mark.usefixtures("running_node")
def test_maintenance_keeps_node_drained_until_current_slurmd_registers(fake_host, slurm, slurmd_start_time):
    slurm.nodes["node1"] = FakeNode("IDLE+DRAIN", DRAIN_REASON, slurmd_start_time)
    with pytest.raises(HostError, match="slurmd did not register with the controller within 120 seconds"):
        fake_host.apply_changes(MAINTENANCE, INACTIVE)
    assert slurm.updates == []


@pytest.mark.parametrize(
    ("reason", "expected_updates"),
    [(f"{DRAIN_REASON} : Node unexpectedly rebooted", ["NodeName=node1 State=RESUME"]), ("Low RealMemory", [])],
)
@pytest.mark.usefixtures("running_node")
def test_maintenance_checks_reason_again_after_registration(fake_host, slurm, reason, expected_updates):
    slurm.nodes["node1"] = FakeNode("IDLE+DRAIN", DRAIN_REASON, "None")
    (change,) = MAINTENANCE.plan_changes(fake_host.context, INACTIVE)
    slurm.nodes["node1"] = FakeNode("DOWN+DRAIN", reason)
    with fake_host.context.lock_prefix():
        change.apply()
    assert slurm.updates == expected_updates
