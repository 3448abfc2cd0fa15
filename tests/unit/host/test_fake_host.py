"""The fake host keeps host code away from this machine."""

import os
import subprocess
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core import host_records
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files.resource import FILES, FileSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users import homes
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError


def test_resource_converges_on_fake_file_system(fake_host):
    files = (FileSpec("/etc/gpufleet/example", "text"),)
    assert fake_host.apply_changes(FILES, files) == ["write /etc/gpufleet/example"]
    assert fake_host.plan_changes(FILES, files) == []
    assert not os.path.exists("/bin/sh")


def test_module_level_path_uses_fake_file_system(fake_host):
    fake_host.write_files({"/var/lib/gpufleet/example": "text"})
    assert (host_records.RECORDS_DIRECTORY / "example").read_text() == "text"
    assert [path.name for path in host_records.RECORDS_DIRECTORY.glob("*")] == ["example"]
    assert Path("/var/lib/gpufleet") == host_records.RECORDS_DIRECTORY


def test_only_added_commands_exist(fake_host):
    fake_host.add_command("uname -r", "6.1.0\n")
    fake_host.add_command("apt-get", "E: no such package", status=100)
    assert fake_host.context.get_command_output("uname", "-r") == "6.1.0\n"
    with fake_host.context.lock_prefix(), pytest.raises(HostError, match="no such package"):
        fake_host.context.run_command(["apt-get", "install", "missing"])
    with pytest.raises(FileNotFoundError):
        subprocess.run(["true"], check=False)
    assert fake_host.commands == ["uname -r", "apt-get install missing", "true"]


def test_files_in_a_home_belong_to_its_user(fake_host):
    fake_host.add_user("user1", 2001)
    with homes.find_home("user1").switch_to_user():
        Path("/home/user1/file").write_text("text")
    assert (os.stat("/home/user1/file").st_uid, os.geteuid()) == (2001, 0)
