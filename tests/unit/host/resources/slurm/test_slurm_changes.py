"""Tests the resource type `slurm` on one host without jobs and without a rollout step."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import PackagesSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.config_text import MANAGED_HEADER
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.daemons import DEVICE_DROP_IN_PATH
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.gres import GresGpuSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.groups import GROUP_CACHE_SECONDS
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.resource import SLURM
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.state import (
    CONFIG_PATH,
    GRES_PATH,
    STATE_DIRECTORY,
    TASK_PROLOG_PATH,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.slurm.fake_slurm import FakeNode
from tests.unit.host.resources.slurm.specs import (
    CONFIG,
    NODE1_CHANGED_CONFIG,
    NON_DISRUPTIVE_CONFIG,
    build_controller_spec,
    build_node_spec,
    build_spec,
)

pytestmark = pytest.mark.usefixtures("slurm")


@pytest.mark.parametrize(
    ("spec", "expected_change", "expected_daemons"),
    [
        (build_controller_spec(), "write slurm.conf, cgroup.conf, start slurmctld", {"slurmctld"}),
        (build_node_spec(), "write slurm.conf, cgroup.conf, gres.conf, start slurmd", {"slurmd"}),
        (build_spec(), "write slurm.conf, cgroup.conf", set()),
        (
            build_controller_spec(node_name="node1"),
            "write slurm.conf, cgroup.conf, gres.conf, start slurmctld, start slurmd",
            {"slurmctld", "slurmd"},
        ),
    ],
)
def test_slurm_configures_new_host(fake_host, system, slurm, spec, expected_change, expected_daemons):
    slurm.has_remote_controller = not spec.is_controller
    assert fake_host.apply_changes(SLURM, spec) == [expected_change]
    assert CONFIG_PATH.read_text() == CONFIG
    assert system.active_units == system.enabled_units == expected_daemons
    assert (fake_host.plan_changes(SLURM, spec), fake_host.context.notices) == ([], [])


def test_slurm_gives_state_directory_to_slurm_user(fake_host):
    fake_host.add_user("slurm", 64030)
    fake_host.apply_changes(SLURM, build_controller_spec(user="slurm"))
    assert STATE_DIRECTORY.stat().st_uid == 64030


def test_slurm_replaces_sample_config_of_package_without_backup(fake_host, apt):
    apt.publish_packages("slurmctld")
    apt.after_transaction = lambda: fake_host.write_files({CONFIG_PATH: "ClusterName=sample\n"})
    spec = build_controller_spec(packages=PackagesSpec(("slurmctld",)))
    assert fake_host.apply_changes(SLURM, spec)[0] == "install slurmctld"
    assert (CONFIG_PATH.read_text(), sorted(os.listdir("/etc/slurm"))) == (CONFIG, ["cgroup.conf", "slurm.conf"])
    drop_in = Path("/run/systemd/system/slurmctld.service.d/gpufleet.conf").read_text()
    assert f"ConditionPathExists={CONFIG_PATH}\n" in drop_in


def test_slurm_replaces_unmanaged_config_only_with_take_over(fake_host, system):
    fake_host.write_files({CONFIG_PATH: "ClusterName=lab\n"})
    system.active_units.add("slurmctld")
    with pytest.raises(HostError, match=f"{CONFIG_PATH} exists, and gpufleet did not create it"):
        fake_host.plan_changes(SLURM, build_controller_spec())
    fake_host.apply_changes(SLURM, build_controller_spec(take_over=True))
    assert (CONFIG_PATH.read_text(), Path(f"{CONFIG_PATH}.before-gpufleet").read_text()) == (
        CONFIG,
        "ClusterName=lab\n",
    )


def test_slurm_rejects_invalid_config_before_writing(fake_host):
    fake_host.add_command("scontrol show hostnames", status=1, stderr="scontrol: error: Parse error in line 3\n")
    with pytest.raises(HostError, match=r"(?s)Slurm rejects the new slurm\.conf.*Parse error in line 3"):
        fake_host.apply_changes(SLURM, build_controller_spec())
    assert not CONFIG_PATH.exists()


def test_slurm_restores_previous_config_when_daemon_fails(fake_host, system, slurm):
    fake_host.apply_changes(SLURM, build_controller_spec())
    system.can_start_unit = lambda unit: CONFIG_PATH.read_text() == CONFIG
    fake_host.add_command("journalctl _SYSTEMD_UNIT=slurmctld", "slurmctld: started\nslurmctld: fatal: bad value\n")
    with pytest.raises(HostError, match="does not start:\nslurmctld: fatal: bad value\nThe previous configuration was"):
        fake_host.apply_changes(SLURM, build_controller_spec(NODE1_CHANGED_CONFIG))
    assert (CONFIG_PATH.read_text(), system.active_units, slurm.nodes["node1"]) == (CONFIG, {"slurmctld"}, FakeNode())
    assert fake_host.plan_changes(SLURM, build_controller_spec()) == []


def test_slurm_removes_files_when_first_start_times_out(fake_host, system):
    fake_host.add_command("timeout .* ping", "Slurmctld(primary) at head is DOWN\n", status=1)
    with pytest.raises(HostError, match="slurmctld does not start"):
        fake_host.apply_changes(SLURM, build_controller_spec())
    assert (os.listdir("/etc/slurm"), system.active_units, system.enabled_units) == ([], set(), set())


def test_slurm_starts_stopped_daemon(fake_host, system):
    fake_host.apply_changes(SLURM, build_controller_spec())
    system.active_units.clear()
    assert fake_host.apply_changes(SLURM, build_controller_spec()) == ["start slurmctld"]
    assert system.active_units == {"slurmctld"}


def test_slurm_stops_daemon_that_host_no_longer_needs(fake_host, system):
    fake_host.apply_changes(SLURM, build_controller_spec(node_name="node1"))
    changes = fake_host.apply_changes(SLURM, build_controller_spec(NON_DISRUPTIVE_CONFIG))
    assert changes == ["write slurm.conf, restart slurmctld, stop slurmd"]
    assert system.active_units == system.enabled_units == {"slurmctld"}


@pytest.mark.parametrize(("saved_name", "is_removed"), [("lab|1234", True), ("unrelated", False), ("renamed", False)])
def test_slurm_removes_saved_cluster_name_only_for_own_rename(fake_host, saved_name, is_removed):
    fake_host.apply_changes(SLURM, build_controller_spec())
    fake_host.write_files({STATE_DIRECTORY / "clustername": saved_name})
    fake_host.apply_changes(SLURM, build_controller_spec(CONFIG.replace("=lab", "=Renamed")))
    assert (STATE_DIRECTORY / "clustername").exists() != is_removed


def test_slurm_restores_manual_partition_state_after_restart(fake_host, slurm):
    fake_host.apply_changes(SLURM, build_controller_spec())
    slurm.partitions["gpu"]["State"] = "DOWN"
    fake_host.apply_changes(SLURM, build_controller_spec(NON_DISRUPTIVE_CONFIG))
    assert slurm.updates == ["PartitionName=gpu State=DOWN"]


def test_slurm_restores_manual_drain_reason_that_slurm_overwrote(fake_host, system, slurm):
    def overwrite_reason(_unit):
        slurm.nodes["node1"].reason = "Low RealMemory (reported:1000 < 100.00% of configured:1500)"
        return True

    fake_host.apply_changes(SLURM, build_controller_spec())
    slurm.nodes["node1"] = FakeNode("IDLE+DRAIN", "fan failure")
    system.can_start_unit = overwrite_reason
    fake_host.apply_changes(SLURM, build_controller_spec(NODE1_CHANGED_CONFIG))
    assert slurm.nodes["node1"] == FakeNode("IDLE+DRAIN", "fan failure")


def test_slurm_reloads_changed_groups_without_restart(fake_host, system, slurm):
    fake_host.apply_changes(SLURM, build_controller_spec(groups_digest="old"))
    slurm.partitions["restricted"] = {"AllowGroups": "staff", "State": "UP"}
    fake_host.add_group("staff", 50)
    spec = build_controller_spec(groups_digest="new")
    assert fake_host.apply_changes(SLURM, spec) == ["reload group memberships in slurmctld"]
    assert slurm.updates == ["PartitionName=restricted AllowGroups=staff"]
    assert system.elapsed_seconds == pytest.approx(GROUP_CACHE_SECONDS, abs=10)
    assert fake_host.plan_changes(SLURM, spec) == []


def test_slurm_defers_slurmd_until_gpu_device_exists(fake_host, system, slurm):
    slurm.has_remote_controller = True
    system.add_pci_gpu(0)
    spec = build_node_spec(gpus=(GresGpuSpec("a100"),), task_prolog=f"#!/bin/sh\n{MANAGED_HEADER}\n")
    assert fake_host.apply_changes(SLURM, spec)[0] == f"write {DEVICE_DROP_IN_PATH}"
    assert GRES_PATH.read_text() == f"{MANAGED_HEADER}\nName=gpu Type=a100 File=/dev/nvidia0 Flags=nvidia_gpu_env\n"
    assert TASK_PROLOG_PATH.stat().st_mode & 0o777 == 0o755
    assert (system.active_units, system.enabled_units) == (set(), {"slurmd"})
    assert "slurmd waits until the driver is loaded" in fake_host.context.notices[0]
    fake_host.write_files({"/dev/nvidia0": ""})
    assert fake_host.apply_changes(SLURM, spec) == ["start slurmd"]


def test_slurm_keeps_lines_of_unprobed_nodes(fake_host):
    fake_host.apply_changes(SLURM, build_controller_spec())
    spec = build_controller_spec(NODE1_CHANGED_CONFIG, preserved_line_keys=("NodeName=node1",))
    assert fake_host.plan_changes(SLURM, spec) == []


def test_hardware_update_changes_only_node_line_of_configured_host(fake_host):
    spec = build_controller_spec(f"{NODE1_CHANGED_CONFIG}MaxJobCount=500\n", hardware_update_node="node1")
    assert fake_host.plan_changes(SLURM, spec) == []
    fake_host.apply_changes(SLURM, build_controller_spec())
    assert fake_host.apply_changes(SLURM, spec) == ["write slurm.conf, restart slurmctld"]
    assert CONFIG_PATH.read_text() == NODE1_CHANGED_CONFIG


@pytest.mark.parametrize(
    ("attributes", "expected_notice"),
    [
        ({"has_remote_controller": False}, "does not respond to this host"),
        ({"nodes": {}}, "does not know node1 yet"),
        (
            {"nodes": {"node1": FakeNode("IDLE+DRAIN+INVALID_REG", "Low RealMemory")}},
            "expects different hardware on node1",
        ),
    ],
)
def test_slurm_reports_mismatch_with_controller(fake_host, slurm, attributes, expected_notice):
    slurm.has_remote_controller = True
    fake_host.apply_changes(SLURM, build_node_spec())
    vars(slurm).update(attributes)
    assert fake_host.plan_changes(SLURM, build_node_spec()) == []
    (notice,) = fake_host.context.notices
    assert expected_notice in notice
