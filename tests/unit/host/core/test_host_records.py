"""Host records, and the migration of those that gpufleet 0.2 kept in the prefix."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core import host_records
from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files.resource import list_managed_paths
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.account_state import AccountState
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem

pytestmark = pytest.mark.usefixtures("fake_host")


def migrate_records(prefix):
    for change in list(host_records.plan_migration(prefix)):
        change.apply()


def list_copies(prefix, name):
    return [str(path) for path in host_records.list_record_paths(prefix, name)]


def test_migration_merges_records_of_two_prefixes(fake_host):
    filesystem.write_record(Path("/old/state/accounts.json"), made=["user1"], locked={"user1": "", "user2": "5"})
    filesystem.write_record(Path("/new/state/accounts.json"), made=["user3"], locked={"user2": "7"})
    fake_host.write_files({"/etc/profile.d/zz-gpufleet.sh": "# Written by gpufleet.\nif [ -r /old/init.sh ]; then\n"})
    expected = AccountState("/new", created_users=["user3", "user1"], locked_users={"user1": "", "user2": "7"})
    assert AccountState.read_record("/new") == expected

    migrate_records("/new")

    assert AccountState.read_record("/new") == expected
    assert list_copies("/new", "accounts.json") == ["/var/lib/gpufleet/accounts.json"]
    assert os.stat("/var/lib/gpufleet/accounts.json").st_mode & 0o777 == 0o600
    assert list(host_records.plan_migration("/new")) == []


def test_migration_keeps_external_files_managed_under_another_prefix():
    filesystem.write_record(Path("/old/state/files.json"), paths=["/old/init.sh", "/etc/daemon.json"])
    migrate_records("/old")
    assert list_managed_paths(HostContext(HostSettings("/old"))) == {"/old/init.sh", "/etc/daemon.json"}
    assert list_managed_paths(HostContext(HostSettings("/new"))) == {"/etc/daemon.json"}


def test_list_legacy_directories_skips_directory_of_unprivileged_owner():
    filesystem.write_record(Path("/shared/state/accounts.json"), made=["root"])
    os.chown("/shared/state", 2001, 2001)
    assert host_records.list_legacy_directories("/shared") == []


def test_list_legacy_directories_skips_directory_of_current_release():
    host_records.create_state_directory(Path("/new/state"))
    assert host_records.list_legacy_directories("/new") == []


def test_remove_host_record_removes_legacy_copies():
    for directory in ("/var/lib/gpufleet", "/old/state"):
        filesystem.write_record(Path(directory, "upgrade.json"), step="reboot")
    host_records.remove_host_record("/old", "upgrade.json")
    assert list_copies("/old", "upgrade.json") == []
