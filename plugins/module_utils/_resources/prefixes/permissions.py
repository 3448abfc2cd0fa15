"""Enforces the file modes in a prefix: only its owner can write, and all users can read what gpufleet installed.

micromamba and uv ignore the umask: they copy modes from package archives and create world-writable lock files.
"""

from __future__ import annotations

import os
import re
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils.process import SYSTEM_PATH
from ..._utils.serialization import store_as
from ..files.resource import list_managed_paths
from ..generations import records
from . import contents
from .micromamba import CONDA_SUBDIRS

# The prefix may be a directory with other content. Only these top-level entries are gpufleet's.
_PUBLIC_ENTRIES = (*CONDA_SUBDIRS, "modules", "jobs", "init.sh", "batch.sh", "accents")
_PRIVATE_ENTRIES = ("cache", "state")
_TEMPORARY_DIRECTORIES = ("gpufleet-work-*", "gpufleet-build-*")
# Managed paths that neither the file state nor a manifest lists, relative to the prefix.
_UNLISTED_PATH_PATTERN = re.compile(r"[^/]+/(images|generations/(builds|cuda))(/|$)|.*/(__pycache__|\.gpufleet)(/|$)")
_EXECUTABLE_HEADERS = (b"#!", b"\x7fELF")
_GROUP_OTHER_WRITE_BITS = stat.S_IWGRP | stat.S_IWOTH
_DIFF_LINE_COUNT = 20


@dataclass(frozen=True)
class PermissionsSpec:
    """The options for repairing the permissions of a prefix."""

    system_scope: bool = False
    """Also open a prefix directory with mode 0700 to all users."""
    excluded_paths: tuple[str, ...] = field(default=(), metadata=store_as("excluded"))
    """The files whose mode M(gpufleet.stack.files) sets."""


@dataclass(frozen=True)
class _ModeChange:
    path: str
    current_mode: int
    desired_mode: int
    has_foreign_owner: bool = False


@dataclass
class _ManagedPaths:
    """The paths that gpufleet installed. A private file that someone added must not become readable."""

    host: HostContext

    def contains_path(self, path: str) -> bool:
        """Return whether gpufleet installed `path`."""
        return (
            bool(_UNLISTED_PATH_PATTERN.match(os.path.relpath(path, self.host.settings.prefix)))
            or path in self._listed_paths
        )

    @cached_property
    def _listed_paths(self) -> set[str]:
        """The files in the file state and in the manifests, with their parent directories."""
        paths = set(list_managed_paths(self.host))
        for generation in records.iter_generations(Path(self.host.settings.prefix)):
            packages = contents.read_manifest(generation).values()
            names = (*contents.get_support_files(generation), *(name for files in packages for name in files))
            paths |= {str(records.get_generation_record_path(generation)), *(f"{generation}/{name}" for name in names)}
        directories = paths
        while directories := set(map(os.path.dirname, directories)) - paths:
            paths |= directories
        return paths


def plan_permission_changes(host: HostContext, spec: PermissionsSpec) -> Iterator[Change]:
    """Yield one change if a mode or owner in the prefix of `host` violates `spec`."""
    if not os.path.isdir(host.settings.prefix):
        return
    if changes := list(_plan_prefix_changes(host, spec)):
        diff_entries = changes[:_DIFF_LINE_COUNT]
        yield Change(
            f"repair the permissions in {host.settings.prefix}",
            partial(_repair_prefix, host, spec),
            "".join(
                f"{change.current_mode:04o} {change.path!r}{' (owner)' * change.has_foreign_owner}\n"
                for change in diff_entries
            ),
            "".join(f"{change.desired_mode:04o} {change.path!r}\n" for change in diff_entries),
        )


def normalize_generation_modes(host: HostContext, generation: Path, *, is_new: bool) -> None:
    """Set the modes of `generation` after an installer ran. Unless `is_new`, it may contain someone's private files."""
    _apply_changes(
        _plan_tree_changes(host, generation, (lambda _: True) if is_new else _ManagedPaths(host).contains_path)
    )


def normalize_cache_modes(host: HostContext) -> None:
    """Remove group and world write access from the installers' caches on `host`."""
    _apply_changes(_plan_tree_changes(host, host.cache_directory, None))


def _repair_prefix(host: HostContext, spec: PermissionsSpec) -> None:
    _apply_changes(_plan_prefix_changes(host, spec))


def _plan_prefix_changes(host: HostContext, spec: PermissionsSpec) -> Iterator[_ModeChange]:
    prefix = Path(host.settings.prefix)
    status = prefix.stat()
    mode = stat.S_IMODE(status.st_mode)
    # A mode such as 0750 restricts the prefix to a group on purpose. A sticky directory such as /tmp is the system's.
    desired_mode = 0o755 if spec.system_scope and mode == 0o700 else mode & ~_GROUP_OTHER_WRITE_BITS
    if desired_mode != mode and not mode & stat.S_ISVTX and _is_modifiable(host, str(prefix), status):
        yield _ModeChange(os.path.realpath(prefix), mode, desired_mode)
    managed_paths = _ManagedPaths(host)
    changes = [
        change
        for name in _PUBLIC_ENTRIES
        for change in _plan_tree_changes(host, prefix / name, managed_paths.contains_path)
    ]
    excluded = set(map(os.path.realpath, spec.excluded_paths)) if changes else set()
    yield from (change for change in changes if change.has_foreign_owner or change.path not in excluded)
    for name in _PRIVATE_ENTRIES:
        yield from _plan_tree_changes(host, prefix / name, None)


def _plan_tree_changes(host: HostContext, root: Path, is_public: Callable[[str], bool] | None) -> Iterator[_ModeChange]:
    """Yield the changes below `root`, parents first. `is_public` selects the paths that all users must read."""
    if not (root.is_dir() or root.is_file()):  # a symlink to /dev/null must not change that device's mode
        return
    owner_uids = sorted({0, os.geteuid(), os.stat(host.settings.prefix).st_uid})
    real_root = os.path.realpath(root)
    if root.is_symlink() and (root.lstat().st_uid not in owner_uids or root.stat().st_mode & stat.S_ISVTX):
        return  # another account's symlink, or one to a directory such as /tmp, leads to files that are not gpufleet's
    for real_path in _find_candidates(host, real_root, owner_uids, include_unreadable=is_public is not None):
        with suppress(FileNotFoundError):  # a concurrent run removed it
            status = os.lstat(real_path)
            mode = stat.S_IMODE(status.st_mode)
            desired_mode = mode & ~_GROUP_OTHER_WRITE_BITS
            public_mode = _get_public_mode(real_path, status)
            if public_mode != desired_mode and is_public and is_public(f"{root}{real_path[len(real_root) :]}"):
                desired_mode = public_mode
            has_foreign_owner = status.st_uid not in owner_uids
            if (desired_mode != mode or has_foreign_owner) and _is_modifiable(host, real_path, status):
                yield _ModeChange(real_path, mode, desired_mode, has_foreign_owner)


def _find_candidates(host: HostContext, root: str, owner_uids: Sequence[int], *, include_unreadable: bool) -> list[str]:
    """List suspect paths below `root`. `find` is several times faster than `os.walk` with `lstat`."""
    conditions = ["-perm", "/022", "-o", *(argument for uid in owner_uids for argument in ("!", "-uid", str(uid)))]
    if include_unreadable:
        conditions += ["-o", "!", "-perm", "-444", "-o", "!", "-perm", "-111"]
        conditions += ["(", "-type", "d", "-o", "-perm", "/111", "-o", "-path", "*/bin/*", ")"]
    prune_conditions = [argument for name in _TEMPORARY_DIRECTORIES for argument in ("-name", name, "-o")]
    prune_conditions += [
        "-path",
        os.path.realpath(host.settings.scratch_directory) if host.settings.scratch_directory else "/",
    ]
    argv = [
        "find",
        root,
        "(",
        *prune_conditions,
        ")",
        "-prune",
        "-o",
        "!",
        "-type",
        "l",
        "(",
        *conditions,
        ")",
        "-print0",
    ]
    # Exit status 1 only means that an entry vanished or is private.
    output = subprocess.run(argv, env={"PATH": SYSTEM_PATH}, cwd="/", capture_output=True, check=False).stdout
    return os.fsdecode(output).split("\0")[:-1]


def _get_public_mode(path: str, status: os.stat_result) -> int:
    mode = stat.S_IMODE(status.st_mode) & ~_GROUP_OTHER_WRITE_BITS | 0o444
    return mode | 0o111 if stat.S_ISDIR(status.st_mode) or mode & 0o111 or _is_executable(path, status) else mode


def _is_executable(path: str, status: os.stat_result) -> bool:
    """Return whether `path` is a script or binary in the `bin` directory of a generation, regardless of its mode."""
    if not (stat.S_ISREG(status.st_mode) and re.search(r"-[0-9a-f]{12}(/base)?/bin/[^/]+$", path)):
        return False
    with suppress(PermissionError), open(path, "rb") as file:
        return file.read(4).startswith(_EXECUTABLE_HEADERS)
    return False


def _is_modifiable(host: HostContext, path: str, status: os.stat_result) -> bool:
    """Return whether this account can change the mode of `path`. If not, add one notice per prefix to `host`."""
    if os.geteuid() in (0, status.st_uid):
        return True
    notice_prefix = f"Cannot repair the permissions in {host.settings.prefix}"
    if not any(notice.startswith(notice_prefix) for notice in host.notices):
        host.notices.append(
            f"{notice_prefix}: {path!r} belongs to uid {status.st_uid}, not to uid {os.geteuid()}. "
            "Have root change its owner with chown, and run again."
        )
    return False


def _apply_changes(changes: Iterator[_ModeChange]) -> None:
    for change in changes:
        # Its parent directories are write-protected by now. Before that, a user could have swapped in a symlink.
        if os.path.realpath(change.path) == change.path:
            if change.has_foreign_owner:
                os.chown(change.path, os.geteuid(), os.getegid())
            privilege_bits = stat.S_ISUID | stat.S_ISGID if change.has_foreign_owner else 0
            os.chmod(change.path, change.desired_mode & ~privilege_bits)


PERMISSIONS = ResourceType("permissions", PermissionsSpec, plan_permission_changes)
"""Make a prefix writable by its owner only.

Removes group and world write access from gpufleet's directories in the prefix, including the caches.

Makes the files that gpufleet installed readable by all users. A private file that someone added stays private.

Examples:
    - name: Repair the permissions in the default prefix
      gpufleet.stack.permissions:
        site: {prefix: /opt/gpufleet}
        permissions: {system_scope: true}
"""
