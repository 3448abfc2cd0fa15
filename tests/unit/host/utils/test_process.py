"""Child processes and polling."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils import process
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.process import CommandResult

PRINT_VARIABLES = ["sh", "-c", 'echo "$INHERITED,$ADDED"; echo warning >&2; exit 3']


def test_run_command_does_not_inherit_environment(monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    result = process.run_command(PRINT_VARIABLES, 60, environment_variables={"ADDED": "2"})
    assert result == CommandResult(3, ",2\n", "warning\n")


def test_capture_output_inherits_environment(monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    assert process.capture_output(PRINT_VARIABLES, {"ADDED": "2"}) == CommandResult(3, "1,2\n", "warning\n")


def test_run_command_passes_stdin_and_replaces_invalid_bytes():
    assert process.run_command(["sh", "-c", r"cat; printf '\377'"], 60, stdin="text").stdout == "text\ufffd"


def test_run_command_reports_missing_executable(tmp_path):
    result = process.run_command([f"{tmp_path}/tool"], 60)
    assert (result.is_command_missing, result.stderr_tail) == (True, f"{tmp_path}/tool: command not found")


def test_capture_output_raises_for_missing_executable(tmp_path):
    with pytest.raises(FileNotFoundError):
        process.capture_output([tmp_path / "tool"])


def test_run_command_kills_process_group_at_timeout(tmp_path):
    result = process.run_command(["sh", "-c", "sleep 600 & echo $! > child; wait"], 3, cwd=tmp_path)
    assert (result.is_timed_out, result.stderr) == (True, "timed out after 3 seconds")
    child_cwd = Path("/proc", (tmp_path / "child").read_text().strip(), "cwd")
    assert process.wait_until(lambda: not child_cwd.exists(), 30)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (CommandResult(1, "output", "a\n b\n c\n"), "b c"),
        (CommandResult(1, "output\n", "\n"), "output"),
        (CommandResult(1, stderr="x" * 400), "x" * 300),
        (CommandResult(9), "exit status 9"),
    ],
)
def test_stderr_tail_summarizes_failure(result, expected):
    assert result.stderr_tail == expected


@pytest.mark.parametrize(("failed_poll_count", "expected"), [(0, True), (5, True), (6, False)])
def test_wait_until_polls_until_timeout(monkeypatch, failed_poll_count, expected):
    clock = SimpleNamespace(monotonic=itertools.count().__next__, sleep=lambda seconds: None)
    monkeypatch.setattr(process, "time", clock)
    assert process.wait_until(iter([False] * failed_poll_count + [True]).__next__, 5) is expected
