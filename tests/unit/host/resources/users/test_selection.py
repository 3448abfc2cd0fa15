"""Resolution of a UserSelector through the host's name service."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.selection import (
    UserSelector,
    resolve_users,
    resolve_users_with_homes,
)


@pytest.fixture(autouse=True)
def _add_accounts(host):
    host.add_user("user1", 5000)  # a member of lab through its primary gid
    host.add_directory_user("user2", 3002)
    host.add_directory_user("user3", 3003, has_home=False)
    host.add_directory_group("lab", 5000, ["user3", "user2", "deleted"])


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (UserSelector(), []),
        (UserSelector(users=("future",)), ["future"]),
        (UserSelector(directory_groups=("lab",)), ["user1", "user2", "user3"]),
        (UserSelector(directory_groups=("lab",), excluded_users=("user2",)), ["user1", "user3"]),
        (UserSelector(directory_users=("user3",), directory_groups=("lab",)), ["user3", "user1", "user2"]),
    ],
)
def test_resolve_users_returns_distinct_users(host, selector, expected):
    assert resolve_users(host.context, selector) == expected
    assert bool(selector) == bool(expected)
    assert host.context.notices == []


@pytest.mark.parametrize(
    ("selector", "expected_notice"),
    [
        (UserSelector(directory_users=("unknown",)), "has no user unknown"),
        (UserSelector(directory_groups=("unknown",)), "has no group unknown"),
    ],
)
def test_resolve_users_skips_unresolved_name_with_notice(host, selector, expected_notice):
    assert resolve_users(host.context, selector) == []
    [notice] = host.context.notices
    assert expected_notice in notice


def test_resolve_users_with_homes_skips_only_directory_users(host):
    selector = UserSelector(users=("future",), directory_users=("user2", "user3"))
    assert resolve_users_with_homes(host.context, selector) == ["future", "user2"]
    assert host.context.notices == ["There is no home yet for user3. Run again after their first login."]
