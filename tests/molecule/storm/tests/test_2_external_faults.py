"""These tests inject external faults: full disks, held locks, failing servers and concurrent runs."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import channel
from tests.harness import fault_proxy
from tests.molecule._shared.fault_injection import HOST

EXPECTED_MESSAGES = {
    401: ["401", "unauthorized", "refuses the key"],
    429: ["429", "too many requests"],
    500: ["500"],
    "cut": ["EOF", "incomplete", "ended early", "bytes missing", "partial"],
    "corrupt": ["sha256", "hash", "digest", "checksum", "corrupt", "does not match"],
}
CONDA_PACKAGES_BY_FAULT = dict(zip(EXPECTED_MESSAGES, ["six", "toolz", "idna", "colorama", "zipp"], strict=True))


@pytest.fixture(scope="module")
def registry(lab):
    with fault_proxy.run_fault_proxy(lab, f"https://{lab.variables['lab_registry']}") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def mirror(lab):
    with fault_proxy.run_fault_proxy(lab, channel.get_channel_url(None)) as proxy:
        yield proxy


@pytest.fixture(scope="module", autouse=True)
def _install_docker(site):
    site.fleet.extra_vars.setdefault("gpufleet_users__1", {"name": "user1", "docker": "group"})
    site.assert_convergence()


@pytest.fixture
def temporary_variables(site):
    """Yield the fleet's `extra_vars`, and restore them after the test."""
    previous_extra_vars = dict(site.fleet.extra_vars)
    yield site.fleet.extra_vars
    site.fleet.extra_vars.clear()
    site.fleet.extra_vars.update(previous_extra_vars)


@pytest.mark.parametrize("fault", EXPECTED_MESSAGES)
def test_registry_fault_fails_run_and_next_run_converges(site, temporary_variables, lab, registry, fault):
    temporary_variables["gpufleet_registries"] = {
        "registry": registry.authority,
        "username": "$oauthtoken",
        "password": lab.variables["lab_registry_key"],
    }
    temporary_variables["gpufleet_images__f"] = {
        "name": "tf",
        "source": f"{registry.authority}/nvidia/tensorflow:25.02-tf2-py3",
    }
    registry.fault = None
    assert site.fleet.lock().ok
    site.run_as_root("""rm -f "$(bash -c 'module load tf 2>/dev/null; echo $IMAGE')" """)
    registry.fault, registry.fault_path_substring = fault, "/blobs/"
    site.assert_apply_fails(*EXPECTED_MESSAGES[fault])
    registry.fault = None
    site.assert_convergence()
    site.run_as_user('module load tf && singularity exec "$IMAGE" true')


@pytest.mark.parametrize("fault", EXPECTED_MESSAGES)
def test_mirror_fault_fails_run_and_next_run_converges(site, temporary_variables, mirror, fault):
    temporary_variables["gpufleet_envs__more"] = {"name": "work", "conda": CONDA_PACKAGES_BY_FAULT[fault]}
    assert site.fleet.lock().ok
    temporary_variables["gpufleet_network__mirror"] = {"mirrors": {"conda": f"https://{mirror.authority}"}}
    mirror.fault, mirror.fault_path_substring = fault, f"/{CONDA_PACKAGES_BY_FAULT[fault]}-"
    site.assert_apply_fails(*EXPECTED_MESSAGES[fault])
    mirror.fault = None
    site.assert_convergence()
    site.run_as_user(f"module load work && python -c 'import {CONDA_PACKAGES_BY_FAULT[fault]}'")


def test_full_disk_fails_build_and_next_run_converges(site, temporary_variables, monkeypatch):
    """This test uses another prefix, which is too small for two of the modules. The next test restores them."""
    monkeypatch.setattr(
        site,
        "smoke_test_commands",
        [command for command in site.smoke_test_commands if not re.search("load (torch|new) ", command)],
    )
    temporary_variables |= {"gpufleet_prefix": "/small/sw", "gpufleet_images": [], "gpufleet_envs__new": []}
    site.run_as_root("mkdir -p /small; mount -t tmpfs -o size=3g,mode=755 small /small")
    try:
        site.assert_convergence()
        site.run_as_root("fallocate -l $(( $(df --output=avail -B1 /small | tail -1) - 20000000 )) /small/filler")
        temporary_variables["gpufleet_envs__more"] = {"name": "work", "conda": "numpy"}
        site.assert_apply_fails("No space left", "is full", "free")
        site.run_as_root("rm /small/filler")
        site.assert_convergence()
        site.run_as_user("module load work && python -c 'import numpy'")
    finally:
        site.run_as_root("umount --lazy /small")


def test_full_home_fails_host_after_other_users_changes_and_loses_no_data(site):
    site.fleet.extra_vars["gpufleet_users__full"] = {"name": "user2", "docker": "group"}
    site.assert_convergence()
    site.run_as_root(
        "cp -a /home/user1 /tmp/user1; mount -t tmpfs -o size=8m,uid=$(id -u user1),mode=700 home /home/user1;"
        "cp -a /tmp/user1/. /home/user1; cat /dev/zero > /home/user1/filler 2>/dev/null; true"
    )
    site.fleet.extra_vars["gpufleet_workspaces__full"] = {"name": "Full"}
    try:
        result = site.fleet.apply()
        assert not result.ok
        assert "the file system of /home/user1 is full" in result.hosts[HOST].error
        site.run_as_root("test -s /home/user2/Projects/Full/repo/Dockerfile")
        site.assert_user_state_intact()
    finally:
        site.run_as_root("rm /home/user1/filler; mount -o remount,size=64m /home/user1")
    site.assert_convergence("test -s Projects/Full/repo/Dockerfile")


def test_held_apt_lock_is_reported_and_awaited(site):
    open_expression = "open('/var/lib/dpkg/lock-frontend', 'w')"
    lock_program = f"import fcntl, time; fcntl.lockf(lock := {open_expression}, fcntl.LOCK_EX); time.sleep(600)"
    site.run_as_root(f'dpkg --remove docker-buildx; systemd-run --unit=holder python3 -c "{lock_program}"')
    with site.start_playbook() as process:
        assert any("progress:" in line and "lock" in line for line in process.stdout)
        site.assert_user_state_intact()
        site.run_as_root("systemctl stop holder")
        process.stdout.read()
    assert process.returncode == 0
    assert site.assert_convergence() == ()


@pytest.mark.parametrize("delay", [0, 2])
def test_concurrent_runs_build_environment_once(site, lab, delay):
    name = f"twice{delay}"
    site.fleet.extra_vars[f"gpufleet_envs__{name}"] = {"name": name, "python": "3.12"}
    site.fleet.extra_vars[f"gpufleet_users__{name}"] = {"name": name, "docker": "group"}

    def apply_after_delay(delay_seconds):
        time.sleep(delay_seconds)
        return site.fleet.apply()

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(apply_after_delay, (0, delay)))
    assert [result.hosts[HOST].error for result in results] == [None, None]
    changes = [change for result in results for change in result.hosts[HOST].changes]
    assert changes.count(f"build env {name}") == 1
    assert site.assert_convergence(f"module load {name} && python -V") == ()
