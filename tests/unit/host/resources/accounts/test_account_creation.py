"""Creation of accounts, with their homes, passwords and SSH keys."""

import errno
import os
import pwd
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.accounts.resource import ACCOUNTS
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.account_spec import AccountSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.user_host import get_owner_and_mode, read_shadow_fields

KEY = "ssh-ed25519 AAAAkey1"
PASSWORD_HASH = "$6$salt$first"
PASSWORD_SPECS = (AccountSpec("user1", secret_id="password"),)


@pytest.fixture(autouse=True)
def _set_secrets(host):
    host.start_run(secrets={"password": PASSWORD_HASH})


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (AccountSpec("user1"), []),
        (AccountSpec("user1", uid=2001), []),
        (AccountSpec("user1", secret_id="password"), ["set the password of user1"]),
        (AccountSpec("user1", ssh_keys=(KEY,)), ["authorize the SSH keys of user1"]),
        (AccountSpec("user1", ssh_keys=(KEY,), revoked_ssh_keys=(KEY,)), []),
        (AccountSpec("user1", groups=("lab",)), ["add user1 to group lab"]),
        (AccountSpec("user2"), ["create account user2"]),
        (AccountSpec("user2", state="locked"), []),
        (AccountSpec("user2", state="absent"), []),
        (AccountSpec("user2", kind="directory", groups=("lab",)), []),
    ],
)
def test_accounts_converge_with_expected_changes(host, spec, expected):
    host.add_user("user1", 2001)
    assert host.apply_until_converged(ACCOUNTS, (spec,)) == expected
    assert host.context.failures == []


def test_new_account_gets_home_password_and_key(host):
    host.apply_until_converged(ACCOUNTS, (AccountSpec("user1", uid=2001, secret_id="password", ssh_keys=(KEY,)),))
    assert os.listdir("/home") == ["user1"]
    assert get_owner_and_mode("/home/user1") == (2001, 0o700)
    assert get_owner_and_mode("/home/user1/.bashrc") == (2001, 0o644)
    assert get_owner_and_mode("/home/user1/.ssh/authorized_keys") == (2001, 0o600)
    assert Path("/home/user1/.ssh/authorized_keys").read_text() == f"{KEY}\n"
    assert read_shadow_fields("user1") == (PASSWORD_HASH, "")
    assert not any(PASSWORD_HASH in command for command in host.commands)


def test_explicit_uid_is_assigned_before_automatic_one(host):
    host.apply_until_converged(ACCOUNTS, (AccountSpec("user1"), AccountSpec("user2", uid=1000)))
    assert [pwd.getpwnam(name).pw_uid for name in ("user1", "user2")] == [1001, 1000]


@pytest.mark.parametrize(("gid", "expected_gid"), [(37, 100), (3000, 3000)])
def test_group_of_same_name_is_primary_unless_system_group(host, gid, expected_gid):
    host.add_group("operator", gid)
    host.apply_until_converged(ACCOUNTS, (AccountSpec("operator"),))
    assert pwd.getpwnam("operator").pw_gid == expected_gid


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        (AccountSpec("user2", uid=2001), "uid 2001 belongs to user1"),
        (AccountSpec("user3", preferred_uid=2003), "/home/user3 exists, and belongs to uid 2001"),
    ],
)
def test_account_is_not_created_on_uid_conflict(host, spec, expected_message):
    host.add_user("user1", 2001, home="/home/user3")
    with pytest.raises(HostError, match=expected_message):
        host.apply_changes(ACCOUNTS, (spec,))
    assert spec.name not in Path("/etc/passwd").read_text().replace("/home/user3", "")


def test_uid_mismatch_fails_only_that_account(host):
    host.add_user("user1", 2001)
    assert host.plan_changes(ACCOUNTS, (AccountSpec("user1", uid=4444), AccountSpec("user2"))) == [
        "create account user2"
    ]
    assert "user1 has uid 2001 here, not 4444" in host.context.failures[0]


def test_preferred_uid_mismatch_is_notice(host):
    host.add_user("user1", 2001)
    assert host.plan_changes(ACCOUNTS, (AccountSpec("user1", preferred_uid=4444),)) == []
    assert "uid 2001 here and 4444 on other hosts" in host.context.notices[0]


@pytest.mark.parametrize(
    ("uid", "parent_mode", "is_created"), [(2001, 0o755, True), (2001, 0o1777, True), (500, 0o755, False)]
)
def test_missing_home_is_created_except_for_system_account(host, uid, parent_mode, is_created):
    host.add_user("user1", uid)
    host.write_files({"/etc/skel/.config/example": "text"})
    os.rmdir("/home/user1")
    os.chmod("/home", parent_mode)
    assert host.apply_until_converged(ACCOUNTS, (AccountSpec("user1"),)) == ["create the home of user1"] * is_created
    assert os.path.exists("/home/user1/.config/example") == is_created


@pytest.mark.parametrize(
    ("error_number", "message_list", "expected_message"),
    [
        (errno.EPERM, "notices", "Create /home/user1 on the file server, for uid 2001"),
        (errno.ENOSPC, "failures", "is full"),
    ],
)
def test_home_creation_error_does_not_prevent_account(host, error_number, message_list, expected_message):
    def raise_error(*_arguments, **_options):
        raise OSError(error_number, os.strerror(error_number))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(os, "chown", raise_error)
        assert host.apply_changes(ACCOUNTS, (AccountSpec("user1", uid=2001),)) == ["create account user1"]
    [message] = getattr(host.context, message_list)
    assert expected_message in message
    assert not os.path.exists("/home/user1")


@pytest.mark.parametrize(
    ("current_hash", "expected_hash"), [("$6$old", PASSWORD_HASH), ("!$6$old", f"!{PASSWORD_HASH}")]
)
def test_new_password_keeps_manual_lock(host, current_hash, expected_hash):
    host.add_user("user1", 2001, password=current_hash)
    host.apply_until_converged(ACCOUNTS, PASSWORD_SPECS)
    assert read_shadow_fields("user1")[0] == expected_hash


def test_password_changed_by_user_stays_until_declaration_changes(host):
    host.apply_until_converged(ACCOUNTS, PASSWORD_SPECS)
    host.write_files({"/etc/shadow": Path("/etc/shadow").read_text().replace(PASSWORD_HASH, "$6$salt$personal")})
    assert host.plan_changes(ACCOUNTS, PASSWORD_SPECS) == []
    host.start_run(secrets={"password": "$6$salt$second"})
    assert host.plan_changes(ACCOUNTS, PASSWORD_SPECS) == ["set the password of user1"]


def test_chpasswd_failure_is_reported_and_retried(host):
    host.add_user("user1", 2001, password="$6$old")
    host.add_command("chpasswd", status=1, stderr="chpasswd: cannot lock /etc/passwd; try again later.\n")
    with pytest.raises(HostError, match="cannot lock"):
        host.apply_changes(ACCOUNTS, PASSWORD_SPECS)
    assert host.plan_changes(ACCOUNTS, PASSWORD_SPECS) == ["set the password of user1"]


def test_directory_user_gets_no_local_account_during_outage(host):
    host.add_directory_user("user1", 3001)
    specs = (AccountSpec("user1"),)
    assert host.apply_until_converged(ACCOUNTS, specs) == ["remember that user1 comes from the directory"]
    host.directory_users.clear()
    assert host.plan_changes(ACCOUNTS, specs) == []
    assert "has no user user1" in host.context.notices[0]


@pytest.mark.parametrize("has_home", [True, False])
def test_directory_user_gets_key_only_with_home(host, has_home):
    host.add_directory_user("user1", 3001, has_home=has_home)
    host.apply_until_converged(ACCOUNTS, (AccountSpec("user1", kind="directory", ssh_keys=(KEY,)),))
    assert os.path.exists("/home/user1/.ssh/authorized_keys") == has_home


def test_login_refusal_finding_uses_groups_after_run(host):
    host.write_files({"/etc/ssh/sshd_config": "AllowGroups lab\n"})
    host.add_user("user1", 2001)
    host.add_user("user2", 2002)
    host.add_group("lab", 3000, ["user1"])
    specs = [AccountSpec(name, ssh_keys=(KEY,)) for name in ("user1", "user2", "user3")]
    host.plan_changes(ACCOUNTS, (*specs, AccountSpec("user4", ssh_keys=(KEY,), groups=("lab",))))
    [(code, message, _)] = host.context.findings
    assert code == "ssh-login-refused"
    assert message == "sshd has `AllowGroups lab`, so user2, user3 cannot log in with a declared key."
