"""These tests reconfigure a cluster that is in use."""

import base64
import json

from tests.molecule._shared import runs

testinfra_hosts = ["head"]

MUNGE_KEY_PATH = "/etc/munge/munge.key"
SLURM_CONF_PATH = "/etc/slurm/slurm.conf"


def get_node_states(fleet):
    return dict(line.split() for line in fleet.run_as_root("head", "sinfo -h -N -o '%N %T'").splitlines())


def test_all_hosts_share_configuration_and_private_munge_key(fleet, lab):
    fleet.run_as_root("head", f"chmod 644 {MUNGE_KEY_PATH}")
    assert fleet.apply(limit="head", tags=["slurm"]).hosts["head"].changes == (f"make {MUNGE_KEY_PATH} private",)
    assert (
        len({fleet.run_as_root(host, f"cat {MUNGE_KEY_PATH} {SLURM_CONF_PATH} | sha256sum") for host in lab.hosts}) == 1
    )
    assert {fleet.run_as_root(host, f"stat -c '%U %a' {MUNGE_KEY_PATH}") for host in lab.hosts} == {"munge 400"}


def test_reconfiguration_keeps_nodes_jobs_and_manual_drain(fleet, start_job, declare_slurm, wait_until):
    """The lock file's nodes are cleared for the limited run, so that run has no facts about them."""
    job_id, node_lines = start_job("--gpus=h100:1"), fleet.run_as_root("head", f"grep ^NodeName {SLURM_CONF_PATH}")
    fleet.run_as_root("head", "scontrol update NodeName=node2 State=DRAIN Reason='bad fan'")
    lock_path = runs.get_ephemeral_directory() / "locks/hosts.json.txt"
    original_lock = lock_path.read_text()
    lock_path.write_text(json.dumps(json.loads(original_lock) | {"nodes": {}}))
    result = fleet.apply(limit="head", tags=["slurm"])
    lock_path.write_text(original_lock)
    assert result.hosts["head"].changes == (), result
    declare_slurm(settings={"MaxJobCount": 5000})
    result = fleet.apply()
    assert result.hosts["head"].changes == ("write slurm.conf, restart slurmctld",), result.errors
    assert "= 5000" in fleet.run_as_root("head", "scontrol show config | grep MaxJobCount")
    assert fleet.run_as_root("head", f"grep ^NodeName {SLURM_CONF_PATH}") == node_lines

    fleet.run_as_root("node1", "systemctl stop slurmd")
    result = fleet.apply()
    assert result.hosts["node1"].changes == ("start slurmd",), result
    assert fleet.run_as_root("head", f"squeue -h -j {job_id} -o %T") == "RUNNING"
    # node2 has registered again
    wait_until(lambda: "SlurmdStartTime=None" not in fleet.run_as_root("head", "scontrol show node node2"))
    assert fleet.get_drain_reasons() == {"node2": "bad fan"}
    fleet.run_as_root("head", "scontrol update NodeName=node2 State=RESUME")


def test_gpu_change_waits_for_job_and_keeps_manual_drain(fleet, start_job, wait_until):
    job_id = start_job("--gpus=h100:2")
    fleet.run_as_root("head", "scontrol update NodeName=node2 State=DRAIN Reason='bad fan'")
    fleet.extra_vars["gpufleet_hardware"] = {"gpus": "{{ ['H200'] if inventory_hostname != 'head' else [] }}"}
    fleet.extra_vars |= {"gpufleet_jobs": [], "gpufleet_envs": []}
    result = fleet.apply(tags=["slurm"])
    assert result.ok, result
    assert [host.changes for host in result.hosts.values()] == [("drain Slurm node node1",), (), ()]
    for host in ("head", "node1"):
        assert any(f"could end job {job_id}" in notice for notice in result.hosts[host].notices)
    assert fleet.run_as_root("head", f"squeue -h -j {job_id} -o %T") == "RUNNING"

    fleet.run_as_root("head", f"scancel {job_id}")
    wait_until(lambda: not fleet.run_as_root("head", "squeue -h"))
    assert fleet.apply(tags=["slurm"]).ok
    assert fleet.run_as_root("head", "sinfo -h -o %G") == "gpu:h200:1"
    assert fleet.get_drain_reasons() == {"node2": "bad fan"}

    fleet.run_as_root("head", "scontrol update NodeName=node2 State=RESUME")
    fleet.extra_vars.clear()
    assert fleet.apply(tags=["slurm"]).ok
    wait_until(lambda: get_node_states(fleet) == {"node1": "idle", "node2": "idle"})
    assert fleet.run_as_root("head", "cd /tmp && srun --gpus=h100:2 printenv CUDA_VISIBLE_DEVICES") == "0,1"


def test_unmanaged_munge_key_is_kept_until_take_over_and_never_leaks(fleet, run_site, wait_until):
    fleet.run_as_root("node2", f"head -c 64 /dev/urandom > {MUNGE_KEY_PATH} && systemctl restart munge")
    unmanaged_key = fleet.run_as_root("node2", f"base64 -w0 {MUNGE_KEY_PATH}")
    refused_run = run_site("--limit=node2", "-vvvv", "--diff")
    assert refused_run.returncode != 0
    assert "gpufleet did not create it" in refused_run.stdout
    assert fleet.run_as_root("node2", f"base64 -w0 {MUNGE_KEY_PATH}") == unmanaged_key

    takeover_run = run_site(
        "--limit=node2", "-vvvv", "--diff", '--extra-vars={"gpufleet_slurm__test": {"take_over": true}}'
    )
    assert takeover_run.returncode == 0, takeover_run.stdout[-3000:]
    munge_key = fleet.run_as_root("head", f"base64 -w0 {MUNGE_KEY_PATH}")
    assert fleet.run_as_root(
        "node2", f"base64 -w0 {MUNGE_KEY_PATH}; echo; base64 -w0 {MUNGE_KEY_PATH}.before-gpufleet"
    ).split() == [munge_key, unmanaged_key]
    lock_contents = "".join(path.read_text() for path in runs.get_ephemeral_directory().glob("locks/*"))
    for secret in (munge_key[:40], unmanaged_key[:40], base64.b64decode(munge_key).hex()[:40]):
        assert secret not in refused_run.stdout + takeover_run.stdout + lock_contents
    wait_until(lambda: get_node_states(fleet)["node2"] == "idle")


def test_unreachable_node_stays_in_configuration(fleet, declare_slurm):
    before = fleet.run_as_root("head", f"grep ^NodeName {SLURM_CONF_PATH}")
    fleet.run_as_root("node2", "systemctl stop slurmd")
    declare_slurm(partitions=[{"name": "long", "group": "nodes"}])
    fleet.extra_vars["ansible_port"] = "{{ 2222 if inventory_hostname == 'node2' else 22 }}"  # a closed port
    result = fleet.apply()
    fleet.run_as_root("node2", "systemctl start slurmd")
    assert [result.hosts[host].status for host in ("head", "node1", "node2")] == ["changed", "changed", "unreachable"]
    assert fleet.run_as_root("head", f"grep ^NodeName {SLURM_CONF_PATH}") == before
    assert fleet.run_as_root("head", "sinfo -h -p long -o %N") == "node[1-2]"
    assert fleet.get_drain_reasons() == {"node2": "gpufleet reconfiguration: apply to this node"}

    del fleet.extra_vars["ansible_port"]
    assert fleet.apply(limit="node2", tags=["slurm"]).ok
    assert fleet.run_as_root("node2", f"cat {SLURM_CONF_PATH}") == fleet.run_as_root("head", f"cat {SLURM_CONF_PATH}")
    assert fleet.get_drain_reasons() == {}
