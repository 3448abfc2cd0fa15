"""Controls slurmctld and slurmd through systemd. Running jobs survive a restart of either daemon."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._utils import filesystem, process
from ..._utils.errors import HostError
from .node import SlurmClient

CONTROLLER_DAEMON, NODE_DAEMON = "slurmctld", "slurmd"
_START_TIMEOUT_SECONDS = 120
_ERROR_LINE_COUNT = 5

DEVICE_DROP_IN_PATH = Path("/etc/systemd/system/slurmd.service.d/gpufleet-devices.conf")
_DEVICE_DROP_IN_TEXT = """\
# Written by gpufleet. The driver creates /dev/nvidia* on first use, and slurmd exits if they are missing.
[Unit]
After=systemd-modules-load.service nvidia-persistenced.service nvidia-fabricmanager.service

[Service]
ExecStartPre=-nvidia-smi -L
ExecStartPre=-nvidia-modprobe -u -c=0
TimeoutStartSec=10min
"""


def is_daemon_active(host: HostContext, daemon: str) -> bool:
    """Return whether the systemd unit `daemon` is active."""
    return bool(host.get_command_output("systemctl", "is-active", daemon))


def is_daemon_enabled(host: HostContext, daemon: str) -> bool:
    """Return whether the systemd unit `daemon` starts at boot."""
    return bool(host.get_command_output("systemctl", "is-enabled", daemon))


def set_daemon_enabled(host: HostContext, daemon: str, enabled: bool) -> None:
    """Enable or disable `daemon` without reloading systemd, which can revoke running containers' access to GPUs."""
    if is_daemon_enabled(host, daemon) != enabled:
        host.run_command(["systemctl", "enable" if enabled else "disable", "--no-reload", daemon])


def add_start_condition(daemon: str, path: Path) -> None:
    """Prevent `daemon` from starting while `path` is missing, until the next boot.

    Debian's package starts slurmd immediately, which then searches for a configuration for 90 s.
    """
    drop_in_path = Path(f"/run/systemd/system/{daemon}.service.d/gpufleet.conf")
    filesystem.write_file(drop_in_path, f"[Unit]\nConditionPathExists={path}\n")


def plan_device_drop_in() -> Iterator[Change]:
    """Make slurmd create the GPU device files at boot. systemd is not reloaded: it reads the drop-in at that boot."""
    current_text = filesystem.read_regular_file(DEVICE_DROP_IN_PATH)
    if current_text != _DEVICE_DROP_IN_TEXT:
        write = partial(filesystem.write_file, DEVICE_DROP_IN_PATH, _DEVICE_DROP_IN_TEXT)
        yield Change(f"write {DEVICE_DROP_IN_PATH}", write, current_text, _DEVICE_DROP_IN_TEXT)


def restart_daemon(host: HostContext, daemon: str) -> None:
    """Enable and restart `daemon`, and wait until it responds. Raise HostError with its log if it does not.

    systemd reports both daemons as started before they have read their configuration.
    """
    start_time = int(time.time())
    host.get_command_output("systemctl", "reset-failed", daemon)
    set_daemon_enabled(host, daemon, True)
    host.run_command(["systemctl", "restart", daemon], allowed_statuses=(0, 1))
    slurm = SlurmClient(host)
    is_responding = slurm.is_controller_responding if daemon == CONTROLLER_DAEMON else slurm.is_slurmd_responding
    has_exited_or_responded = process.wait_until(
        lambda: not is_daemon_active(host, daemon) or is_responding(), _START_TIMEOUT_SECONDS
    )
    if not (has_exited_or_responded and is_daemon_active(host, daemon)):
        errors = extract_errors(_read_journal(host, daemon, start_time))
        raise HostError("\n".join([f"{daemon} does not start:", *errors]))


def _read_journal(host: HostContext, daemon: str, start_time: int) -> str:
    """Return the output of `daemon` since `start_time`, or systemd's messages about it if it logged nothing."""
    for selector in (f"_SYSTEMD_UNIT={daemon}.service", f"--unit={daemon}"):
        if log := host.get_command_output("journalctl", selector, f"--since=@{start_time}", "--output=cat"):
            return log
    return ""


def extract_errors(log: str) -> list[str]:
    """Return the last errors of a daemon's `log`, and all of its fatal message, whose later lines give the fix."""
    lines = [line for line in log.splitlines() if line.strip()]
    fatal_index = next((index for index, line in enumerate(lines) if "fatal:" in line), len(lines))
    errors = list(dict.fromkeys(line for line in lines[:fatal_index] if "error:" in line))
    return list(dict.fromkeys([*errors[-_ERROR_LINE_COUNT:], *lines[fatal_index:]])) or lines[-_ERROR_LINE_COUNT:]


def disable_daemon(host: HostContext, daemon: str) -> None:
    """Stop and disable `daemon`."""
    host.run_command(["systemctl", "disable", "--now", daemon])
