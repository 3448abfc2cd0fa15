"""These tests change the driver of hosts that are running workloads."""

import threading

import pytest

import gpufleet

testinfra_hosts = ["head"]

OLD_RELEASE, NEW_RELEASE = "580.82.07", "580.95.05"
DRAIN_REASON = "gpufleet upgrade"


def set_driver_version(fleet, version, kernel_modules="open"):
    fleet.extra_vars["gpufleet_driver"] = {"source": "nvidia", "version": version, "kernel_modules": kernel_modules}


@pytest.fixture(scope="module")
def job_id(fleet):
    """Start a job on node1 and return its id. Once /run/finish exists, it prints the driver version and exits."""
    script = "until [ -e /run/finish ]; do sleep 0.2; done; nvidia-smi -L && cat /proc/driver/nvidia/version"
    submitted_id = fleet.run_as_root(
        "head", f"sbatch --parsable -w gpu-node1 --no-requeue -o /root/job.out --wrap '{script}'"
    )
    fleet.run_as_root(
        "head", f"timeout 60 sh -c 'until squeue -h -t running -j {submitted_id} | grep -q .; do sleep 0.2; done'"
    )
    return submitted_id


def test_wait_timeout_leaves_job_running(fleet, job_id):
    set_driver_version(fleet, NEW_RELEASE)
    boot_ids = fleet.get_boot_ids()
    result = fleet.upgrade(limit="nodes", wait=0.02)
    assert f"job {job_id}. Nothing was stopped, and the node stays drained" in result.hosts["node1"].error
    assert [result.hosts[host].status for host in ("node2", "node3")] == ["stopped", "stopped"]
    assert (fleet.list_rebooted_hosts(boot_ids), fleet.get_drain_reasons()) == ([], {"gpu-node1": DRAIN_REASON})
    assert fleet.run_as_root("head", f"squeue -h -j {job_id} -o %T") == "RUNNING"


def test_job_finishes_on_old_driver_and_failed_batch_stops_upgrade(fleet, job_id):
    def finish_awaited_job(event):
        if event == gpufleet.Progress("node1", f"wait for job {job_id}"):
            fleet.run_as_root("node1", "touch /run/finish")

    fleet.run_as_root("node2", "touch /etc/lab/lost-gpu")
    result = fleet.upgrade(limit="nodes", batch=2, wait=2, on_event=finish_awaited_job)
    assert OLD_RELEASE in fleet.run_as_root("node1", "cat /root/job.out")
    assert "JobState=COMPLETED" in fleet.run_as_root("head", f"scontrol show job {job_id}")
    assert "nvidia-smi sees 0 of 1 GPUs" in result.hosts["node2"].error
    assert [fleet.get_loaded_driver(f"node{number}") for number in (1, 2, 3)] == [
        f"open {NEW_RELEASE}",
        f"open {NEW_RELEASE}",
        f"open {OLD_RELEASE}",
    ]
    assert fleet.get_drain_reasons() == {"gpu-node2": DRAIN_REASON}
    assert f"libcuda.so.{NEW_RELEASE}" in fleet.run_as_root("node1", "cat /run/cdi/nvidia.yaml")


def test_unrepaired_host_stops_next_upgrade(fleet):
    fleet.run_as_root("node2", "rm /etc/lab/lost-gpu; systemctl mask nvidia-fabricmanager")
    result = fleet.upgrade(limit="nodes")
    assert "nvidia-fabricmanager" in result.hosts["node2"].error
    assert (fleet.get_loaded_driver("node3"), fleet.get_drain_reasons()) == (
        f"open {OLD_RELEASE}",
        {"gpu-node2": DRAIN_REASON},
    )


def test_repaired_host_is_resumed_and_manual_drain_is_kept(fleet):
    fleet.run_as_root("node2", "systemctl unmask nvidia-fabricmanager")
    fleet.run_as_root("head", "scontrol update NodeName=gpu-node3 State=DRAIN Reason='fan is loud'")
    result = fleet.upgrade(limit="nodes")
    assert result.ok, result
    assert (fleet.get_loaded_driver("node3"), fleet.get_drain_reasons()) == (
        f"open {NEW_RELEASE}",
        {"gpu-node3": "fan is loud"},
    )
    assert any("fan is loud" in notice for notice in result.hosts["node3"].notices)
    assert fleet.run_as_root("node2", "systemctl is-active nvidia-fabricmanager") == "active"


def test_downgrade_with_module_type_change_resumes_after_each_cancellation(fleet):
    set_driver_version(fleet, OLD_RELEASE, "proprietary")
    changes = []
    for last_step in ("drain", OLD_RELEASE, "reboot"):
        cancel = threading.Event()

        def cancel_after_step(event, last_step=last_step, cancel=cancel):
            if isinstance(event, gpufleet.TaskFinished) and any(last_step in change for change in event.changes):
                cancel.set()

        result = fleet.upgrade(limit="node1", on_event=cancel_after_step, cancel=cancel)
        assert (result.status, fleet.get_drain_reasons().get("gpu-node1")) == ("cancelled", DRAIN_REASON), (
            last_step,
            changes,
            result,
        )
        changes += result.hosts["node1"].changes
    changes += fleet.upgrade(limit="node1").hosts["node1"].changes
    assert (changes.count("reboot"), changes[-2:]) == (1, ["resume Slurm node gpu-node1", "finish the upgrade"])
    assert fleet.get_loaded_driver("node1") == f"proprietary {OLD_RELEASE}"
    assert "gpu-node1" not in fleet.get_drain_reasons()


def test_upgrade_without_slurm_waits_for_cuda_processes(fleet):
    with fleet.run_gpu_process("head"):
        assert "minutes: sleep (" in fleet.upgrade(limit="head", wait=0).hosts["head"].error
    fleet.run_as_root("head", "nvidia-smi -L")  # fails if the libraries do not match the loaded driver


def test_controller_is_upgraded_but_not_rebooted(fleet, lab):
    # Without nspawn's boot id mount, the host has the same boot id as the controller, whose kernel it shares.
    fleet.run_as_root("head", "umount /proc/sys/kernel/random/boot_id")
    result = fleet.upgrade(limit="head").hosts["head"]
    assert (result.status, fleet.get_loaded_driver("head")) == ("stopped", f"open {OLD_RELEASE}")
    assert any("will not reboot it" in notice for notice in result.notices)
    lab.reboot_host("head")
    assert fleet.upgrade(limit="head").hosts["head"].changes == ("finish the upgrade",)
    assert fleet.get_loaded_driver("head") == f"proprietary {OLD_RELEASE}"


def test_driver_removal_removes_boot_unit(fleet):
    fleet.extra_vars |= {"gpufleet_driver": {"state": "absent"}, "gpufleet_gpu": {}}
    result = fleet.upgrade(limit="node1")
    assert result.ok, result
    assert (
        fleet.get_loaded_driver("node1"),
        fleet.run_as_root("node1", "find /etc/systemd /usr/local -name 'gpufleet-gpu*'"),
    ) == ("", "")
    assert fleet.upgrade(limit="node1").hosts["node1"].changes == ()
