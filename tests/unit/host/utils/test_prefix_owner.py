"""Switching to the owner of a shared prefix."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils import prefix_owner
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError


@pytest.fixture(autouse=True)
def accounts(fake_host):
    fake_host.add_user("user1", 2001)
    fake_host.add_user("user2", 2002)


def get_identity():
    return os.geteuid(), os.getegid(), os.environ["HOME"]


def test_switch_user_restores_root_after_error():
    with prefix_owner.switch_user("user1"):
        assert get_identity() == (2001, 2001, "/home/user1")
    with pytest.raises(ZeroDivisionError), prefix_owner.switch_user("user1"):
        raise ZeroDivisionError
    assert get_identity() == (0, 0, str(Path.home()))


@pytest.mark.parametrize("owner", ["", "missing"])
def test_switch_user_keeps_identity_without_account(owner):
    with prefix_owner.switch_user(owner):
        assert get_identity() == (0, 0, "/root")


def test_switch_user_keeps_identity_without_root():
    with prefix_owner.switch_user("user1"), prefix_owner.switch_user("user2"):
        assert os.geteuid() == 2001


def test_ensure_owned_directory_creates_directory_for_owner():
    os.umask(0o077)
    prefix_owner.ensure_owned_directory("user1", Path("/shared/sw"))
    status = os.stat("/shared/sw")
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (2001, 2001, 0o755)


def test_ensure_owned_directory_rejects_missing_account():
    with pytest.raises(HostError, match="user9 must own /shared/sw, but has no account"):
        prefix_owner.ensure_owned_directory("user9", Path("/shared/sw"))


def test_ensure_owned_directory_rejects_other_unprivileged_user():
    with prefix_owner.switch_user("user2"), pytest.raises(HostError, match="Only user1 may write /shared/sw"):
        prefix_owner.ensure_owned_directory("user1", Path("/shared/sw"))


def test_ensure_owned_directory_does_not_take_over_existing_directory():
    os.makedirs("/shared/sw")
    os.chmod("/shared/sw", 0o555)
    with pytest.raises(HostError, match="user1 cannot write /shared/sw"):
        prefix_owner.ensure_owned_directory("user1", Path("/shared/sw"))
    assert os.stat("/shared/sw").st_uid == 0
