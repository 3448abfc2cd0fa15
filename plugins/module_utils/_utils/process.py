"""Runs child processes, and polls conditions with a timeout."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_COMMAND_NOT_FOUND_STATUS = 127


@dataclass(frozen=True)
class CommandResult:
    """The exit status and the output of a child process."""

    exit_status: int | None  # None after a timeout
    stdout: str = ""
    stderr: str = ""

    @property
    def is_timed_out(self) -> bool:
        """Return whether the process was killed at its timeout."""
        return self.exit_status is None

    @property
    def is_command_missing(self) -> bool:
        """Return whether the executable was not found."""
        return self.exit_status == _COMMAND_NOT_FOUND_STATUS

    @property
    def stderr_tail(self) -> str:
        """Return the last two lines of stderr, or else of stdout, as one line for a message."""
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return " ".join(line.strip() for line in lines[-2:])[-300:] or f"exit status {self.exit_status}"


def run_command(
    argv: Sequence[str],
    timeout_seconds: float,
    *,
    stdin: str = "",
    environment_variables: Mapping[str, str] | None = None,
    **popen_options: Any,
) -> CommandResult:
    """Run `argv` with a minimal environment plus `environment_variables`, and kill it after `timeout_seconds`.

    `popen_options` go to Popen. `subprocess.run` would wait for the killed process, which never exits while it is
    blocked in the kernel on a failed GPU or file server.
    """
    environment = {"PATH": SYSTEM_PATH, "LC_ALL": "C.UTF-8", **(environment_variables or {})}
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        child = subprocess.Popen(
            argv, env=environment, errors="replace", start_new_session=True, **pipes, **popen_options
        )
    except FileNotFoundError:
        return CommandResult(_COMMAND_NOT_FOUND_STATUS, stderr=f"{argv[0]}: command not found")
    try:
        stdout, stderr = child.communicate(stdin, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=1)  # reaps it and closes the pipes, unless it is blocked in the kernel
        return CommandResult(None, stderr=f"timed out after {timeout_seconds:g} seconds")
    return CommandResult(child.returncode, stdout, stderr)


def capture_output(argv: Sequence[str | Path], environment_variables: Mapping[str, str] | None = None) -> CommandResult:
    """Run `argv` without a timeout, in the environment of this process plus `environment_variables`.

    Raise FileNotFoundError if the executable does not exist.
    """
    environment = {**os.environ, **(environment_variables or {})}
    result = subprocess.run(argv, env=environment, capture_output=True, text=True, check=False)
    return CommandResult(result.returncode, result.stdout, result.stderr)


def wait_until(condition: Callable[[], object], timeout_seconds: float) -> bool:
    """Poll `condition` until it is true. Return False if `timeout_seconds` pass first."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.3)
    return True
