"""The files resource repairs managed files, and never replaces unmanaged ones."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files.resource import FILES, FileSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError


def test_files_resource_writes_file_once_and_repairs_it(fake_host):
    path, specs = Path("/srv/a/b"), (FileSpec("/srv/a/b", "text\n", mode=0o755),)
    assert fake_host.apply_changes(FILES, specs) == [f"write {path}"]
    assert fake_host.apply_changes(FILES, specs) == []
    for corrupt_file in (lambda: path.write_bytes(b"\xff"), lambda: path.chmod(0o600), path.unlink):
        corrupt_file()
        assert fake_host.apply_changes(FILES, specs) == [f"write {path}"]
        assert (path.read_text(), path.stat().st_mode & 0o777) == ("text\n", 0o755)


def test_files_resource_does_not_replace_unmanaged_file(fake_host):
    fake_host.write_files({"/srv/file": "unmanaged"})
    with pytest.raises(HostError, match="did not make it"):
        fake_host.apply_changes(FILES, (FileSpec("/srv/file", "managed"),))
    assert Path("/srv/file").read_text() == "unmanaged"


@pytest.mark.parametrize(
    ("header", "is_managed"), [("", True), ("#!/bin/sh\n", True), ("#!/bin/sh\n# Copied from a file with:\n", False)]
)
def test_files_resource_recognizes_file_of_earlier_prefix_by_marker(fake_host, header, is_managed):
    fake_host.write_files({"/srv/command": f"{header}# Written by gpufleet.\nold\n"})
    with suppress(HostError):
        fake_host.apply_changes(FILES, (FileSpec("/srv/command", "new"),))
    assert (Path("/srv/command").read_text() == "new") == is_managed


def test_files_resource_does_not_write_through_managed_symlink(fake_host):
    os.makedirs("/srv/generation")
    fake_host.apply_changes(FILES, (FileSpec("/srv/env", link_target="/srv/generation"),))
    with pytest.raises(HostError, match="/srv/env is a file or symlink, not a directory"):
        fake_host.apply_changes(FILES, (FileSpec("/srv/env/1.0", "text"),))
