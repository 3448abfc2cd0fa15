"""Modules validate their options and parse modes as Ansible's own modules do."""

import json
import stat
import subprocess
import sys

import pytest


@pytest.fixture
def run_module(tmp_path):
    def run_module(name, value):
        arguments = {"ANSIBLE_MODULE_ARGS": {"site": {"prefix": str(tmp_path)}, name: value}}
        argv = [sys.executable, "-m", f"ansible_collections.gpufleet.stack.plugins.modules.{name}"]
        process = subprocess.run(argv, input=json.dumps(arguments), capture_output=True, text=True, check=False)
        return json.loads(process.stdout)

    return run_module


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("0750", 0o750), ("750", 0o750), ("0o750", 0o750), (0o750, 0o750), ("u=rwx,g=rx,o=", 0o750), ("u+x", 0o744)],
)
def test_files_module_applies_mode_idempotently(run_module, tmp_path, mode, expected):
    files = [{"path": str(tmp_path / "file"), "content": "text", "mode": mode}]
    assert run_module("files", files)["changed"]
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == expected
    assert not run_module("files", files)["changed"]


def test_files_module_rejects_invalid_mode_before_any_write(run_module, tmp_path):
    result = run_module("files", [{"path": str(tmp_path / "first")}, {"path": str(tmp_path / "second"), "mode": "9"}])
    assert "Invalid mode '9'" in result["msg"]
    assert not (tmp_path / "first").exists()


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("driver", {"state": "Present"}, "must be one of: present, absent"),
        ("packages", {"names": [], "origin": {"tool": "yum"}}, "must be one of: apt, dnf"),
    ],
)
def test_module_rejects_value_outside_choices(run_module, name, value, expected_message):
    assert expected_message in run_module(name, value)["msg"]
