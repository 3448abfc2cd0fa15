"""Atomic writes, records and JSON settings files."""

import json
import os
import stat
from pathlib import Path
from unittest import mock

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.json_settings import (
    merge_settings,
    read_json_settings,
)


def test_write_file_replaces_symlink_instead_of_its_target(tmp_path):
    (tmp_path / "target").write_text("original")
    filesystem.write_symlink(path := tmp_path / "etc/file", tmp_path / "target")
    filesystem.write_file(path, "new", 0o640)
    assert (path.read_text(), path.lstat().st_mode) == ("new", stat.S_IFREG | 0o640)
    assert (tmp_path / "target").read_text() == "original"


def test_write_file_keeps_old_content_after_error(tmp_path, monkeypatch):
    filesystem.write_file(tmp_path / "file", "old")
    monkeypatch.setattr(os, "fchmod", mock.Mock(side_effect=OSError("Input/output error")))
    with pytest.raises(OSError, match="Input/output error"):
        filesystem.write_file(tmp_path / "file", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_write_file_rejects_device(fake_host):
    fake_host.filesystem.create_file("/dev/fake").st_mode = stat.S_IFCHR | 0o666
    with pytest.raises(HostError, match="is a device"):
        filesystem.write_file(Path("/dev/fake"), "text")


def test_write_symlink_replaces_symlink_to_directory(tmp_path):
    (tmp_path / "1").mkdir()
    filesystem.write_symlink(tmp_path / "current", "1")
    filesystem.write_symlink(tmp_path / "current", "2")
    assert os.readlink(tmp_path / "current") == "2"
    assert sorted(os.listdir(tmp_path)) == ["1", "current"]


def test_read_regular_file_does_not_open_fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert filesystem.read_regular_file(tmp_path / "fifo") == ""


def test_write_record_adds_format_version_that_read_record_removes(tmp_path):
    path = tmp_path / "record"
    assert filesystem.read_record(path) == {}
    filesystem.write_record(path, users=["user1"])
    assert json.loads(path.read_text()) == {"format": 1, "users": ["user1"]}
    assert filesystem.read_record(path) == {"users": ["user1"]}


@pytest.mark.parametrize(
    ("text", "expected_message"), [('{"format": 2}', "newer gpufleet: expected format 1, got 2"), ("{", "invalid JSON")]
)
def test_read_record_rejects_unreadable_record(tmp_path, text, expected_message):
    (tmp_path / "record").write_text(text)
    with pytest.raises(HostError, match=expected_message):
        filesystem.read_record(tmp_path / "record")


def test_get_file_signature_returns_size_and_mtime(tmp_path):
    (path := tmp_path / "file").write_text("text")
    os.utime(path, (1, 20.5))
    assert filesystem.get_file_signature(path) == [4, 20]
    assert filesystem.get_file_signature(path / "child") is None
    assert filesystem.get_file_signature(tmp_path / "missing") is None


def test_get_directory_size_does_not_follow_symlinks(tmp_path):
    filesystem.write_file(tmp_path / "a/large", bytes(1000))
    filesystem.write_symlink(tmp_path / "link", "a/large")
    assert filesystem.get_directory_size(tmp_path) == 1000 + len("a/large")


@pytest.mark.parametrize(("text", "expected"), [(" \n", {}), ('\ufeff{"debug": true}', {"debug": True})])
def test_read_json_settings_accepts_empty_file_and_byte_order_mark(tmp_path, text, expected):
    (tmp_path / "daemon.json").write_text(text)
    assert read_json_settings(tmp_path / "daemon.json") == expected


@pytest.mark.parametrize(("text", "expected_message"), [("{,}", "not valid JSON"), ("[]", "JSON object: got list")])
def test_read_json_settings_rejects_invalid_file(tmp_path, text, expected_message):
    (tmp_path / "daemon.json").write_text(text)
    with pytest.raises(HostError, match=expected_message):
        read_json_settings(tmp_path / "daemon.json")


def test_merge_settings_merges_dictionaries_and_replaces_lists():
    current = {"log-opts": {"max-size": "1m", "max-file": "3"}, "dns": ["a"], "debug": True}
    merged = merge_settings(current, {"log-opts": {"max-size": "9m"}, "dns": ["b"]})
    assert merged == {"log-opts": {"max-size": "9m", "max-file": "3"}, "dns": ["b"], "debug": True}
