"""Locking, unlocking and deletion of accounts."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.accounts.resource import ACCOUNTS
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.account_spec import AccountSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import process
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError, RecoverableError
from tests.unit.host.resources.user_host import read_shadow_fields

PRESENT = (AccountSpec("user1"),)
LOCKED = (AccountSpec("user1", state="locked"),)
ABSENT = (AccountSpec("user1", state="absent"),)
LOCKED_DIRECTORY_USER = (AccountSpec("user1", kind="directory", state="locked"),)
DENIAL_PATH = "/etc/ssh/sshd_config.d/gpufleet-locked-user1.conf"


@pytest.mark.parametrize(
    ("password", "expiry", "expected_locked_hash"),
    [
        ("$6$hash", "", "!$6$hash"),
        ("$6$hash", "30000", "!$6$hash"),
        ("!$6$hash", "", "!$6$hash"),
        ("!", "", "!"),
        ("*", "", "!*"),
    ],
)
def test_unlock_restores_password_and_expiry(host, password, expiry, expected_locked_hash):
    host.add_user("user1", 2001, password=password, expiry=expiry)
    assert host.apply_until_converged(ACCOUNTS, LOCKED) == ["lock user1"]
    assert read_shadow_fields("user1") == (expected_locked_hash, "1")
    assert host.apply_until_converged(ACCOUNTS, PRESENT) == ["unlock user1"]
    assert read_shadow_fields("user1") == (password, expiry)


def test_account_locked_by_admin_is_not_unlocked(host):
    host.add_user("user1", 2001, password="!$6$hash", expiry="1")
    assert host.plan_changes(ACCOUNTS, PRESENT) == []


@pytest.mark.parametrize("path", ["/run/systemd/users/2001", "/var/lib/systemd/linger/user1"])
def test_lock_terminates_sessions_and_lingering(host, path):
    host.add_user("user1", 2001)
    host.write_files({path: ""})
    assert host.apply_until_converged(ACCOUNTS, LOCKED) == ["lock user1", "end the sessions and services of user1"]
    assert not os.path.exists(path)


def test_lock_fails_if_sessions_do_not_end(host, monkeypatch):
    host.add_user("user1", 2001)
    host.write_files({"/run/systemd/users/2001": ""})
    host.add_command("loginctl terminate-user")
    monkeypatch.setattr(process, "wait_until", lambda predicate, _timeout: predicate())
    with pytest.raises(RecoverableError, match="still running after 150 seconds"):
        host.apply_changes(ACCOUNTS, LOCKED)


def test_lock_reports_retained_access(host):
    host.add_user("user1", 2001)
    host.add_group("lab", 3000, ["user1"])
    host.add_process(41, "python", 2001)
    host.write_files({"/var/spool/cron/crontabs/user1": ""})
    host.write_home_files("user1", {".docker/config.json": '{"auths": {"ghcr.io": {}}}', ".ngc/config": "apikey = a"})
    host.add_command("sudo -n -l -U user1", "User user1 may run the following commands on node:\n    (ALL : ALL) ALL\n")
    host.docker_responses["/containers/json"] = [{"Names": ["/job"]}]
    host.apply_until_converged(ACCOUNTS, LOCKED)
    assert host.context.notices == [
        "user1 still has the files in /home/user1, and: containers on the shared Docker daemon, which records no "
        "owner, job; processes python (41); groups lab; sudo rules (ALL : ALL) ALL; "
        "a crontab in /var/spool/cron/crontabs; registry keys, valid until revoked at the registry, for NGC, ghcr.io."
    ]


def test_connection_user_is_not_locked(host):
    host.add_user("user1", 2001)
    os.environ["SUDO_USER"] = "user1"
    assert host.plan_changes(ACCOUNTS, LOCKED) == []
    assert "Ansible connects as user1" in host.context.failures[0]


@pytest.mark.parametrize("is_resolvable", [True, False])
def test_directory_user_is_denied_in_sshd(host, is_resolvable):
    if is_resolvable:
        host.add_directory_user("user1", 3001)
    assert host.apply_until_converged(ACCOUNTS, LOCKED_DIRECTORY_USER) == ["deny user1 logins through SSH"]
    assert Path(DENIAL_PATH).read_text() == "# Written by gpufleet.\nDenyUsers user1\n"
    assert any(command.startswith("systemctl try-reload-or-restart") for command in host.commands)


def test_unlock_removes_sshd_denial_without_finding(host):
    host.add_directory_user("user1", 3001)
    host.apply_until_converged(ACCOUNTS, LOCKED_DIRECTORY_USER)
    specs = (AccountSpec("user1", kind="directory", ssh_keys=("ssh-ed25519 AAAAkey1",)),)
    assert host.apply_until_converged(ACCOUNTS, specs) == ["unlock user1", "authorize the SSH keys of user1"]
    assert not os.path.exists(DENIAL_PATH)
    assert host.context.findings == []


def test_sshd_denial_fails_if_drop_ins_are_not_included(host):
    host.write_files({"/etc/ssh/sshd_config": ""})
    with pytest.raises(RecoverableError, match="sshd does not read /etc/ssh/sshd_config"):
        host.apply_changes(ACCOUNTS, LOCKED_DIRECTORY_USER)
    assert not os.path.exists(DENIAL_PATH)


def test_key_revocation_fails_for_unresolved_directory_user(host):
    host.plan_changes(ACCOUNTS, (AccountSpec("user1", kind="directory", revoked_ssh_keys=("ssh-ed25519 AAAAkey1",)),))
    assert host.context.failures[0].startswith("Could not revoke SSH keys of user1")


def test_absent_managed_account_is_deleted_without_its_home(host):
    host.apply_until_converged(ACCOUNTS, PRESENT)
    assert host.apply_until_converged(ACCOUNTS, ABSENT) == ["lock user1", "remove account user1, and keep /home/user1"]
    assert "user1" not in Path("/etc/passwd").read_text()
    assert os.path.exists("/home/user1/.bashrc")


def test_absent_unmanaged_account_is_only_locked(host):
    host.add_user("user1", 2001)
    assert host.apply_until_converged(ACCOUNTS, ABSENT) == ["lock user1"]
    assert "only locked" in host.context.notices[0]


def test_account_stays_locked_if_userdel_fails(host):
    host.apply_until_converged(ACCOUNTS, PRESENT)
    host.add_command("userdel", status=8, stderr="userdel: user user1 is currently used by process 41\n")
    with pytest.raises(HostError, match="used by process 41\nThe account is locked"):
        host.apply_changes(ACCOUNTS, ABSENT)
    assert host.plan_changes(ACCOUNTS, ABSENT) == ["remove account user1, and keep /home/user1"]
