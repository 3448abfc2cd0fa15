"""The prefix lock, the scratch directory, commands and progress reports."""

import itertools
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core import host_context
from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import (
    PROGRESS_FILE,
    HostContext,
    HostSettings,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.network import CA_BUNDLE_VARIABLES, NetworkSettings


@pytest.fixture
def host(tmp_path):
    return HostContext(HostSettings(str(tmp_path), secrets={"ngc": "api-key"}))


def test_run_command_quotes_last_lines_of_failure(host):
    with host.lock_prefix(), pytest.raises(HostError, match=r"^sh ended with status 3:\n87\n(\d+\n){13}the cause"):
        host.run_command(["/bin/sh", "-c", "seq 100; echo the cause >&2; exit 3"])


def test_run_command_accepts_allowed_status(host):
    with host.lock_prefix():
        assert host.run_command(["sh", "-c", "echo updates; exit 100"], allowed_statuses=(0, 100)) == "updates\n"


def test_run_command_uses_scratch_directory_and_does_not_inherit_lock(host):
    argv = ["sh", "-c", 'echo "$TMPDIR" "$PWD" "$ADDED"; readlink /proc/self/fd/0']
    with host.lock_prefix():
        output = host.run_command(argv, environment_variables={"ADDED": "1"})
    assert output.split() == [str(host.scratch_directory), str(host.scratch_directory), "1", "/dev/null"]


def test_run_command_reports_last_line_as_progress(host, tmp_path, monkeypatch):
    monkeypatch.setattr(host_context, "time", SimpleNamespace(monotonic=itertools.count().__next__, sleep=time.sleep))
    script = f"echo first; echo second; until grep -q SECOND {tmp_path / PROGRESS_FILE}; do sleep 0.01; done"
    with host.lock_prefix():
        host.start_step("build")
        host.run_command(["timeout", "60", "sh", "-c", script], format_progress=str.upper)
        assert (tmp_path / PROGRESS_FILE).read_text() == "build: SECOND"


@pytest.mark.parametrize(
    ("argv", "expected"), [(["sh", "-c", "echo $LC_ALL"], "C.UTF-8\n"), (["false"], None), (["no-such-command"], None)]
)
def test_get_command_output_returns_none_on_failure(host, argv, expected):
    assert host.get_command_output(*argv) == expected


def test_report_progress_masks_secrets(host, tmp_path):
    host.report_progress("login with api-key")
    assert (tmp_path / PROGRESS_FILE).read_text() == "login with ********"


def test_lock_prefix_empties_and_removes_scratch_directory(host, tmp_path):
    (host.scratch_directory / "leftover").mkdir(parents=True)
    with host.lock_prefix():
        assert os.listdir(host.scratch_directory) == []
        host.start_step("build")
    assert not host.scratch_directory.exists()
    assert not (tmp_path / PROGRESS_FILE).exists()


def test_lock_prefix_creates_sticky_scratch_directory_as_root(fake_host):
    os.mkdir("/private", 0o700)
    for scratch_directory, expected_mode in (("/new/scratch", 0o1777), ("/private", 0o700)):
        with HostContext(HostSettings("/opt/sw", scratch_directory)).lock_prefix():
            assert os.stat(scratch_directory).st_mode & 0o7777 == expected_mode
    assert os.stat("/new").st_mode & 0o7777 == 0o755


def test_lock_prefix_passes_ca_bundle_to_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(NetworkSettings, "build_ca_bundle", lambda self: f"system and {self.ca_certificates}\n")
    host = HostContext(HostSettings(str(tmp_path), network=NetworkSettings(ca_certificates="site")))
    with host.lock_prefix():
        paths = host.run_command(["printenv", *CA_BUNDLE_VARIABLES]).split()
        assert [Path(path).read_text() for path in paths] == ["system and site\n"] * 3


def test_lock_prefix_exports_proxy(fake_host):
    with HostContext(HostSettings("/opt/sw", network=NetworkSettings("http://proxy.example.org"))).lock_prefix():
        assert os.environ["https_proxy"] == "http://proxy.example.org"
