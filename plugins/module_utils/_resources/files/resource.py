"""Manages files and symlinks outside home directories.

A state file lists the paths that gpufleet created. No other path is replaced or removed.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..._core import host_records
from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import Mode, store_as
from ..generations import records

_MANAGED_HEADER_PATTERN = re.compile(r"(#!.*\n)?# Written by gpufleet\.")  # identifies a managed file without its state


@dataclass(frozen=True)
class FileSpec:
    """The desired state of one file or symlink."""

    path: str
    """The path of the file. Missing parent directories are created."""
    content: str = ""
    """The content of the file."""
    link_target: str = field(default="", metadata=store_as("link"))
    """Create a symlink to this path instead of a regular file."""
    mode: Mode = 0o644
    """The file mode, octal like V(0750) or symbolic like V(u+x)."""
    create_only: bool = field(default=False, metadata=store_as("keep"))
    """Create the file if it is missing, and never modify an existing one."""
    outdated_markers: tuple[str, ...] = field(default=(), metadata=store_as("outdated"))
    """Rewrite a kept file anyway if it contains one of these strings."""
    absent: bool = False
    """Remove the file if gpufleet created it."""
    append: bool = False
    """Append the content to an unmanaged file, if that file exists and does not contain it yet."""


def list_managed_paths(host: HostContext) -> set[str]:
    """Return the paths that gpufleet created in the prefix of `host` and, for root, outside any prefix."""
    paths = host_records.read_managed_paths(host.state_directory)
    if os.geteuid() == 0:
        legacy_directories = host_records.list_legacy_directories(host.settings.prefix)
        paths = paths.union(
            host_records.read_managed_paths(host_records.RECORDS_DIRECTORY),
            *map(host_records.list_external_paths, legacy_directories),
        )
    return paths


def _update_managed_file_state(host: HostContext, path: str, is_managed: bool) -> None:
    """Update `path` in the state file of the prefix, or in that of the host if root writes outside the prefix."""
    is_external = os.geteuid() == 0 and Path(host.settings.prefix) not in Path(path).parents
    directory = host_records.RECORDS_DIRECTORY if is_external else host.state_directory
    with host_records.lock_host_records() if is_external else nullcontext():
        paths = host_records.read_managed_paths(directory)
        if (path in paths) != is_managed:
            host_records.write_managed_paths(directory, paths ^ {path})


def plan_file_changes(host: HostContext, specs: tuple[FileSpec, ...]) -> Iterator[Change]:
    """Yield a change for each file in `specs` that differs from its state on `host`."""
    managed_paths = list_managed_paths(host)
    for spec in specs:
        path = Path(spec.path)
        exists = os.path.lexists(spec.path)
        if exists and spec.create_only and not _is_outdated(spec):
            continue
        if spec.append:
            if exists and spec.content.strip() not in path.read_text(encoding="utf-8", errors="replace"):
                yield Change(f"add a line to {spec.path}", partial(_append_content, spec), after=spec.content)
        elif spec.absent:
            if exists and spec.path in managed_paths and (path.is_symlink() or not path.is_dir()):
                before = _read_content_or_link_target(spec)
                yield Change(f"remove {spec.path}", partial(_remove_file, host, spec), before)
        elif not (exists and _matches_spec(spec)):
            _require_no_path_conflict(spec, managed_paths)
            yield Change(
                f"{'link' if spec.link_target else 'write'} {spec.path}",
                partial(_write_file_or_link, host, spec),
                before=_read_content_or_link_target(spec),
                after=spec.link_target or spec.content,
            )


def _is_outdated(spec: FileSpec) -> bool:
    return any(marker in _read_content_or_link_target(spec) for marker in spec.outdated_markers)


def _require_no_path_conflict(spec: FileSpec, managed_paths: set[str]) -> None:
    """Raise `HostError` if a directory or an unmanaged file occupies the path of `spec`, or a file one of its parents.

    The module `name` is a file and `name/version` needs a directory, so a renamed module can block its successor.
    """
    path = Path(spec.path)
    for parent in path.parents:
        if parent.is_file() or (str(parent) in managed_paths and parent.is_symlink()):
            raise HostError(
                f"Cannot create {path}: {parent} is a file or symlink, not a directory. Remove it once nobody uses it."
            )
    if path.is_dir() and not path.is_symlink():
        raise HostError(f"Cannot create the file {path}: it is a directory. Remove it once nobody uses it.")
    if (
        os.path.lexists(path)
        and spec.path not in managed_paths
        and not _MANAGED_HEADER_PATTERN.match(_read_content_or_link_target(spec))
    ):
        raise HostError(f"{path} exists, and gpufleet did not make it. Move it away, and run again.")


def _read_content_or_link_target(spec: FileSpec) -> str:
    path = Path(spec.path)
    if path.is_symlink():
        return os.readlink(path)
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _matches_spec(spec: FileSpec) -> bool:
    mode = os.lstat(spec.path).st_mode
    if spec.link_target:
        return stat.S_ISLNK(mode) and _read_content_or_link_target(spec) == spec.link_target
    return mode == stat.S_IFREG | spec.mode and _read_content_or_link_target(spec) == spec.content


def _append_content(spec: FileSpec) -> None:
    with open(spec.path, "a", encoding="utf-8") as file:
        file.write(f"\n{spec.content}")


def _remove_file(host: HostContext, spec: FileSpec) -> None:
    path = Path(spec.path)
    records.mark_generations_released(host, _read_content_or_link_target(spec))
    path.unlink()
    _update_managed_file_state(host, spec.path, is_managed=False)
    if Path(host.settings.prefix) in path.parents and not any(path.parent.iterdir()):
        path.parent.rmdir()


def _write_file_or_link(host: HostContext, spec: FileSpec) -> None:
    _update_managed_file_state(host, spec.path, is_managed=True)
    records.mark_generations_released(host, _read_content_or_link_target(spec))
    if spec.link_target:
        filesystem.write_symlink(Path(spec.path), spec.link_target)
    else:
        filesystem.write_file(Path(spec.path), spec.content, spec.mode)


FILES = ResourceType("files", tuple[FileSpec, ...], plan_file_changes)
r"""Write files and symlinks that gpufleet manages.

Writes many files in one call, each atomically.

A state file in the prefix lists the files that gpufleet created. The module fails rather than replace any other file.

Examples:
    - name: Publish a modulefile
      gpufleet.stack.files:
        site: {prefix: /opt/gpufleet}
        files:
          - path: /opt/gpufleet/x86_64/modules/hello
            content: "#%Module\nsetenv HELLO world\n"
"""
