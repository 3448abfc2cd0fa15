"""File modes are parsed as Ansible's own modules parse them."""

import inspect
import os
import stat

import pytest
from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.file_modes import parse_mode


def test_ansible_keeps_private_symbolic_mode_parser():
    """`parse_mode` calls this private method without an instance. If this fails, adapt _utils/file_modes.py."""
    parse_symbolic_mode = AnsibleModule._symbolic_mode_to_octal
    assert list(inspect.signature(parse_symbolic_mode).parameters) == ["path_stat", "symbolic_mode"]
    file_status = os.stat_result((stat.S_IFREG | 0o644, *[0] * 9))
    assert parse_symbolic_mode(file_status, "u+x,o=") == 0o740
    with pytest.raises(ValueError, match="symbolic permission"):
        parse_symbolic_mode(file_status, "rwx")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("0750", 0o750), ("750", 0o750), (0o750, 0o750), (0, 0), ("7777", 0o7777), ("u=rw,go=", 0o600), ("u+x", 0o744)],
)
def test_parse_mode_accepts_each_notation(tmp_path, mode, expected):
    assert parse_mode(mode, str(tmp_path / "file")) == expected


def test_parse_mode_applies_symbolic_mode_to_existing_file(tmp_path):
    (tmp_path / "file").touch(0o600)
    assert parse_mode("u+x", str(tmp_path / "file")) == 0o700


def test_parse_mode_ignores_mode_of_symlink_target(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    assert parse_mode("u+x", str(tmp_path / "link")) == 0o744


@pytest.mark.parametrize("mode", ["0789", "rwxr-x---", "17777", -1, True, 7.5, ["0750"]])
def test_parse_mode_rejects_invalid_mode(tmp_path, mode):
    with pytest.raises(HostError, match="Invalid mode"):
        parse_mode(mode, str(tmp_path / "file"))
