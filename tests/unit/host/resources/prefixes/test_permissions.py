"""Tests the file modes in a prefix: writable by the owner only, and readable by all users."""

import os
import pwd
import stat

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.generations import records
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.generations.records import MANIFEST_PATH
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes import contents, permissions
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem, prefix_owner

GENERATION = "x86_64/generations/envs/a-0123456789ab"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs chown")


@pytest.fixture
def prefix(tmp_path):
    umask = os.umask(0o022)
    generation = tmp_path / "prefix" / GENERATION
    filesystem.write_file(generation / "bin/tool", "#!/bin/sh\n", 0o755)
    filesystem.write_file(generation / "bin/activate", "# Source this file.\n")
    filesystem.write_file(generation / "lib/module.py", "")
    files = contents.collect_file_signatures(generation, ["bin/tool", "bin/activate", "lib/module.py"])
    filesystem.write_record(generation / MANIFEST_PATH, packages={"tool": files})
    records.update_generation_record(generation, name="env a")
    filesystem.write_file(tmp_path / "prefix/cache/uv/.lock", "")
    filesystem.write_file(tmp_path / "prefix/state/lock", "", 0o600)
    yield tmp_path / "prefix"
    os.umask(umask)


def repair_permissions(prefix, *, system_scope=True, **settings):
    host = HostContext(HostSettings(str(prefix), **settings))
    changes = list(permissions.plan_permission_changes(host, permissions.PermissionsSpec(system_scope)))
    for change in changes:
        change.apply()
    return [change.summary for change in changes]


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("name", "mode", "expected_mode"),
    [
        (".", 0o2775, 0o2755),
        (".", 0o700, 0o755),
        ("x86_64", 0o700, 0o755),
        (f"{GENERATION}/bin/tool", 0o775, 0o755),
        (f"{GENERATION}/bin/tool", 0o700, 0o755),
        (f"{GENERATION}/bin/tool", 0o644, 0o755),
        (f"{GENERATION}/lib", 0o777, 0o755),
        (f"{GENERATION}/lib", 0o744, 0o755),
        (f"{GENERATION}/lib/module.py", 0o600, 0o644),
        ("cache/uv/.lock", 0o666, 0o644),
        ("state/lock", 0o620, 0o600),
    ],
)
def test_changed_mode_is_drift_and_is_repaired_without_rebuild(prefix, name, mode, expected_mode):
    assert repair_permissions(prefix) == []
    (prefix / name).chmod(mode)
    assert repair_permissions(prefix) == [f"repair the permissions in {prefix}"]
    assert get_mode(prefix / name) == expected_mode
    assert repair_permissions(prefix) == []
    assert contents.find_damaged_packages(prefix / GENERATION, contents.read_manifest(prefix / GENERATION)) == []


def test_unmanaged_private_file_stays_private(prefix):
    filesystem.write_file(token := prefix / GENERATION / "lib/token", "secret", 0o660)
    repair_permissions(prefix)
    assert get_mode(token) == 0o640


@pytest.mark.parametrize(("mode", "system_scope"), [(0o750, True), (0o700, False), (0o1777, True)])
def test_deliberate_mode_of_the_prefix_directory_is_kept(prefix, mode, system_scope):
    prefix.chmod(mode)
    assert repair_permissions(prefix, system_scope=system_scope) == []


def test_unmanaged_directories_symlink_targets_and_scratch_are_not_changed(prefix, tmp_path):
    filesystem.write_file(prefix / "datasets/shared.csv", "", 0o666)
    filesystem.write_file(tmp_path / "outside", "", 0o666)
    (prefix / GENERATION / "link").symlink_to(tmp_path / "outside")
    filesystem.write_file(prefix / "cache/scratch/file", "", 0o666)
    assert repair_permissions(prefix, scratch_directory=f"{prefix}/cache/scratch") == []


def test_prefix_behind_a_symlink_is_repaired(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix)
    (prefix / GENERATION / "lib/module.py").chmod(0o620)
    repair_permissions(tmp_path / "link")
    assert get_mode(prefix / GENERATION / "lib/module.py") == 0o644


@needs_root
def test_file_of_another_account_is_chowned_to_the_owner(prefix):
    os.chown(path := prefix / GENERATION / "lib/module.py", 2001, 2001)
    assert repair_permissions(prefix)
    assert path.stat().st_uid == 0


@needs_root
def test_symlink_of_another_account_is_not_followed(prefix, tmp_path):
    filesystem.write_file(tmp_path / "outside/file", "", 0o666)
    (prefix / "jobs").symlink_to(tmp_path / "outside")
    os.lchown(prefix / "jobs", 2001, 2001)
    assert repair_permissions(prefix) == []


def test_new_shared_prefix_is_accessible_under_a_strict_umask(prefix):
    os.umask(0o077)
    prefix_owner.ensure_owned_directory(pwd.getpwuid(os.geteuid()).pw_name, prefix / "parent/shared")
    assert {get_mode(prefix / "parent"), get_mode(prefix / "parent/shared")} == {0o755}
