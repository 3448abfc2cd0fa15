"""Blacklists the in-tree drivers nouveau and nova. They load from the initramfs, so each change rebuilds it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._facts import host_facts
from ..._utils import filesystem
from ..._utils.process import SYSTEM_PATH

_BLACKLIST_PATH = Path("/etc/modprobe.d/gpufleet-nouveau.conf")
_BLACKLIST_CONTENT = (
    "# Written by gpufleet.\nblacklist nouveau\nblacklist nova_core\nblacklist nova_drm\noptions nouveau modeset=0\n"
)
_PENDING_REBUILD_RECORD = host_facts.RECORDS_DIRECTORY / "initramfs.json"
_INITRAMFS_COMMANDS = (("update-initramfs", "-u", "-k", "all"), ("dracut", "--force", "--regenerate-all"))


def plan_nouveau_changes(host: HostContext, blocked: bool) -> Iterator[Change]:
    """Write the blacklist if `blocked` is true, or else remove it. Repeat an interrupted rebuild of the initramfs."""
    desired_text = _BLACKLIST_CONTENT if blocked else ""
    current_text = filesystem.read_regular_file(_BLACKLIST_PATH)
    if desired_text != current_text:
        summary = f"{'block' if blocked else 'unblock'} nouveau and nova"
        yield Change(summary, partial(_update_blacklist, host, desired_text), current_text, desired_text)
    elif _PENDING_REBUILD_RECORD.exists():
        yield Change("rebuild the initramfs", partial(_rebuild_initramfs, host))


def _update_blacklist(host: HostContext, text: str) -> None:
    filesystem.write_record(_PENDING_REBUILD_RECORD)
    if text:
        filesystem.write_file(_BLACKLIST_PATH, text)
    else:
        _BLACKLIST_PATH.unlink()
    _rebuild_initramfs(host)


def _rebuild_initramfs(host: HostContext) -> None:
    for argv in _INITRAMFS_COMMANDS:
        if shutil.which(argv[0], path=SYSTEM_PATH):
            host.run_command(argv, environment_variables={"TMPDIR": "/var/tmp"})
            break
    _PENDING_REBUILD_RECORD.unlink()
