"""Probes the existing software and accounts that a declaration can describe. Only reading account locks needs root."""

from __future__ import annotations

import grp
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from .._core import host_records
from .._facts import host_facts, nvidia_smi
from .._facts.host_facts import HostFacts
from .._resources.users.account_state import ACCOUNT_RECORD_NAME, LOCKED_EXPIRY_DATE
from .._utils import process
from .._utils.serialization import store_as

_TIMEOUT_SECONDS = 20
_REGULAR_UID_RANGE = range(1000, 60000)
_ADMIN_GROUPS = ("sudo", "wheel", "admin")
_TOOLKIT_PATTERNS = ("usr/local/cuda-*", "opt/cuda*")
_SLURM_CONFIG_PATHS = (Path("/etc/slurm/slurm.conf"), Path("/run/slurm/conf/slurm.conf"))


@dataclass(frozen=True)
class HostInventory:
    """The existing state of a host, from which `gpufleet init` writes a declaration."""

    facts: HostFacts = field(metadata=store_as("machine"))
    can_become: bool
    users: dict[str, int] = field(default_factory=dict)  # the uids of the local login accounts, by name
    locked_users: Optional[tuple[str, ...]] = None  # None if they cannot be read
    toolkits: dict[str, str] = field(default_factory=dict)  # the directory of each CUDA version
    mig_layout: tuple[str, ...] = field(default=(), metadata=store_as("mig"))  # empty unless all GPUs have the same
    slurm_cluster: str = ""


def gather_host_inventory() -> HostInventory:
    """Probe this host, without changing it."""
    facts = host_facts.gather_host_facts()
    slurm_config = "\n".join(map(_read_text_or_empty, _SLURM_CONFIG_PATHS))
    cluster_match = re.search(r"(?im)^\s*ClusterName\s*=\s*([\w.-]+)", slurm_config)
    can_become = facts.is_root or _can_sudo()
    return HostInventory(
        facts=facts,
        can_become=can_become,
        users=dict(iter_login_users(_read_text_or_empty(Path("/etc/passwd")))),
        locked_users=list_locked_users() if can_become else None,
        toolkits=dict(find_cuda_toolkits(Path("/"))),
        mig_layout=_get_common_mig_layout(),
        slurm_cluster=cluster_match[1] if cluster_match else "",
    )


def list_locked_users() -> tuple[str, ...] | None:
    """Return the accounts with the expiry date that `state: locked` sets, or None if that needs a sudo password.

    A declaration without that state would unlock them, unless gpufleet has no record of accounts on this host.
    """
    if not host_records.list_record_paths(host_records.DEFAULT_PREFIX, ACCOUNT_RECORD_NAME):
        return ()
    sudo = ["sudo", "-n"] if os.geteuid() else []
    result = process.run_command([*sudo, "cut", "-d:", "-f1,8", "/etc/shadow"], _TIMEOUT_SECONDS)
    return tuple(re.findall(rf"(?m)^(.+):{LOCKED_EXPIRY_DATE}$", result.stdout)) if result.exit_status == 0 else None


def iter_login_users(passwd: str) -> Iterator[tuple[str, int]]:
    """Yield the name and uid of each regular account in the text `passwd` that has a login shell and a home."""
    for name, uid, home, shell in re.findall(r"(?m)^([^:\n]+):[^:]*:(\d+):[^:]*:[^:]*:([^:]*):(.*)$", passwd):
        if int(uid) in _REGULAR_UID_RANGE and not shell.endswith(("nologin", "false")) and os.path.isdir(home):
            yield name, int(uid)


def find_cuda_toolkits(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the version and the directory of each CUDA toolkit with nvcc in the standard locations below `root`."""
    for directory in sorted({path.resolve() for pattern in _TOOLKIT_PATTERNS for path in root.glob(pattern)}):
        header = _read_text_or_empty(directory / "include/cuda.h")
        version_match = re.search(r"(?m)^#define CUDA_VERSION\s+(\d+)", header)
        if version_match and (directory / "bin/nvcc").exists():
            major, remainder = divmod(int(version_match[1]), 1000)
            yield f"{major}.{remainder // 10}", str(directory)


def _can_sudo() -> bool:
    """Return whether this user may use sudo. It runs `sudo -l`, since sudo may report a denied command to the admin."""
    admin_gids = {group.gr_gid for name in _ADMIN_GROUPS for group in _find_group(name)}
    return (
        not admin_gids.isdisjoint(os.getgroups())
        or process.run_command(["sudo", "-n", "-l"], _TIMEOUT_SECONDS).exit_status == 0
    )


def _find_group(name: str) -> Iterator[grp.struct_group]:
    with suppress(KeyError):
        yield grp.getgrnam(name)


def _get_common_mig_layout() -> tuple[str, ...]:
    layouts = set(nvidia_smi.query_mig_layouts(_TIMEOUT_SECONDS) or ())
    return tuple(filter(None, layouts.pop().split(","))) if len(layouts) == 1 else ()


def _read_text_or_empty(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
