"""Each test injects faults into different layers of the two hosts, since every run of the doctor is slow."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gpufleet
from tests.harness.commands import wait_until

PCI_DIRECTORY = "/usr/lib/lab/pci"
INFINIBAND_SCRIPT_TEMPLATE = """
mount -t tmpfs tmpfs /sys/class; mkdir -p /sys/class/infiniband/mlx5_0/ports/1; cd /sys/class/infiniband/mlx5_0/ports/1
echo '{}' > state; echo '5: LinkUp' > phys_state; echo InfiniBand > link_layer; echo '200 Gb/sec (4X HDR)' > rate
"""


def get_messages(host, state):
    """Return the messages and fixes of the checks of `host` that are in `state`, keyed by layer."""
    messages = {}
    for check in host.checks:
        if check.state == state:
            messages[check.layer] = f"{messages.get(check.layer, '')}{check.message} {check.fix} "
    return messages


def test_healthy_hosts_pass_every_layer_without_writes(run_doctor, fleet, assert_no_writes):
    with assert_no_writes():
        diagnosis = run_doctor(variables={"ansible_user": "admin"})

    assert diagnosis.ok, diagnosis
    for name, host in diagnosis.hosts.items():
        assert [check for check in host.checks if check.state != "passed" and check.layer != "plan"] == []
        passed_messages = get_messages(host, "passed")
        assert {"disks", "bus", "driver", "xid", "ecc", "cdi", "logins", "drift"} <= passed_messages.keys()
        assert ("fabric" in passed_messages) == (name == "node1")
        assert "GPUs 0, 1" in passed_messages["cuda"]
        assert "GPUs 0, 1" in passed_messages["nccl"]
        assert "between node1 and node2" in passed_messages["nccl-nodes"]
        assert "numeric: numpy" in passed_messages["envs"]
        assert "python/3.11: Python 3.11" in passed_messages["images"]
        assert fleet.run_as_root(name, "ls /dev/shm; docker ps -aq; grep -l '^Uid:.65534' /proc/*/status || true") == ""
    assert "No reservations" in fleet.run_as_root("node1", "scontrol show reservation")


def test_slurm_job_is_pending_while_doctor_uses_its_node(run_doctor, fleet, inject_fault):
    inject_fault("node2", "install -m 666 /dev/null /etc/lab/launches", "rm /etc/lab/launches")
    inject_fault("node2", "touch /etc/lab/cuda-hang", "rm /etc/lab/cuda-hang")
    with ThreadPoolExecutor() as executor:
        future = executor.submit(run_doctor, limit="node2", patience=6)
        wait_until(lambda: fleet.run_as_root("node2", "cat /etc/lab/launches"), "the doctor's kernel launch")
        job_id = fleet.run_as_root(
            "node1", "cd /tmp; sbatch --parsable --nodelist=node2 --gpus=1 --output=/dev/null --wrap true"
        )
        wait_until(
            lambda: "ReqNodeNotAvail" in fleet.run_as_root("node1", f"squeue -h -j {job_id} -o %r"), "the job's reason"
        )
        assert not future.done()
    wait_until(
        lambda: "JobState=COMPLETED" in fleet.run_as_root("node1", f"scontrol show job {job_id}"), "the job's end"
    )


def test_gpus_are_unchecked_if_node_cannot_be_reserved(run_doctor, inject_fault):
    create_command = (
        "scontrol create reservation ReservationName=course StartTime=now Duration=60 Nodes=node2 Users=user1"
    )
    inject_fault("node2", create_command, "scontrol delete ReservationName=course")
    host = run_doctor(limit="node2").hosts["node2"]
    assert "Slurm does not reserve node2" in get_messages(host, "unchecked")["cuda"]
    assert "cuda" not in get_messages(host, "passed")


def test_busy_gpu_is_skipped_and_reported_as_unchecked(run_doctor, fleet, inject_fault):
    inject_fault("node1", "install -m 666 /dev/null /etc/lab/launches", "rm /etc/lab/launches")
    with fleet.run_gpu_process("node1"):
        host = run_doctor(limit="node1").hosts["node1"]
    second_gpu_uuid = fleet.run_as_root("node1", "nvidia-smi -i 1 --query-gpu=uuid")
    assert fleet.run_as_root("node1", "cat /etc/lab/launches") == f"{second_gpu_uuid} 65534"
    assert "GPU 0 is in use" in get_messages(host, "unchecked")["cuda"]
    assert "nccl" in get_messages(host, "unchecked").keys() - get_messages(host, "passed").keys()


def test_hanging_nvidia_smi_and_kernel_launch_time_out(run_doctor, inject_fault):
    inject_fault("node1", "touch /etc/lab/hang", "rm /etc/lab/hang")
    inject_fault("node1", "echo 'NVRM: Xid (PCI:0000:01:00): 119, pid=1, Timeout' > /etc/lab/log", "rm /etc/lab/log")
    inject_fault("node2", "touch /etc/lab/cuda-hang", "rm /etc/lab/cuda-hang")
    node1, node2 = run_doctor(patience=6).hosts.values()
    assert (node1.condition, node1.broken.layer, node2.broken.layer) == ("broken", "driver", "cuda")
    assert "nvidia-smi hangs" in node1.broken.message
    assert "Xid 119" in get_messages(node1, "failed")["xid"]
    assert {"ecc", "fabric", "cuda", "nccl", "cdi", "drift"} <= get_messages(node1, "unchecked").keys() - get_messages(
        node1, "passed"
    ).keys()
    assert "timed out after 30 seconds" in node2.broken.message
    assert {"cuda", "nccl", "drift"} <= get_messages(node2, "unchecked").keys()


def test_missing_gpu_nouveau_and_pending_reboot_are_reported(run_doctor, inject_fault):
    inject_fault("node1", f"mv {PCI_DIRECTORY}/0000:02:00.0 /root/gpu", f"mv /root/gpu {PCI_DIRECTORY}/0000:02:00.0")
    inject_fault(
        "node1", f"ln -s ../nouveau {PCI_DIRECTORY}/0000:01:00.0/driver", f"rm {PCI_DIRECTORY}/0000:01:00.0/driver"
    )
    version_path = "/proc/driver/nvidia/version"
    inject_fault(
        "node2",
        rf"sed -i.old -E 's/[0-9]{{3}}\.[0-9.]+/570.172.08/' {version_path}",
        f"mv {version_path}.old {version_path}",
    )
    node1, node2 = run_doctor().hosts.values()
    assert node1.broken.message == "The PCI bus has 1 of this host's 2 GPUs."
    assert "nouveau has the GPU at 0000:01:00.0" in get_messages(node1, "failed")["bus"]
    assert node2.broken.layer == "driver"
    assert "570.172.08 is loaded in place of" in get_messages(node2, "warning")["reboot"]
    assert "cuda" not in get_messages(node2, "passed")


def test_faults_above_driver_layer_are_reported(run_doctor, inject_fault):
    inject_fault("node1", "systemctl stop nvidia-fabricmanager", "systemctl start nvidia-fabricmanager")
    inject_fault("node1", "echo 802 > /etc/lab/cuda-error", "rm /etc/lab/cuda-error")
    inject_fault("node1", INFINIBAND_SCRIPT_TEMPLATE.format("2: INIT"), "umount /sys/class")
    inject_fault("node2", "touch /etc/lab/ecc", "rm /etc/lab/ecc")
    inject_fault("node2", "touch /etc/lab/inforom", "rm /etc/lab/inforom")
    cdi_spec_path = "/var/run/cdi/nvidia.yaml"
    inject_fault(
        "node2",
        rf"mkdir -p /etc/cdi; sed -E 's/so\.[0-9.]+/so.535.1/' {cdi_spec_path} > /etc/cdi/old.yaml",
        "rm -r /etc/cdi",
    )
    numpy_directory = "$(echo /shared/sw/x86_64/envs/numeric/lib/python3.12/site-packages/numpy)"
    inject_fault("node2", f"chmod 700 {numpy_directory}/_core", f"chmod 755 {numpy_directory}/_core")
    users = [{"name": "user1", "uid": 2001, "ngc_api_key": "nvapi-expired-marker"}]

    diagnosis = run_doctor(variables={"gpufleet_users": users})

    node1, node2 = (get_messages(host, "failed") for host in diagnosis.hosts.values())
    assert list(node1) == ["fabric", "cuda", "infiniband", "envs", "logins"]
    assert "Start Fabric Manager" in node1["cuda"]
    assert "subnet manager" in node1["infiniband"]
    assert list(node2) == ["ecc", "cdi", "envs", "logins"]
    assert "refuses the key of user1" in node2["logins"]
    assert "0000:01:00.0 has a corrupt infoROM" in get_messages(diagnosis.hosts["node2"], "warning")["driver"]
    assert "marker" not in json.dumps(diagnosis.as_json())


def test_nccl_failure_between_infiniband_hosts_is_reported(run_doctor, inject_fault):
    for name in ("node1", "node2"):
        inject_fault(name, INFINIBAND_SCRIPT_TEMPLATE.format("4: ACTIVE"), "umount /sys/class")
    inject_fault("node1", "touch /etc/lab/firewall", "rm /etc/lab/firewall")
    for host in run_doctor().hosts.values():
        assert host.broken.layer == "nccl-nodes"
        assert "ncclCommInitRank gives error 2" in host.broken.message
        assert {"infiniband", "gpudirect"} <= get_messages(host, "passed").keys()


def test_report_is_written_despite_full_disk_and_refused_plan(inventory, inject_fault, tmp_path):
    fill_command = "for d in /tmp /var/tmp; do mount -t tmpfs -o size=1M tmpfs $d; cat /dev/zero > $d/all; done; true"
    inject_fault("node2", fill_command, "umount /tmp /var/tmp")
    incompatible_variables = json.dumps(
        {"gpufleet_cuda": [{"version": "12.4"}], "gpufleet_hardware": {"gpus": ["K80", "B200"]}}
    )
    command = [
        "gpufleet",
        "report",
        "-i",
        inventory,
        "-o",
        tmp_path / "fleet.html",
        "-e",
        incompatible_variables,
        "--json",
    ]

    process = subprocess.run(command, capture_output=True, text=True, check=False)

    hosts = json.loads(process.stdout)["hosts"]
    assert (process.returncode, hosts["node1"]["broken"]["layer"], hosts["node2"]["broken"]["layer"]) == (
        1,
        "plan",
        "disks",
    )
    assert "/tmp is full" in (tmp_path / "fleet.html").read_text()


def test_drift_and_unreachable_host_are_reported(inventory, inject_fault):
    inject_fault("node1", "mv /etc/profile.d/*gpufleet*.sh /root", "mv /root/*gpufleet*.sh /etc/profile.d")
    unknown_user = {"ansible_user": "{{ 'root' if inventory_hostname == 'node1' else 'user9' }}"}
    node1, node2 = gpufleet.doctor(inventory, exercise=False, variables=unknown_user).hosts.values()
    assert (node1.condition, node2.condition, len(node1.changes)) == ("warns", "unreachable", 1)
    assert "cuda" not in get_messages(node1, "passed")


def test_slurm_state_is_reported_and_host_output_is_not_templated(run_doctor, fleet, inject_fault):
    template = "{{ 6 * 7 }}"
    update_command = "scontrol update NodeName=node1 State="
    inject_fault("node1", f"{update_command}DRAIN Reason='{template}'", f"{update_command}RESUME")
    inject_fault("node2", f"echo 'VERSION_ID=\"{template}\"' >> /etc/os-release", "sed -i '$d' /usr/lib/os-release")

    node1, node2 = run_doctor(exercise=False).hosts.values()

    assert f"no jobs: {template}" in get_messages(node1, "warning")["slurm"]
    assert "with 2 GPU(s), as many as there are" in get_messages(node1, "passed")["slurm"]
    assert f"debian-{template}" in get_messages(node2, "failed")["plan"]
    assert f"debian-{template}" in json.dumps(fleet.plan().as_json())
