"""Edits of files in the authorized_keys format."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.ssh import authorized_keys
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.homes import UserHome


def test_update_key_file_removes_a_key_under_any_options_and_keeps_other_lines(tmp_path):
    (path := tmp_path / ".ssh/authorized_keys").parent.mkdir()
    path.write_bytes(b"# ssh-rsa AAAAnew\nrestrict ssh-rsa AAAAold laptop\r\nssh-rsa AAAAown port\xe0til")
    authorized_keys.update_key_file(path, ["ssh-rsa AAAAnew", "ssh-rsa AAAAold"], {"AAAAold"})
    assert path.read_bytes() == b"# ssh-rsa AAAAnew\nssh-rsa AAAAown port\xe0til\nssh-rsa AAAAnew\n"
    keys, home = ["ssh-rsa AAAAnew", "ssh-rsa AAAAold"], UserHome("user1", 0, 0, tmp_path)
    assert list(authorized_keys.plan_ssh_key_additions(keys, ["ssh-rsa AAAAold"], "", home)) == []


def test_merge_keys_applies_declared_options_and_keeps_undeclared_ones():
    assert authorized_keys.merge_keys(["ssh-rsa AAAAa x"], ["restrict ssh-rsa AAAAa"]) == ["restrict ssh-rsa AAAAa"]
    assert authorized_keys.merge_keys(["restrict ssh-rsa AAAAa"], ["ssh-rsa AAAAa x"]) == ["restrict ssh-rsa AAAAa"]


def test_merge_keys_keeps_each_declared_set_of_options():
    keys = ['from="a" ssh-rsa AAAAa', 'from="b" ssh-rsa AAAAa', "ssh-rsa AAAAb"]
    assert authorized_keys.merge_keys(["ssh-rsa AAAAa"], keys) == authorized_keys.merge_keys(keys, keys) == keys


@pytest.mark.parametrize("create_file", [os.mkdir, os.mkfifo, lambda path: None], ids=["directory", "fifo", "missing"])
def test_read_lines_returns_nothing_without_regular_file(tmp_path, create_file):
    create_file(tmp_path / "authorized_keys")
    assert authorized_keys.read_lines(tmp_path / "authorized_keys") == []


def test_update_key_file_restores_mode_of_read_only_directory(tmp_path):
    (directory := tmp_path / ".ssh").mkdir(0o500)
    authorized_keys.update_key_file(directory / "authorized_keys", ["ssh-rsa AAAAnew"], ())
    assert (directory / "authorized_keys").read_text() == "ssh-rsa AAAAnew\n"
    assert directory.stat().st_mode & 0o777 == 0o500
