"""These tests adopt hosts that look as if they had been configured manually."""

import subprocess

import pytest
import yaml

import gpufleet

MANUAL_SETUP_SCRIPT = """
rm -rf /var/lib/gpufleet /etc/modprobe.d/gpufleet-* /etc/systemd/system/{,*/}gpufleet-gpu.service
apt-mark unhold $(apt-mark showhold)
mkdir -p /usr/local/cuda-12.4/{bin,include}; touch /usr/local/cuda-12.4/bin/nvcc
echo '#define CUDA_VERSION 12040' > /usr/local/cuda-12.4/include/cuda.h
"""


@pytest.fixture(scope="module", autouse=True)
def _simulate_manual_setup(fleet):
    for host in fleet.lab.hosts:
        fleet.run_as_root(host, MANUAL_SETUP_SCRIPT)


def test_first_plan_of_adopted_hosts_is_empty(lab, assert_no_writes, tmp_path):
    directory = tmp_path / "my sité"
    with assert_no_writes():
        subprocess.run(["gpufleet", "init", directory, "-i", lab.inventory, "--from", "node1", "node2"], check=True)

    (variables_path,) = (directory / "group_vars").iterdir()
    group_variables = yaml.safe_load(variables_path.read_text())
    assert variables_path.name == "a100_sxm4_40gb_x2.yml"
    assert group_variables["gpufleet_driver"]["kernel_modules"] == "open"
    assert {"name": "user1", "uid": 2001} in group_variables["gpufleet_users"]
    assert "path: /usr/local/cuda-12.4" in variables_path.read_text()
    assert lab.variables["lab_registry_key"] not in (directory / "hosts.yml").read_text()

    with assert_no_writes():
        result = gpufleet.apply(directory)
    assert {name: host.changes for name, host in result.hosts.items()} == {"node1": (), "node2": ()}
    assert (result.ok, result.locks) == (
        True,
        tuple(f"write {directory}/locks/{name}.json.txt" for name in ("inventories", "users", "grants")),
    )

    variables_path.write_text(variables_path.read_text().replace(", managed: false", ""))
    changes = gpufleet.plan(directory, limit="node2").hosts["node2"].changes
    assert "hold the driver's packages" in changes
    assert not [change for change in changes if "install" in change or "replace" in change]


def test_init_by_hostname_handles_unprivileged_and_unreachable_hosts(lab, fleet, tmp_path):
    fleet.run_as_root("node1", "install -d -o user1 ~user1/.ssh; install -o user1 ~/.ssh/authorized_keys ~user1/.ssh")
    connection_variables = {
        name: value for name, value in lab.variables.items() if name.startswith("ansible_") and "user" not in name
    }

    result = gpufleet.init(tmp_path, hosts=["user1@node1,user9@node2"], variables=connection_variables)

    assert (result.status, result.groups) == ("failed", {"a100_sxm4_40gb_x2": ("node1",), "not_reached": ("node2",)})
    assert yaml.safe_load((tmp_path / "group_vars/a100_sxm4_40gb_x2.yml").read_text()) == {"gpufleet_scope": "user"}
    plan = gpufleet.plan(tmp_path, variables=connection_variables)
    assert (plan.ok, plan.hosts["node1"].changes) == (True, ())
