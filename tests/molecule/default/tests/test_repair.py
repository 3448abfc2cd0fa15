"""These tests run the playbook again on both hosts."""

import base64
import json

import pytest

testinfra_hosts = ["server1"]

ARCH_PREFIX = "/opt/gpufleet/x86_64"
IMAGE = "tensorflow/25.02-tf2-py3_nv_container"


@pytest.mark.parametrize(
    ("host_name", "damage_command", "expected_change"),
    [
        ("server1", f"rm {ARCH_PREFIX}/modules/numeric", f"write {ARCH_PREFIX}/modules/numeric"),
        ("server1", f"rm {ARCH_PREFIX}/images/*.sif", f"pull image {IMAGE}"),
        ("server1", "dpkg --remove docker-buildx", "install docker-buildx"),
        (
            "server1",
            f"rm -r {ARCH_PREFIX}/envs/numeric/lib/python3.12/site-packages/joblib",
            "repair env numeric: joblib",
        ),
        ("server1", "systemctl stop docker.socket docker", "start docker"),
        ("server1", "sed -i 's/\\bauth\\b/x/' ~user1/.docker/config.json", "log user1 in to {lab_registry}"),
        ("server1", "rm /home/user2/.ssh/authorized_keys", "authorize the SSH keys of user2"),
        ("gpu1", "dpkg --remove nvidia-smi", "install nvidia-smi"),
        ("gpu1", f"rm $(realpath {ARCH_PREFIX}/cuda/12.4/include/cudnn.h)", "repair cuda/12.4: libcudnn-dev"),
    ],
)
def test_next_run_repairs_only_damaged_resource(lab, rerun_site, host_name, damage_command, expected_change):
    assert lab.run_script(host_name, damage_command).returncode == 0
    run = rerun_site()
    assert {name: run.list_changes(name) for name in lab.hosts if run.list_changes(name)} == {
        host_name: [expected_change.format(**lab.variables)]
    }


def test_incompatible_stack_stops_run_on_every_host(lab, run_site):
    lab.run_script("server1", f"rm {ARCH_PREFIX}/modules/numeric")
    before = {name: lab.compute_fingerprints(name) for name in lab.hosts}
    hardware_template = "{{ {'gpus': 'V100'} if inventory_hostname == 'gpu1' else {} }}"

    process = run_site(
        "-e", json.dumps({"gpufleet_hardware": hardware_template, "gpufleet_cuda": [{"version": "13.0"}]})
    )

    assert process.returncode
    assert "group gpu_nodes: cuda 13.0" in process.stdout
    assert "V100" in process.stdout
    assert "Use CUDA 12." in process.stdout
    assert {name: lab.compute_fingerprints(name) for name in lab.hosts} == before
    assert run_site().returncode == 0


def test_api_key_is_absent_from_verbose_output(lab, run_site):
    api_key = lab.variables["lab_registry_key"]
    lab.run_script("server1", f"rm {ARCH_PREFIX}/images/*.sif /home/user1/.docker/config.json")
    process = run_site("-vvv", "--diff")
    assert process.returncode == 0
    assert "log user1 in" in process.stdout
    assert api_key not in process.stdout
    assert base64.b64encode(f"$oauthtoken:{api_key}".encode()).decode() not in process.stdout
    assert api_key not in lab.run_script("server1", "journalctl --output=verbose").stdout


def test_rejected_api_key_keeps_existing_credentials(host, run_site):
    before = host.file("/home/user1/.docker/config.json").content
    process = run_site("-e", json.dumps({"gpufleet_users__new": {"name": "user1", "ngc_api_key": "WRONG-KEY"}}))
    assert "refuses the key" in process.stdout
    assert "WRONG-KEY" not in process.stdout
    assert host.file("/home/user1/.docker/config.json").content == before
