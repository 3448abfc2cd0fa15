"""Memberships of local groups, declared for users and for directory service groups."""

import grp
import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.accounts.resource import ACCOUNTS
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.account_spec import AccountSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import RecoverableError

LAB_GRANTS = AccountSpec("lab", kind="directory_group", groups=("docker",))
LAB_FORBIDS = AccountSpec("lab", kind="directory_group", forbidden_groups=("docker",))
USER1_FORBIDS = AccountSpec("user1", forbidden_groups=("docker",))


@pytest.fixture(autouse=True)
def _add_accounts(host):
    host.add_user("user1", 2001)
    host.add_user("user2", 2002)
    host.add_group("docker", 990, ["user1"])
    host.add_directory_group("lab", 5000, ["user1", "user2"])
    host.add_directory_group("staff", 5001, ["user2"])


@pytest.mark.parametrize(
    ("specs", "expected_members"),
    [
        ((AccountSpec("user1"),), ["user1"]),
        ((USER1_FORBIDS,), []),
        ((LAB_GRANTS,), ["user1", "user2"]),
        ((LAB_FORBIDS,), []),
        ((LAB_GRANTS, USER1_FORBIDS), ["user2"]),
        ((LAB_FORBIDS, AccountSpec("user1", groups=("docker",))), ["user1"]),
        ((AccountSpec("staff", kind="directory_group", groups=("docker",)), LAB_FORBIDS), ["user2"]),
        ((LAB_GRANTS, AccountSpec("user2", state="locked")), ["user1"]),
    ],
)
def test_memberships_follow_precedence_of_entries(host, specs, expected_members):
    host.apply_until_converged(ACCOUNTS, specs)
    assert grp.getgrnam("docker").gr_mem == expected_members


def test_derived_membership_ends_when_user_leaves_but_not_during_outage(host):
    host.apply_until_converged(ACCOUNTS, (LAB_GRANTS,))
    del host.directory_groups["lab"]
    assert host.plan_changes(ACCOUNTS, (LAB_GRANTS,)) == []
    host.add_directory_group("lab", 5000)
    assert host.apply_until_converged(ACCOUNTS, (LAB_GRANTS,)) == ["take user2 out of group docker"]


@pytest.mark.parametrize(
    ("gids", "expected"), [({}, "groupadd --system data"), ({"data": 4000}, "groupadd --gid=4000 data")]
)
def test_missing_group_is_created(host, gids, expected):
    host.apply_until_converged(ACCOUNTS, (AccountSpec("user1", groups=("data",), gids=gids),))
    assert host.commands == [expected, "gpasswd --add user1 data"]


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        (AccountSpec("user1", groups=("data",), gids={"data": 990}), "gid 990 belongs to group docker"),
        (AccountSpec("user1", groups=("staff",)), "comes from the directory service"),
    ],
)
def test_impossible_membership_raises_recoverable_error(host, spec, expected_message):
    with pytest.raises(RecoverableError, match=expected_message):
        host.apply_changes(ACCOUNTS, (spec,))


def test_existing_membership_of_directory_group_needs_no_change(host):
    assert host.plan_changes(ACCOUNTS, (AccountSpec("user2", groups=("staff",)),)) == []


def test_removal_reports_processes_that_keep_group(host):
    host.add_process(41, "bash", 2001, gids=[990])
    host.add_process(42, "python", 2001)
    host.apply_until_converged(ACCOUNTS, (USER1_FORBIDS,))
    assert "keep group docker until they exit: bash (41)." in host.context.notices[0]


@pytest.mark.parametrize(
    ("files", "is_removed"),
    [
        ({}, True),
        ({"/etc/sudoers.d/admins": "%docker ALL=(ALL:ALL) ALL\n"}, False),
        ({"/etc/ssh/sshd_config": "AllowGroups dock*\n"}, False),
    ],
)
def test_connection_user_keeps_group_needed_for_login(host, files, is_removed):
    os.environ["SUDO_USER"] = "user1"
    host.write_files(files)
    assert host.plan_changes(ACCOUNTS, (USER1_FORBIDS,)) == ["take user1 out of group docker"] * is_removed
    assert any("would lock it out" in failure for failure in host.context.failures) != is_removed


@pytest.mark.parametrize(
    ("containers", "expected"), [([], ["take user1 out of group docker"]), ([{"Names": ["/job"]}], [])]
)
def test_rootless_user_keeps_docker_group_while_containers_run(host, containers, expected):
    host.docker_responses["/containers/json"] = containers
    assert (
        host.plan_changes(ACCOUNTS, (AccountSpec("user1", forbidden_groups=("docker",), is_rootless=True),)) == expected
    )
