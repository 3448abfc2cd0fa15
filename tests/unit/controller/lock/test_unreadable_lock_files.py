"""Tests of lock files that this version of gpufleet cannot parse."""

import shutil

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockError, LockStore
from tests.unit.builders import RELEASED_LOCKS


@pytest.mark.parametrize(
    ("content", "expected_message"), [('{"format": 2}', "newer gpufleet"), ("<<<<<<< HEAD", "merge conflict")]
)
def test_lock_store_rejects_and_keeps_unreadable_file(tmp_path, content, expected_message):
    lock_directory = shutil.copytree(RELEASED_LOCKS, tmp_path / "locks")
    (lock_directory / "hosts.json.txt").write_text(content)
    with pytest.raises(LockError, match=expected_message):
        LockStore(lock_directory)
    assert (lock_directory / "hosts.json.txt").read_text() == content
