"""One host writes the shared prefix as its owner, and the other hosts only read it."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.harness.vendors.toolkits import build_cuda_files, build_tar
from tests.molecule._shared import runs
from tests.molecule._shared.fleet import ScenarioFleet

testinfra_hosts = ["node1"]
ARCH_PREFIX = "/shared/sw/x86_64"


@contextmanager
def run_job(fleet, module):
    """Run a process of user1 on the node, with `module` loaded."""
    fleet.run_as_root(
        "node1", f"systemd-run --unit=job --uid=user1 bash -lc 'module load {module}; exec sleep infinity'"
    )
    try:
        fleet.run_as_root(
            "node1", "until grep -qx sleep /proc/$(systemctl show -P MainPID job)/comm; do sleep 0.1; done"
        )
        yield
    finally:
        fleet.run_as_root("node1", "systemctl stop job")


def test_node_uses_software_that_only_it_declares(run_as_user):
    assert run_as_user("user1", "module load tables; python -c 'import tabulate; print(1)'").stdout == "1\n"
    assert run_as_user("user1", 'module load pytorch; singularity exec "$IMAGE" echo inside').stdout == "inside\n"


def test_environment_is_solved_for_node_gpu_and_glibc():
    (solution,) = json.loads((runs.get_ephemeral_directory() / "locks/envs-tables.json.txt").read_text())["solutions"]
    assert solution["request"]["target"] == {"arch": "x86_64", "glibc": "2.36", "gpus": ["10de:20b0"]}


def test_prefix_files_belong_to_owner(fleet):
    assert fleet.run_as_root("build1", "find /shared/sw ! -user swadmin | head") == ""


def test_only_owner_can_write_and_changed_mode_is_repaired(fleet):
    find_writable = "find /shared/sw ! -type l -perm /022 | head"
    assert fleet.run_as_root("build1", find_writable) == ""
    fleet.run_as_root(
        "build1",
        f"chmod -R g+w /shared/sw/cache {ARCH_PREFIX}/envs/tables/lib; chmod 700 {ARCH_PREFIX}/envs/tables/bin",
    )
    assert fleet.apply().hosts["build1"].changes == ("repair the permissions in /shared/sw",)
    assert fleet.run_as_root("build1", f"{find_writable}; stat -c %a {ARCH_PREFIX}/envs/tables/bin") == "755"


def test_hosts_have_no_default_route_or_leftover_tunnel(fleet):
    for host in fleet.lab.hosts:
        assert fleet.run_as_root(host, "ip route show default; ss -Hltn src 127.0.0.1") == ""


def test_run_without_writer_reports_writer_host(run_site):
    process = run_site("--limit=node1", "-e", json.dumps({"gpufleet_envs__more": {"name": "unbuilt"}}))
    assert process.returncode
    assert "include build1 in the run" in process.stdout


def test_concurrent_runs_build_environment_once(fleet, run_as_user):
    fleet.extra_vars["gpufleet_envs__more"] = {"name": "another", "python": "3.12"}
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: fleet.apply(), range(2)))
    assert [result.status for result in results] == ["ok", "ok"]
    assert sum("build env another" in result.hosts["build1"].changes for result in results) == 1
    assert run_as_user("user1", "module load another; python -c 'print(1)'").stdout == "1\n"


@pytest.mark.parametrize(
    ("variable", "item", "module", "path_glob"),
    [
        (
            "cuda",
            {"version": "12.4", "path": "/shared/cuda", "compiler": "system"},
            "cuda/12.4",
            "*/cuda/12.4-*",
        ),
        ("images", {"name": "pytorch/25.02"}, "pytorch/25.02", "images/*.sif"),
    ],
)
def test_absent_item_keeps_its_files_until_no_host_uses_them(fleet, run_as_user, variable, item, module, path_glob):
    def count_files():
        return int(fleet.run_as_root("build1", f"ls -d {ARCH_PREFIX}/{path_glob} 2>/dev/null | wc -l"))

    if variable == "cuda":
        archive = base64.b64encode(build_tar(build_cuda_files("12.4.1"))).decode()
        fleet.run_as_root("build1", f"mkdir -p /shared/cuda; echo {archive} | base64 -d | tar -xC /shared/cuda")
        fleet.extra_vars["gpufleet_cuda"] = [item]
        assert fleet.apply().ok
    with run_job(fleet, module):
        fleet.extra_vars[f"gpufleet_{variable}"] = [item | {"state": "absent"}]
        assert "on node1" in " ".join(fleet.apply().hosts["build1"].notices)
        assert run_as_user("user1", f"module load {module}", check=False).returncode
        assert fleet.plan().hosts["build1"].changes == ()
        assert count_files() == 1
    assert "node1 may use it" in " ".join(fleet.apply(limit="build1").hosts["build1"].notices)
    assert count_files() == 1
    (expected_change,) = fleet.plan().hosts["build1"].changes
    assert fleet.apply().hosts["build1"].changes == (expected_change,)
    assert count_files() == 0


def test_prune_keeps_a_generation_that_another_host_uses_or_may_use(fleet, run_as_user):
    project = {"name": "project", "python": "3.12", "pip": "tabulate"}
    fleet.extra_vars["gpufleet_envs__project"] = project
    assert fleet.apply().ok
    generation = fleet.run_as_root("build1", f"readlink {ARCH_PREFIX}/envs/project")

    def get_keep_reason(**options):
        notices = fleet.prune(days=0, **options).hosts["build1"].notices
        fleet.run_as_root("build1", f"test -d {generation}")
        return next(notice for notice in notices if generation in notice)

    run_as_user("user1", "module load project; python -m venv --system-site-packages ~/venvs/mine")
    with run_job(fleet, "project"):
        fleet.extra_vars["gpufleet_envs__project"] = project | {"pip": "six"}
        assert fleet.apply().ok
        assert re.search(r"process \d+ on node1", get_keep_reason())
    assert "/home/user1/venvs/mine" in get_keep_reason()
    run_as_user("user1", "source ~/venvs/mine/bin/activate; python -c 'import tabulate'; rm -r ~/venvs")
    assert "node1 may use it" in get_keep_reason(limit="build1")
    fleet.run_as_root("node1", "usermod --expiredate 1 admin; loginctl terminate-user admin")
    try:
        assert "node1 may use it" in get_keep_reason()
    finally:
        fleet.run_as_root("node1", "usermod --expiredate '' admin")
    assert f"remove {generation}" in fleet.prune(days=0).hosts["build1"].changes


def test_disabled_tcp_forwarding_is_reported(fleet):
    fleet.run_as_root("build1", "echo AllowTcpForwarding no > /etc/ssh/sshd_config.d/closed.conf; systemctl reload ssh")
    fleet.run_as_root("build1", "rm /shared/sw/x86_64/modules/tables")
    new_connection_variables = {"ansible_control_path": "%(directory)s/fresh-%%h"}
    assert "AllowTcpForwarding" in ScenarioFleet(fleet.lab, new_connection_variables).apply().hosts["build1"].error
