"""Revocation of an SSH key in every source that sshd reads."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.ssh import key_revocation
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.ssh.sshd_config import SshdConfig
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users import homes
from tests.unit.host.resources.user_host import get_owner_and_mode

# GitHub's Ed25519 host key, whose fingerprint GitHub publishes.
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
FINGERPRINT = "SHA256:+DiY3wvvV6TuJJhbpZisF/zLDA0zPMSvHdkr4UvCOqU"
OTHER_KEY = "ssh-ed25519 AAAAother"


@pytest.fixture(autouse=True)
def _add_user(host):
    host.add_user("user1", 2001)


def revoke_key(host, replacement_keys=()):
    home = homes.find_home("user1")
    changes = list(
        key_revocation.plan_key_revocation(host.context, SshdConfig(host.context), home, [KEY], replacement_keys)
    )
    for change in changes:
        assert change.is_revocation
        change.apply()
    return [change.summary for change in changes]


@pytest.mark.parametrize("name", [".ssh/authorized_keys", ".ssh/authorized_keys2"])
def test_key_is_removed_from_default_file(host, name):
    host.write_home_files("user1", {name: f"restrict {KEY} laptop\n{OTHER_KEY}\n"})
    assert revoke_key(host) == [f"revoke SSH keys of user1 in /home/user1/{name}"]
    assert Path("/home/user1", name).read_text() == f"{OTHER_KEY}\n"
    assert revoke_key(host) == []


def test_root_owned_key_file_keeps_owner_and_mode(host):
    host.write_files({"/etc/ssh/sshd_config": "AuthorizedKeysFile /etc/ssh/keys/%u\n", "/etc/ssh/keys/user1": KEY})
    revoke_key(host, [OTHER_KEY])
    assert Path("/etc/ssh/keys/user1").read_text() == ""
    assert get_owner_and_mode("/etc/ssh/keys/user1") == (0, 0o644)
    assert Path("/home/user1/.ssh/authorized_keys").read_text() == f"{OTHER_KEY}\n"


def test_shared_key_file_is_reported_and_not_edited(host):
    host.write_files({"/etc/ssh/sshd_config": "AuthorizedKeysFile /etc/ssh/common\n", "/etc/ssh/common": KEY})
    assert revoke_key(host) == []
    assert "shared by all users" in host.context.failures[0]
    assert Path("/etc/ssh/common").read_text() == KEY


def test_symlink_loop_counts_as_empty_key_file(host):
    host.write_home_files("user1", {".ssh/config": ""})
    os.symlink("authorized_keys", "/home/user1/.ssh/authorized_keys")
    assert (revoke_key(host), host.context.failures) == ([], [])


@pytest.mark.parametrize(
    ("arguments", "expected_arguments"), [("", "user1"), ("%u %t %f", f"user1 ssh-ed25519 {FINGERPRINT}")]
)
@pytest.mark.parametrize(("output", "expected_failure_count"), [(KEY, 1), (OTHER_KEY, 0)])
def test_keys_command_that_returns_key_is_reported(host, arguments, expected_arguments, output, expected_failure_count):
    config = f"AuthorizedKeysCommand /usr/bin/keys {arguments}\nAuthorizedKeysCommandUser nobody\n"
    host.write_files({"/etc/ssh/sshd_config": config})
    host.add_command("runuser", f"{output}\n")
    revoke_key(host)
    assert host.commands[-1] == f"runuser --user=nobody -- /usr/bin/keys {expected_arguments}"
    assert len(host.context.failures) == expected_failure_count
