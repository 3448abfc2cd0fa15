"""This test upgrades a host and lock files from the previous release, without data loss or rebuilds."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import HostSpec, Lab, get_lab_skip_reason
from tests.molecule._shared.checkout import InventoryCheckout

RELEASE_COMMIT = "be0880b"
PASSWORD_HASH = "$6$gpufleet$Lcv38fcor3zDAsYHJujQ81cgd172bJwGc0iKY8RQ44T30rpptwn7ZzkGODrLw8i5BvLbVySs0McrEarI5nd86/"
SSH_KEY = "{{ lab_ssh_public_key }}"
USERS = [
    {"name": "user1", "ssh_keys": SSH_KEY, "password_hash": PASSWORD_HASH, "groups": "ml101", "docker": "group"},
    {"name": "user2", "ssh_keys": SSH_KEY, "ngc_api_key": "{{ lab_registry_key }}"},
    {"name": "user3", "ssh_keys": SSH_KEY},
]
SOFTWARE = {
    "ngc": {"registry": "{{ lab_registry }}", "api_key": "{{ lab_registry_key }}"},
    "envs": [{"name": "numeric", "python": "3.12", "conda": ["six"], "pip": ["tabulate"]}],
    "images": [{"name": "pytorch/25.02", "source": "{{ lab_registry }}/nvidia/pytorch:25.02-py3"}],
    "workspaces": [{"name": "Template", "python": "3.11"}],
    "slurm": {"cluster": "lab", "controller": "server1", "partitions": [{"name": "main", "group": "all"}]},
}
LIST_BUILT_FILES = """
cd /opt/gpufleet/x86_64
find generations images -type f '(' -name '*.sif' -o -name '*.py' -o -name '*.so' ')' -printf '%p %i %T@\\n' |
    sort | sha256sum
ls -d generations/*/*
"""


@pytest.fixture
def lab():
    if reason := get_lab_skip_reason():
        pytest.skip(reason)
    with Lab.create_temporary("release-upgrade", [HostSpec("server1", "debian-13")]) as running_lab:
        yield running_lab


@pytest.fixture
def apply_release(tmp_path):
    (directory := tmp_path / "release").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "--extract", "--directory", directory], input=archive, check=True)
    search_path = {"ANSIBLE_COLLECTIONS_PATH": f"{directory}/collections", "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false"}

    def apply_checkout(checkout):
        command = ["ansible-playbook", "--inventory", checkout.inventory, directory / "site.yml"]
        subprocess.run(command, env=os.environ | search_path, stdin=subprocess.DEVNULL, check=True)

    return apply_checkout


def read_locks(checkout):
    """Return each lock file's contents, without the node field that this release adds."""
    locks = {path.name: json.loads(path.read_text()) for path in checkout.directory.glob("locks/*.json.txt")}
    locks["hosts.json.txt"]["nodes"]["server1"].pop("home_storage", None)
    return locks


def test_host_of_previous_release_upgrades_without_rebuild(lab, apply_release, tmp_path):
    def run_script(script, user="root"):
        process = lab.run_script("server1", script, user)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    checkout = InventoryCheckout(lab, tmp_path / "site")
    apply_release(checkout.write_inventory(users=USERS, **SOFTWARE))
    apply_release(checkout.write_inventory(users=[*USERS[:2], USERS[2] | {"state": "locked"}], **SOFTWARE))
    run_script("test -f /opt/gpufleet/state/accounts.json && echo user1:their-own | chpasswd")
    run_script("echo '# edited' >> Projects/Template/repo/Dockerfile", "user1")
    state_command = f"cat /etc/shadow /etc/group ~user1/Projects/Template/repo/Dockerfile; {LIST_BUILT_FILES}"
    state, locks = run_script(state_command), read_locks(checkout)

    planned_changes = checkout.plan().hosts["server1"].changes
    result = checkout.apply()

    assert result.ok, result.hosts["server1"].error
    assert sorted(result.hosts["server1"].changes) == sorted(planned_changes)
    assert run_script(state_command) == state
    assert {name: read_locks(checkout)[name] for name in locks} == locks
    assert checkout.list_pending_changes() == []
    assert run_script("find /opt/gpufleet ! -type l -perm /022") == ""
    run_script("module load numeric && python -c 'import six, tabulate' && srun true", "user1")

    # Access that the previous release granted is revoked with its declaration, and its locked accounts can be unlocked.
    checkout.converge(users=[{"name": "user1", "password_hash": PASSWORD_HASH}, USERS[2]], **SOFTWARE)
    assert [lab.run_script("server1", "true", user["name"]).returncode == 0 for user in USERS] == [False, False, True]
    assert run_script("id -nG user1") == "user1\n"
    assert run_script(f"grep -rl {lab.variables['lab_registry_key']} ~user2; true") == ""
    run_script("echo their-own | su user1 -c true", "user3")
