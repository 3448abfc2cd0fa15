"""The `logins` resource type."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.credentials.resource import (
    LOGINS,
    RegistryCredentialSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.user_host import get_owner_and_mode

LOGIN = RegistryCredentialSpec("user1", "nvcr.io", "token")
NGC_CONFIG_PATH = "/home/user1/.ngc/config"


@pytest.fixture(autouse=True)
def _add_user(host):
    host.add_user("user1", 2001)
    host.start_run(secrets={"token": "first-token"})


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (LOGIN, ["log user1 in to nvcr.io"]),
        (RegistryCredentialSpec("user1", "nvcr.io"), []),
        (RegistryCredentialSpec("unknown", "nvcr.io"), []),
        (RegistryCredentialSpec("user2", "nvcr.io", "token", is_directory_user=True), ["log user2 in to nvcr.io"]),
        (RegistryCredentialSpec("user3", "nvcr.io", "token", is_directory_user=True), []),
    ],
)
def test_logins_converge_with_expected_changes(host, spec, expected):
    host.add_directory_user("user2", 3002)
    host.add_directory_user("user3", 3003, has_home=False)
    assert host.apply_until_converged(LOGINS, (spec,)) == expected


def test_shared_secret_is_verified_once_and_written_as_each_user(host):
    host.add_user("user2", 2002)
    host.apply_until_converged(LOGINS, (LOGIN, RegistryCredentialSpec("user2", "nvcr.io", "token")))
    assert host.verified_secrets == ["first-token"]
    assert get_owner_and_mode(NGC_CONFIG_PATH) == (2001, 0o600)
    assert get_owner_and_mode("/home/user2/.ngc/config") == (2002, 0o600)


def test_rejected_secret_does_not_replace_current_one(host):
    host.apply_until_converged(LOGINS, (LOGIN,))
    host.start_run(secrets={"token": "second-token"})
    host.rejected_secrets.add("second-token")
    with pytest.raises(HostError, match="401"):
        host.apply_changes(LOGINS, (LOGIN,))
    assert "first-token" in Path(NGC_CONFIG_PATH).read_text()


def test_logout_and_mode_repair_do_not_contact_registry(host):
    host.apply_until_converged(LOGINS, (LOGIN,))
    host.verified_secrets.clear()
    os.chmod(NGC_CONFIG_PATH, 0o644)
    assert host.apply_until_converged(LOGINS, (LOGIN,)) == [f"close {NGC_CONFIG_PATH} to others"]
    assert host.apply_until_converged(LOGINS, (RegistryCredentialSpec("user1", "nvcr.io"),)) == [
        "log user1 out of nvcr.io"
    ]
    assert host.verified_secrets == []


def test_unreadable_file_is_notice(host):
    host.write_home_files("user1", {".ngc/config": ""})
    os.chmod(NGC_CONFIG_PATH, 0)
    assert host.apply_until_converged(LOGINS, (LOGIN,)) == ["log user1 in to nvcr.io"]
    assert f"{NGC_CONFIG_PATH} cannot be read" in host.context.notices[0]
