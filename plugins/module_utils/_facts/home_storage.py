"""Classifies the storage of home directories from the mount table, without I/O on a network file system."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .._utils import filesystem

DEFAULT_HOME = ""  # in place of an account name: the directory in which useradd creates homes
LOCAL, NETWORK, EXPORTED = "local", "network", "exported"

_BIND_PREFIX = "bind:"
_FIRST_USER_UID = 1000
_MAX_SYMLINK_DEPTH = 8
_NETWORK_TYPES = re.compile(
    r"nfs4?|autofs|cifs|smb3|ceph|lustre|gpfs|beegfs|wekafs|panfs|pvfs2|afs|gfs2|ocfs2|virtiofs|9p|fuse(\..*)?"
)


@dataclass(frozen=True)
class MountEntry:
    """One line of /proc/self/mountinfo."""

    device: str
    root: str  # the directory of the file system that is mounted
    mount_point: PurePosixPath
    file_system_type: str

    @property
    def is_network(self) -> bool:
        """Return whether the file system is remote or FUSE, so that I/O on it can block indefinitely."""
        return bool(_NETWORK_TYPES.fullmatch(self.file_system_type))


def classify_homes() -> dict[str, str]:
    """Return the storage class of DEFAULT_HOME and of each local user's home, by account name."""
    mounts = parse_mounts(Path("/proc/self/mountinfo").read_text(encoding="utf-8", errors="replace"))
    exports = re.findall(r"(?m)^/\S*", filesystem.read_regular_file(Path("/var/lib/nfs/etab")))
    passwd = Path("/etc/passwd").read_text(encoding="utf-8", errors="replace")
    accounts = re.findall(r"(?m)^([^:\n]+):[^:\n]*:(\d+):[^:\n]*:[^:\n]*:(/[^:\n]*):", passwd)
    homes = {name: home for name, uid, home in accounts if int(uid) >= _FIRST_USER_UID and home != "/nonexistent"}
    homes[DEFAULT_HOME] = "/home"
    return {name: classify_storage(home, mounts, exports) for name, home in homes.items()}


def parse_mounts(mountinfo: str) -> list[MountEntry]:
    """Return the entries of `mountinfo`, which is the text of /proc/self/mountinfo."""
    rows = re.findall(r"(?m)^\d+ \d+ (\S+) (\S+) (\S+) .*? - (\S+)", mountinfo)
    return [MountEntry(device, root, PurePosixPath(mount_point), kind) for device, root, mount_point, kind in rows]


def classify_storage(directory: str, mounts: Sequence[MountEntry], exports: Sequence[str]) -> str:
    """Return the storage class of `directory`, given the host's `mounts` and NFS `exports`.

    It is NETWORK, EXPORTED (over NFS), LOCAL, or `bind:SOURCE` for a container's bind mount from its host.
    """
    path = _resolve_symlinks(PurePosixPath(directory), mounts)
    mount = _find_mount(path, mounts)
    if mount.is_network:
        return NETWORK
    aliases = [alias for alias in mounts if alias.device == mount.device]
    source = PurePosixPath(mount.root, path.relative_to(mount.mount_point))
    # NFSv4 servers often export a bind mount.
    paths = [
        alias.mount_point / source.relative_to(alias.root) for alias in aliases if source.is_relative_to(alias.root)
    ]
    if any(alias_path.is_relative_to(export) for alias_path in paths for export in exports):
        return EXPORTED
    is_own_disk = mount.file_system_type in ("btrfs", "zfs") or any(alias.root == "/" for alias in aliases)
    return LOCAL if is_own_disk or mount.mount_point == PurePosixPath("/") else _BIND_PREFIX + mount.root


def find_unshared_hosts(storage: Mapping[str, str]) -> list[str]:
    """Return the hosts whose homes the others cannot see. `storage` has each host's class, or "" where unknown."""
    sources = [kind for kind in storage.values() if kind.startswith(_BIND_PREFIX)]
    has_several_servers = list(storage.values()).count(EXPORTED) > 1
    return [
        name
        for name, kind in storage.items()
        if kind == LOCAL or (kind == EXPORTED and has_several_servers) or (kind in sources and len(set(sources)) > 1)
    ]


def _find_mount(path: PurePosixPath, mounts: Sequence[MountEntry]) -> MountEntry:
    """Return the innermost mount that contains `path`; of several on one mount point, the last."""
    candidates = [mount for mount in reversed(mounts) if path.is_relative_to(mount.mount_point)]
    root_mount = MountEntry("", "/", PurePosixPath("/"), "")  # a chroot's table has no entry for /
    return max(candidates, key=lambda mount: len(mount.mount_point.parts), default=root_mount)


def _resolve_symlinks(path: PurePosixPath, mounts: Sequence[MountEntry], depth: int = 0) -> PurePosixPath:
    """Resolve `path` up to the first network mount, where lstat would hang if the server is down."""
    for prefix in (*reversed(path.parents), path):
        if _find_mount(prefix, mounts).is_network or depth == _MAX_SYMLINK_DEPTH:
            break
        if os.path.islink(prefix):
            target = os.path.normpath(prefix.parent / os.readlink(prefix) / path.relative_to(prefix))
            return _resolve_symlinks(PurePosixPath(target), mounts, depth + 1)
    return path
