"""The `displays` resource type: X11 forwarding in sshd, and the socket of the X11 relay for containers."""

from __future__ import annotations

import glob
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from ..._core import host_records
from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from ..ssh import sshd
from .x11_socket import X11_SOCKET_PATH

_DROP_IN_PATH = sshd.SSHD_DROP_IN_DIRECTORY / "40-gpufleet-x11.conf"
_DROP_IN_TEXT = "# Written by gpufleet.\nX11Forwarding yes\n"
_PENDING_RELOAD_RECORD_NAME = "sshd-reload.json"
_DIRECTIVE_PATTERN = re.compile(r"(?im)^[ \t]*(X11Forwarding|Include|Match)[ \t=]+(.*)")


@dataclass(frozen=True)
class DisplaySpec:
    """The desired state of X11 forwarding for containers."""

    socket_unit: str = field(metadata=store_as("socket"))
    """The systemd socket unit of the X11 relay."""
    state: Literal["present", "absent"] = "present"
    """V(absent) stops the relay and removes sshd's drop-in file. Open windows are not closed."""
    override_sshd: bool = False
    """Whether to forward X11 even if sshd's configuration has C(X11Forwarding no)."""


def plan_display_changes(host: HostContext, spec: DisplaySpec) -> Iterator[Change]:
    """Yield the changes that bring sshd's X11 forwarding and the relay socket to `spec`."""
    yield from _plan_forwarding(host, spec)
    is_active = bool(host.get_command_output("systemctl", "is-active", spec.socket_unit))
    if spec.state == "absent":
        if is_active or X11_SOCKET_PATH.is_socket():
            yield Change(f"stop {spec.socket_unit}", partial(_stop_relay, host, spec.socket_unit, is_active))
    elif not (X11_SOCKET_PATH.is_socket() and is_active):
        # Not `enable`, which reloads systemd and can thereby revoke containers' access to their GPUs.
        yield Change(f"start {spec.socket_unit}", partial(host.run_command, ["systemctl", "restart", spec.socket_unit]))


def find_file_disabling_x11(path: Path) -> Path | None:
    """Return the file with the `X11Forwarding no` that sshd, reading `path`, would use without gpufleet's drop-in."""
    source, value = next(_list_global_values(path), (None, ""))
    return source if value == "no" else None


def _list_global_values(path: Path) -> Iterator[tuple[Path, str]]:
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    for keyword, arguments in _DIRECTIVE_PATTERN.findall("" if text == _DROP_IN_TEXT else text):
        if keyword.lower() == "match":  # the block extends to the end of this file, and overrides the drop-in
            return
        words = shlex.split(arguments, comments=True)
        if keyword.lower() == "include":
            for pattern in words:
                for name in sorted(glob.glob(str(sshd.SSHD_CONFIG_PATH.parent / pattern))):
                    yield from _list_global_values(Path(name))
        else:
            yield path, "".join(words).lower()


def _plan_forwarding(host: HostContext, spec: DisplaySpec) -> Iterator[Change]:
    """Yield the changes to sshd's drop-in. No other file is edited, so removing it restores the original setting."""
    is_enabled = spec.state == "present"
    if is_enabled and not spec.override_sshd and (source := find_file_disabling_x11(sshd.SSHD_CONFIG_PATH)):
        is_enabled = False
        host.notices.append(
            f"Workspaces open no windows over SSH, since {source} has `X11Forwarding no`. "
            "Set `x11: true` on a workspace to override that for all users, or `x11: false` to disable X11."
        )
    if not is_enabled and filesystem.read_regular_file(_DROP_IN_PATH) == _DROP_IN_TEXT:
        yield Change("restore sshd's own X11Forwarding", partial(_write_drop_in, host, ""))
    elif is_enabled and sshd.has_effective_setting(host, "X11Forwarding no"):
        includes_drop_ins = str(sshd.SSHD_DROP_IN_DIRECTORY) in filesystem.read_regular_file(sshd.SSHD_CONFIG_PATH)
        if _DROP_IN_PATH.exists() or not includes_drop_ins:
            host.notices.append(f"sshd forwards no X11. Put `X11Forwarding yes` at the top of {sshd.SSHD_CONFIG_PATH}.")
        else:
            yield Change("let sshd forward X11", partial(_write_drop_in, host, _DROP_IN_TEXT))
    elif host_records.list_record_paths(host.settings.prefix, _PENDING_RELOAD_RECORD_NAME):
        yield Change("reload sshd", partial(_reload_sshd, host))


def _write_drop_in(host: HostContext, text: str) -> None:
    host_records.write_host_record(host.settings.prefix, _PENDING_RELOAD_RECORD_NAME)
    if text:
        filesystem.write_file(_DROP_IN_PATH, text)
    else:
        _DROP_IN_PATH.unlink()
    _reload_sshd(host)


def _reload_sshd(host: HostContext) -> None:
    try:
        host.run_command(["sshd", "-t"])
    except HostError:
        if filesystem.read_regular_file(_DROP_IN_PATH) == _DROP_IN_TEXT:
            _DROP_IN_PATH.unlink()
        raise
    sshd.reload_sshd(host)
    host_records.remove_host_record(host.settings.prefix, _PENDING_RELOAD_RECORD_NAME)


def _stop_relay(host: HostContext, unit: str, is_active: bool) -> None:
    """Stop the socket `unit`. Windows stay open, since each connection has its own service instance."""
    if is_active:
        host.run_command(["systemctl", "stop", unit])
    X11_SOCKET_PATH.unlink(missing_ok=True)


DISPLAYS = ResourceType("displays", DisplaySpec, plan_display_changes)
"""Let containers reach their users' X11 displays.

Enables X11 forwarding in sshd if it is disabled, and starts the relay's socket.

Never edits sshd's own files, so that removing its drop-in restores the original setting.

Examples:
    - name: Start the relay
      gpufleet.stack.displays:
        site: {prefix: /opt/gpufleet}
        displays:
          socket: gpufleet-x11.socket
"""
