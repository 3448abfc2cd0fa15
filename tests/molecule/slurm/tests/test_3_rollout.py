"""A configuration change is applied to all hosts or to none."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.molecule._shared import runs

testinfra_hosts = ["head"]

GPU_PARTITION = {"name": "gpu", "group": "nodes", "default": True, "max_time": "1-00:00:00"}
DEV_PARTITION = {"name": "h100_dev", "targets": "h100"}
DRAIN_REASON = "gpufleet reconfiguration"


def apply_slurm(fleet, **options):
    return fleet.apply(tags=["slurm"], **options)


def read_configs(fleet):
    return {fleet.run_as_root(host, "cat /etc/slurm/slurm.conf") for host in fleet.lab.hosts}


def get_changes(result):
    return {name: host.changes for name, host in result.hosts.items() if host.changes}


def run_on_each_node(run_on_cluster):
    return sorted(run_on_cluster("srun --quiet --nodes=2 --immediate=60 hostname").split())


@pytest.fixture(autouse=True)
def initial_configs(fleet):
    fleet.extra_vars.clear()
    result = apply_slurm(fleet)
    assert result.ok, result
    yield read_configs(fleet)
    fleet.extra_vars.clear()


@pytest.fixture
def declare_partitions(fleet):
    def set_partitions(*partitions):
        fleet.extra_vars["gpufleet_slurm"] = {"cluster": "lab", "controller": "head", "partitions": list(partitions)}
        fleet.extra_vars["gpufleet_jobs"] = []

    return set_partitions


def test_invalid_value_is_rejected_before_any_daemon_restarts(fleet, declare_slurm, initial_configs):
    def get_process_ids():
        return [fleet.run_as_root(host, "pidof slurmctld slurmd") for host in fleet.lab.hosts]

    process_ids = get_process_ids()
    declare_slurm(settings={"MaxJobCount": "many"})
    for result in (fleet.plan(), apply_slurm(fleet)):
        assert "MaxJobCount value (many) is not a valid number" in result.hosts["head"].error
    assert (read_configs(fleet), get_process_ids()) == (initial_configs, process_ids)


@pytest.mark.parametrize(
    ("settings", "host", "expected_message"),
    [
        ({"SchedulerType": "sched/missing"}, "head", "sched/missing"),
        ({"SlurmdUser": "user2"}, "node1", "slurmd does not start"),
    ],
)
def test_setting_that_stops_daemon_is_rolled_back_on_all_hosts(
    fleet, run_on_cluster, declare_slurm, initial_configs, settings, host, expected_message
):
    declare_slurm(settings=settings)
    result = apply_slurm(fleet)
    assert expected_message in result.hosts[host].error, result
    assert read_configs(fleet) == initial_configs
    assert fleet.get_drain_reasons() == {}
    assert run_on_each_node(run_on_cluster) == ["node1", "node2"]


def test_node_failure_rolls_back_other_hosts_and_keeps_running_job(fleet, start_job, declare_slurm, initial_configs):
    job_id = start_job("--nodelist=node1")
    drop_in = "/run/systemd/system/slurmd.service.d/test.conf"
    text = r"[Service]\nExecStartPre=sh -c \"! grep MaxJobCount /etc/slurm/slurm.conf\"\n"
    fleet.run_as_root("node2", f'mkdir -p $(dirname {drop_in}); printf "{text}" > {drop_in}; systemctl daemon-reload')
    declare_slurm(settings={"MaxJobCount": 4000})
    result = apply_slurm(fleet)
    fleet.run_as_root("node2", f"rm {drop_in}; systemctl daemon-reload")
    assert "slurmd does not start" in result.hosts["node2"].error
    assert all("restored, since node2 failed" in result.hosts[host].error for host in ("head", "node1"))
    assert read_configs(fleet) == initial_configs
    assert "= 10000" in fleet.run_as_root("head", "scontrol show config | grep MaxJobCount")
    assert fleet.run_as_root("head", f"squeue -h -j {job_id} -o %T") == "RUNNING"
    assert fleet.get_drain_reasons() == {}


@pytest.mark.parametrize("limit", ["head,node1", "node1"])
def test_limited_run_changes_no_host(fleet, declare_slurm, initial_configs, limit):
    declare_slurm(settings={"MaxJobCount": 4000})
    assert "head" not in get_changes(fleet.plan(limit=limit))
    result = apply_slurm(fleet, limit=limit)
    assert get_changes(result) == {}
    assert all("with all hosts of the cluster" in " ".join(host.notices) for host in result.hosts.values())
    assert (read_configs(fleet), fleet.get_drain_reasons()) == (initial_configs, {})


def test_unreachable_node_with_running_slurmd_blocks_change(fleet, declare_slurm, initial_configs):
    declare_slurm(settings={"MaxJobCount": 4000})
    fleet.extra_vars["ansible_port"] = "{{ 2222 if inventory_hostname == 'node2' else 22 }}"  # a closed port
    result = apply_slurm(fleet)
    assert "node2 failed, did not answer" in " ".join(result.hosts["head"].notices)
    assert read_configs(fleet) == initial_configs


def test_killed_run_leaves_nodes_drained_until_next_run_completes(fleet, run_on_cluster, declare_slurm, wait_until):
    variables = '--extra-vars={"gpufleet_slurm__test": {"settings": {"MaxJobCount": 4000}}}'
    playbook = Path(__file__).parents[4] / "site.yml"
    executable = Path(sys.executable).with_name("ansible-playbook")
    argv = [
        executable,
        "--inventory",
        runs.get_ephemeral_directory() / "inventory",
        "--tags=slurm",
        variables,
        playbook,
    ]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        wait_until(lambda: "MaxJobCount" in fleet.run_as_root("head", "cat /etc/slurm/slurm.conf"), 300)
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: " is UP" in fleet.lab.run_script("head", "scontrol ping").stdout)
    assert fleet.get_drain_reasons() == {"node1": DRAIN_REASON, "node2": DRAIN_REASON}

    declare_slurm(settings={"MaxJobCount": 4000})
    assert get_changes(apply_slurm(fleet, limit="head")) == {}
    assert fleet.get_drain_reasons() == {"node1": DRAIN_REASON, "node2": DRAIN_REASON}

    assert apply_slurm(fleet).ok
    (config,) = read_configs(fleet)
    assert "MaxJobCount=4000" in config
    assert run_on_each_node(run_on_cluster) == ["node1", "node2"]
    assert get_changes(apply_slurm(fleet)) == {}


def test_busy_node_is_drained_until_it_can_be_removed(
    fleet, start_job, declare_partitions, initial_configs, wait_until
):
    job_id = start_job("--nodelist=node2")
    declare_partitions(GPU_PARTITION | {"group": "big"}, DEV_PARTITION)
    expected_changes = {"head": ("drain Slurm node node2",)}
    assert (get_changes(fleet.plan()), fleet.get_drain_reasons()) == (expected_changes, {})
    assert get_changes(apply_slurm(fleet)) == expected_changes
    assert (read_configs(fleet), fleet.get_drain_reasons()) == (initial_configs, {"node2": DRAIN_REASON})
    assert get_changes(apply_slurm(fleet)) == {}
    assert fleet.run_as_root("head", f"squeue -h -j {job_id} -o %T") == "RUNNING"

    fleet.run_as_root("head", f"scancel {job_id}")
    wait_until(lambda: not fleet.run_as_root("head", "squeue -h"))
    assert apply_slurm(fleet).ok
    assert fleet.run_as_root("head", "sinfo -h -N -p gpu -o '%N %T'") == "node1 idle"
    assert len(read_configs(fleet)) == 1
    assert fleet.lab.run_script("node2", "systemctl is-active slurmd").returncode != 0


def test_busy_partition_rejects_jobs_until_removal_is_reverted(fleet, run_on_cluster, start_job, declare_partitions):
    start_job("--partition=h100_dev")
    declare_partitions(GPU_PARTITION)
    assert get_changes(apply_slurm(fleet)) == {"head": ("drain Slurm partition h100_dev",)}
    assert "partition not available" in run_on_cluster("sbatch --partition=h100_dev --wrap true", expected_status=1)

    fleet.extra_vars.clear()
    assert get_changes(apply_slurm(fleet)) == {"head": ("resume Slurm partition h100_dev",)}
    assert run_on_cluster("srun --quiet --partition=h100_dev --immediate=60 hostname") == "node1"


def test_manually_stopped_partition_stays_down(fleet, declare_slurm):
    fleet.run_as_root("head", "scontrol update PartitionName=h100_dev State=DOWN")
    declare_slurm(settings={"MaxJobCount": 4000})
    assert apply_slurm(fleet).ok
    assert fleet.run_as_root("head", "sinfo -h -p h100_dev -o %a") == "down"
    fleet.run_as_root("head", "scontrol update PartitionName=h100_dev State=UP")


def test_job_survives_its_node_leaving_one_of_two_partitions(fleet, start_job, declare_partitions):
    job_id = start_job("--partition=h100_dev")
    declare_partitions(GPU_PARTITION, {"name": "h100_dev", "group": "small"})
    assert apply_slurm(fleet).ok
    assert fleet.run_as_root("head", "sinfo -h -p h100_dev -o %N") == "node2"
    assert fleet.run_as_root("head", f"squeue -h -j {job_id} -o '%T %N'") == "RUNNING node1"


def test_idle_cluster_is_renamed(fleet, run_on_cluster, declare_slurm):
    declare_slurm(cluster="Renamed")
    result = apply_slurm(fleet)
    assert result.ok, result
    assert run_on_cluster("srun --quiet --immediate=60 printenv SLURM_CLUSTER_NAME") == "renamed"


def test_group_membership_takes_effect_in_same_run(fleet, run_on_cluster, declare_partitions):
    def apply_groups(*user1_groups):
        users = [{"name": "user1", "groups": list(user1_groups)}, {"name": "user2", "groups": ["vision"]}]
        fleet.extra_vars["gpufleet_users"] = [user | {"ssh_keys": "{{ lab_ssh_public_key }}"} for user in users]
        result = fleet.apply(tags=["users", "slurm"])
        assert result.ok, result
        return result.hosts["head"].changes

    command = "srun --quiet --partition=h100_dev --immediate=60 id --groups --name"
    declare_partitions(GPU_PARTITION, DEV_PARTITION | {"settings": {"AllowGroups": "vision"}})
    apply_groups()
    assert "not permitted" in run_on_cluster(command, expected_status=1)
    run_on_cluster("srun --quiet --immediate=60 true")  # slurmctld caches the user's groups

    assert "reload group memberships in slurmctld" in apply_groups("vision")
    assert "vision" in run_on_cluster(command).split()
    assert apply_groups("vision") == ()

    apply_groups()
    assert "not permitted" in run_on_cluster(command, expected_status=1)
