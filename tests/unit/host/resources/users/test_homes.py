"""Changes in a home directory are planned and applied as its user."""

import errno
import os
from functools import partial

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.change import Change
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users import homes
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import (
    HomeDirectoryError,
    HostError,
    RecoverableError,
)


def plan_example_file(home):
    yield Change("write example", partial((home.path / "example").write_text, f"planned by {os.geteuid()}"))


def plan_changes(host, planner=plan_example_file):
    return list(homes.plan_home_changes(host.context, "user1", planner, "write example"))


@pytest.mark.parametrize("exists_at_planning", [True, False])
def test_plan_home_changes_plans_and_applies_as_user(host, exists_at_planning):
    if exists_at_planning:
        host.add_user("user1", 2001)
    [change] = plan_changes(host)
    if not exists_at_planning:
        host.add_user("user1", 2001)
    change.apply()
    path = homes.find_home("user1").path / "example"
    assert (path.read_text(), path.stat().st_uid, os.geteuid()) == ("planned by 2001", 2001, 0)


def test_deferred_change_fails_without_account(host):
    [change] = plan_changes(host)
    with pytest.raises(HostError, match="there is no account user1"):
        change.apply()


def test_change_is_skipped_without_home_directory(host):
    changes = plan_changes(host)
    host.add_directory_user("user1", 2001, has_home=False)
    for change in (*changes, *plan_changes(host)):
        change.apply()
    assert os.listdir("/home") == []


@pytest.mark.parametrize("path", ["/nonexistent", "/nonexistent/user1", "/var/empty"])
def test_plan_home_changes_skips_placeholder_home(host, path):
    host.add_user("user1", 2001, home=path)
    assert plan_changes(host) == []
    assert f"no home directory (it is set to {path})" in host.context.notices[0]


def test_plan_home_changes_reports_planner_error_as_notice(host):
    host.add_user("user1", 2001)
    assert plan_changes(host, lambda home: (home.path / "missing").read_text()) == []
    assert host.context.notices[0].startswith("Could not write example: [Errno 2]")


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), RecoverableError),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), HomeDirectoryError),
        (ValueError("invalid JSON"), HomeDirectoryError),
    ],
)
def test_switch_to_user_converts_error_and_restores_ids(host, error, expected_type):
    host.add_user("user1", 2001)
    with pytest.raises(expected_type), homes.find_home("user1").switch_to_user():
        raise error
    assert (os.geteuid(), os.getegid()) == (0, 0)
