"""Switches to the account that owns a shared prefix, since NFS may squash root there."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import HostError


def ensure_owned_directory(owner: str, directory: Path) -> None:
    """Create `directory` if it is missing, and raise HostError unless the account `owner` can write to it."""
    account = _find_account(owner)
    if not account:
        raise HostError(f"{owner} must own {directory}, but has no account on this host. Add it to gpufleet_users.")
    if os.geteuid() not in (0, account.pw_uid):
        raise HostError(f"Only {owner} may write {directory}. Connect as {owner}, or use system scope.")
    os.umask(0o022)  # users must be able to enter the directories created here
    if not directory.exists():
        with suppress(PermissionError):  # root is squashed, but the owner may be able to create it
            directory.mkdir(parents=True)
            os.chown(directory, account.pw_uid, account.pw_gid)
    with switch_user(owner), suppress(PermissionError):
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return
    raise HostError(f"{owner} cannot write {directory}. Make {owner} its owner, and mount it writable on this host.")


@contextmanager
def switch_user(owner: str) -> Iterator[None]:
    """Run the block as the account `owner`, if that exists and this process is root.

    Child processes cannot regain root, because `exec` overwrites the saved uid.
    """
    account = _find_account(owner)
    if not account or os.geteuid() != 0:
        yield
        return
    original_gid, original_groups, original_home = os.getgid(), os.getgroups(), str(Path.home())
    os.initgroups(owner, account.pw_gid)
    os.setresgid(account.pw_gid, account.pw_gid, original_gid)
    os.setresuid(account.pw_uid, account.pw_uid, 0)
    os.environ["HOME"] = account.pw_dir
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(original_gid, original_gid, original_gid)
        os.setgroups(original_groups)
        os.environ["HOME"] = original_home


def _find_account(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name) if name else None
    except KeyError:
        return None
