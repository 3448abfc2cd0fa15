"""Queries and reloads the host's SSH server."""

from __future__ import annotations

from pathlib import Path

from ..._core.host_context import HostContext

SSHD_CONFIG_PATH = Path("/etc/ssh/sshd_config")
SSHD_DROP_IN_DIRECTORY = Path("/etc/ssh/sshd_config.d")

_UNIT_PATTERNS = ("ssh[.]service", "sshd[.]service")  # globs, so that a missing unit is not an error


def has_effective_setting(host: HostContext, setting: str) -> bool:
    """Return whether `setting`, such as `X11Forwarding no`, is in the effective configuration of sshd."""
    return setting.lower() in (host.get_command_output("sshd", "-T") or "").lower().splitlines()


def reload_sshd(host: HostContext) -> None:
    """Reload sshd if it is running. Open sessions are not affected."""
    host.run_command(["systemctl", "try-reload-or-restart", *_UNIT_PATTERNS])
