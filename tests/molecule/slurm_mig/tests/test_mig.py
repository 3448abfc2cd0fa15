"""Slurm's GPU counts for a node change only when its GPUs or MIG instances change."""

import re

from tests.harness.commands import wait_until

testinfra_hosts = ["head"]

INITIAL_GPU_COUNTS = {"1g.5gb": 2, "3g.20gb": 1, "a100": 1}


def get_gpu_counts_and_state(fleet):
    gres, state = fleet.run_as_root("head", "sinfo -h -N -o '%G %T'").split()
    return {gpu_type: int(count) for gpu_type, count in re.findall(r"gpu:([^:]+):(\d+)", gres)}, state


def upgrade_and_wait(fleet, **options):
    """Upgrade with `options` and wait for node1 to register. Until then, Slurm marks it as not responding."""
    result = fleet.upgrade(**options)
    assert result.ok, result
    wait_until(lambda: not get_gpu_counts_and_state(fleet)[1].endswith("*"), "node1's registration")


def list_allocated_devices(fleet, gres):
    """Return nvidia-smi's names of the devices that Slurm allocates to a job that requests `gres`."""
    uuids = fleet.run_as_root("head", f"cd /tmp && srun --immediate=60 --gres=gpu:{gres} printenv CUDA_VISIBLE_DEVICES")
    lines = fleet.run_as_root("node1", "nvidia-smi -L").splitlines()
    return [" ".join(line.split()[:2]) for line in lines if any(f"UUID: {uuid})" in line for uuid in uuids.split(","))]


def test_slurmd_is_disabled_until_driver_is_loaded(fleet):
    assert fleet.lab.run_script("node1", "systemctl is-active slurmd || systemctl is-enabled slurmd").returncode != 0
    assert get_gpu_counts_and_state(fleet)[0] == INITIAL_GPU_COUNTS


def test_first_boot_registers_node_with_mig_instances(fleet):
    upgrade_and_wait(fleet)
    assert get_gpu_counts_and_state(fleet) == (INITIAL_GPU_COUNTS, "idle")
    assert list_allocated_devices(fleet, "1g.5gb:2") == ["MIG 1g.5gb", "MIG 1g.5gb"]
    assert list_allocated_devices(fleet, "3g.20gb:1") == ["MIG 3g.20gb"]
    assert list_allocated_devices(fleet, "a100:1") == ["GPU 1:"]


def test_new_mig_layout_reaches_slurm_only_on_upgrade(fleet):
    fleet.extra_vars["gpufleet_gpu"] = {"mig": {"3g.20gb": 2}}
    result = fleet.apply()
    assert result.ok, result
    assert result.hosts["head"].changes == ()
    assert get_gpu_counts_and_state(fleet) == (INITIAL_GPU_COUNTS, "idle")

    upgrade_and_wait(fleet, limit="node1")
    assert get_gpu_counts_and_state(fleet) == ({"3g.20gb": 4}, "idle")
    assert list_allocated_devices(fleet, "3g.20gb:4") == ["MIG 3g.20gb"] * 4


def test_run_after_upgrade_changes_nothing(fleet):
    result = fleet.apply()
    assert (result.locks, {(host.changes, host.notices) for host in result.hosts.values()}) == ((), {((), ())})
