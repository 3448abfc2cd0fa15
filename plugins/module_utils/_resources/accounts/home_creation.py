"""Creates home directories atomically."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from ..._utils import filesystem
from ..._utils.errors import HomeDirectoryError, RecoverableError
from ..users.homes import UserHome

_SKELETON_DIRECTORY = Path("/etc/skel")


def create_home(home: UserHome) -> None:
    """Create `home.path` from /etc/skel.

    It is created as the user if they have permission, as on some root-squashed shares, and otherwise as root. Other
    hosts may be creating the same home concurrently.
    """
    temporary_path = home.path.with_name(f".{home.path.name}.{os.uname().nodename}.new")
    with home.switch_to_user():
        if os.path.lexists(home.path):
            return
        with suppress(PermissionError, FileNotFoundError):
            filesystem.remove_tree(temporary_path)
            temporary_path.mkdir(0o700)
            _copy_skeleton(temporary_path)
            _publish_home(temporary_path, home.path)
            return
    try:
        filesystem.remove_tree(temporary_path)
        temporary_path.mkdir(0o700, parents=True)
        os.chown(temporary_path, home.uid, home.gid, follow_symlinks=False)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise RecoverableError(home.describe_full_disk()) from error
        raise HomeDirectoryError(
            f"root may not write {home.path.parent} ({error.strerror}). "
            f"Create {home.path} on the file server, for uid {home.uid}."
        ) from error
    with home.switch_to_user():
        _copy_skeleton(temporary_path)
    _publish_home(temporary_path, home.path)


def _copy_skeleton(directory: Path) -> None:
    """Copy /etc/skel into `directory`. `shutil.copytree` would reduce errors to strings without an errno."""
    for source in sorted(_SKELETON_DIRECTORY.rglob("*")):
        target = directory / source.relative_to(_SKELETON_DIRECTORY)
        if source.is_dir() and not source.is_symlink():
            target.mkdir(stat.S_IMODE(source.stat().st_mode))
        else:
            shutil.copy(source, target, follow_symlinks=False)


def _publish_home(temporary_path: Path, path: Path) -> None:
    """Rename `temporary_path` to `path`, or discard it if another host created `path` first."""
    try:
        temporary_path.rename(path)
    except OSError:
        if not path.is_dir():
            raise
        filesystem.remove_tree(temporary_path)
