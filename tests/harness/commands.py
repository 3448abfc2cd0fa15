"""This module runs commands on the local machine and polls for conditions."""

import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path


class HarnessError(Exception):
    """A lab operation failed. The command line prints the message without a traceback."""


def run_command(*argv: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Run `argv` and return its stdout. Raise HarnessError with the tail of its output if it fails."""
    arguments = [str(argument) for argument in argv]
    process = subprocess.run(arguments, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if process.returncode:
        output = (process.stdout + process.stderr)[-3000:]
        raise HarnessError(f"`{shlex.join(arguments)}` exited with status {process.returncode}:\n{output}")
    return process.stdout


def wait_until(
    condition: Callable[[], bool], description: str, log_path: Path | None = None, timeout_seconds: float = 90
) -> None:
    """Poll `condition` until it is true.

    After `timeout_seconds`, raise HarnessError with `description` and the tail of `log_path`.
    """
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            detail = f"\n{log_path.read_text(errors='replace')[-3000:]}" if log_path else ""
            raise HarnessError(f"Timed out after {timeout_seconds:.0f} s waiting for {description}.{detail}")
        time.sleep(0.05)


def wait_for_port(ip_address: str, port: int, log_path: Path) -> None:
    """Wait until `ip_address` accepts TCP connections on `port`. A timeout error quotes `log_path`."""

    def is_listening() -> bool:
        with socket.socket() as probe:
            probe.settimeout(0.3)
            return probe.connect_ex((ip_address, port)) == 0

    wait_until(is_listening, f"{log_path.stem} to listen on {ip_address}:{port}", log_path)
