"""Tests the validation of `gpufleet_users`, and the accounts that are planned from it."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.selection import UserSelector
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.users.planner import build_accounts
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.users.selectors import select_docker_users
from tests.unit.builders import build_declaration


@pytest.mark.parametrize(
    ("user", "expected_message"),
    [
        ({"uid": 2001}, "names no user"),
        ({"directory_group": "lab", "ngc_api_key": "SECRET"}, "entry of their own"),
        ({"name": "user1", "password_hash": "SECRET"}, "not a password hash"),
        ({"name": "user1", "password_hash": f"$6$SECRET${'a' * 30}\nroot:x"}, "not a password hash"),
        ({"name": "user1", "directory": True, "uid": 2001}, "directory service defines"),
        ({"name": "root", "state": "locked"}, "needs root"),
        ({"name": "user1", "groups": "docker"}, "equals root"),
        ({"name": "user1", "ngc_api_key": "SECRET", "ngc_logout": True}, "Remove one"),
    ],
)
def test_validate_users_rejects_invalid_user_without_printing_secrets(user, expected_message):
    with pytest.raises(DeclarationError, match=expected_message) as error_info:
        build_declaration(users=user)
    assert "SECRET" not in str(error_info.value)


def test_select_docker_users_prefers_user_entry_to_directory_group():
    users = [
        {"directory_group": "lab", "docker": "rootless"},
        {"name": "user1", "directory": True},
        {"name": "user2", "docker": "group"},
        {"name": "user3", "docker": "rootless", "state": "locked"},
    ]
    expected = UserSelector(directory_groups=("lab",), excluded_users=("user2", "user3"))
    assert select_docker_users(build_declaration(users=users), "rootless") == expected


@pytest.mark.parametrize(
    ("settings", "expected_groups", "expected_forbidden_groups"),
    [
        ({}, (), ()),
        ({"docker": "group"}, ("docker",), ()),
        ({"docker": "rootless"}, (), ("docker",)),
        ({"docker": "group", "state": "locked"}, (), ("docker",)),
    ],
)
def test_build_accounts_changes_docker_membership_only_if_declared(
    settings, expected_groups, expected_forbidden_groups
):
    [account] = build_accounts(build_declaration(users={"name": "user1", **settings}), {}, {})
    assert (account.groups, account.forbidden_groups) == (expected_groups, expected_forbidden_groups)
