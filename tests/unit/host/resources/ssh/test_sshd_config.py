"""Evaluation of sshd's configuration for one user."""

from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.ssh.sshd_config import SshdConfig
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.homes import UserHome


def test_list_key_files_follows_includes_and_match_blocks(host):
    host.write_files(
        {
            "/etc/ssh/sshd_config": "Include extra/*.conf\n#AuthorizedKeysFile /commented\n",
            "/etc/ssh/extra/a.conf": "Match Address 192.0.2.0/24\n"
            '\tauthorizedkeysfile=/keys/%u-%U "%h/my keys" /common # note\n',
        }
    )
    key_files = SshdConfig(host.context).list_key_files(UserHome("user1", 2001, 2001, Path("/home/user1")))
    assert {str(path): is_per_user for path, is_per_user in key_files.items()} == {
        "/home/user1/.ssh/authorized_keys": True,
        "/home/user1/.ssh/authorized_keys2": True,
        "/home/user1/my keys": True,
        "/keys/user1-2001": True,
        "/common": False,
    }


@pytest.mark.parametrize(
    ("setting", "is_refused"),
    [
        ("AllowUsers user2 user3", True),
        ("AllowUsers user*", False),
        ("AllowUsers user1@192.0.2.*", False),
        ("DenyUsers user?", True),
        ("DenyUsers user1@192.0.2.7", False),
        ("AllowGroups admins", True),
        ("AllowGroups admins lab", False),
        ("DenyGroups lab", True),
        ("PubkeyAuthentication no", True),
        ("AuthorizedKeysFile /etc/ssh/keys/%u", True),
        ("AuthorizedKeysFile %h/.ssh/authorized_keys", False),
    ],
)
def test_find_login_refusal_returns_refusing_setting(host, setting, is_refused):
    host.write_files({"/etc/ssh/sshd_config": f"{setting}\n"})
    config = SshdConfig(host.context)
    refusal = config.find_login_refusal("user1", {"lab"})
    assert config.has_login_restrictions
    assert (refusal and refusal[0]) == (setting if is_refused else None)


@pytest.mark.parametrize(("text", "expected_count"), [("", 1), ("Match User user2\n", 2)])
def test_sshd_is_queried_per_user_only_with_match_block(host, text, expected_count):
    host.write_files({"/etc/ssh/sshd_config": text})
    config = SshdConfig(host.context)
    for user in ("user1", "user2", "user1"):
        config.find_login_refusal(user, ())
    assert len(host.commands) == expected_count
