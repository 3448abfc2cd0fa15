"""Removes generations and images that have been unreferenced for longer than the retention period.

A generation is referenced if the plan, a symlink or a file outside the generations contains its path, or if a retained
generation depends on it. A retired generation is kept while any host of the prefix uses it.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils import filesystem
from ..._utils.serialization import store_as
from ..files.resource import list_managed_paths
from ..generations import records, wrappers
from ..generations.records import MANIFEST_PATH
from ..prefixes import contents
from ..toolkits.resource import find_added_files
from .usage import PrefixUsage

_SECONDS_PER_DAY = 24 * 60 * 60
_MAX_TEXT_FILE_BYTES = 2**20
# Wrappers belong to the generation that they run, and are removed with it.
_GENERATION_FILE_PATTERN = re.compile(f"/[^/]+/(generations|{wrappers.IMAGE_DIRECTORY}|{wrappers.TOOL_DIRECTORY})/")
_CACHE_DIRECTORIES = ("conda/pkgs", "uv", "bytecode")
_USER_MODIFIABLE_KINDS = ("envs", "tools")  # the kinds that users install packages into


@dataclass(frozen=True)
class PruneSpec:
    """The criteria for keeping generations and images."""

    planned_paths: tuple[str, ...] = field(metadata=store_as("planned"))
    """The paths that the plan refers to."""
    retention_days: int = field(default=30, metadata=store_as("days"))
    """Keep what was retired within this many days."""
    usage: PrefixUsage = field(default_factory=PrefixUsage)
    """The usage reports of the prefix's hosts, from M(gpufleet.stack.usage). This host's processes are added."""


def plan_prune_changes(host: HostContext, spec: PruneSpec) -> Iterator[Change]:
    """Yield a removal for each generation and image in the prefix of `host` that `spec` does not retain."""
    referrers = list(_iter_referrer_paths(host))
    references = "\n".join([*spec.planned_paths, *map(_read_referrer_text, referrers)])
    last_change_time = max((path.lstat().st_mtime for path in referrers), default=0.0)
    generation_records = {
        generation: filesystem.read_record(records.get_generation_record_path(generation))
        for generation in records.iter_generations(Path(host.settings.prefix))
    }
    usage = spec.usage.add_local_processes(host.settings.prefix)
    expired = []
    for generation, record in generation_records.items():
        # Without a recorded release time, the last change to any referrer is an upper bound.
        retired_time = record.get("released") or max(
            last_change_time, records.get_generation_record_path(generation).stat().st_mtime
        )
        if str(generation) in references or time.time() - retired_time < spec.retention_days * _SECONDS_PER_DAY:
            continue
        root = _get_arch_root(host, generation)
        paths = [generation, *wrappers.find_wrapper_directories(root, generation)]
        link = _get_live_link(root, record.get("name", ""))
        if reason := usage.get_keep_reason(paths, link=link, retired_time=retired_time):
            host.notices.append(f"{generation} is retired, and stays: {reason}.")
        elif not record.get("unfinished") and (
            unmanaged := next(_find_unmanaged_files(host, generation, record.get("built")), None)
        ):
            host.notices.append(f"{generation} is retired, and stays because someone added {unmanaged} to it.")
        else:
            expired.append(generation)
    retained_records = (record for generation, record in generation_records.items() if generation not in expired)
    dependencies = {f"{path}/" for record in retained_records for path in record.get("needs", ())}
    removable = [path for path in expired if not any(dependency.startswith(f"{path}/") for dependency in dependencies)]
    if any(generation.is_dir() for generation in removable):
        summary = "empty the package cache, which shares its files with the generations"
        yield Change(summary, partial(_clear_package_caches, host))
    for generation in removable:
        yield Change(f"remove {generation}", partial(_remove_retired_generation, host, generation))


def _get_arch_root(host: HostContext, generation: Path) -> Path:
    """Return the `<prefix>/<arch>` directory of `generation`."""
    return Path(host.settings.prefix, generation.relative_to(host.settings.prefix).parts[0])


def _get_live_link(root: Path, name: str) -> Path | None:
    """Return the link to the live generation of `name`, such as `env vision` or `cuda/12.4`."""
    if name.startswith("env "):
        return root / "envs" / name.removeprefix("env ")
    return root / name if name.startswith("cuda/") else None


def _iter_referrer_paths(host: HostContext) -> Iterator[Path]:
    """Yield every symlink and file on `host` that may refer to a generation, whether it is managed or not."""
    prefix = Path(host.settings.prefix)
    managed_referrers = (
        path for path in list_managed_paths(host) if not _GENERATION_FILE_PATTERN.match(path.removeprefix(str(prefix)))
    )
    yield from (Path(path) for path in managed_referrers if os.path.lexists(path))
    for root in {path.parent for kind in ("generations", "images") for path in prefix.glob(f"*/{kind}")}:
        for parent, directories, files in os.walk(root):
            if parent == str(root):
                directories[:] = set(directories) - {"generations", "images", wrappers.TOOL_DIRECTORY}
            yield from (Path(parent, name) for name in directories if os.path.islink(f"{parent}/{name}"))
            yield from (Path(parent, name) for name in files)


def _read_referrer_text(path: Path) -> str:
    if path.is_symlink():
        return os.path.normpath(path.parent / os.readlink(path))
    is_text = path.is_file() and path.stat().st_size < _MAX_TEXT_FILE_BYTES and os.access(path, os.R_OK)
    return path.read_text(encoding="utf-8", errors="replace") if is_text else ""


def _find_unmanaged_files(host: HostContext, generation: Path, build_time: float | None) -> Iterator[str]:
    """Yield the packages and files that were added to `generation` after `build_time`, except for bytecode."""
    kind = generation.relative_to(host.settings.prefix).parts[2]
    if kind == "cuda":
        yield from (str(path.relative_to(generation)) for path in find_added_files(generation))
    if kind not in _USER_MODIFIABLE_KINDS or not generation.is_dir():
        return
    manifest = contents.read_manifest(generation)
    yield from map(str, contents.find_unmanaged_packages(generation, manifest))
    if not manifest:
        return
    build_time = build_time or (generation / MANIFEST_PATH).stat().st_ctime
    installed_files = (
        *contents.get_support_files(generation),
        *(file for files in manifest.values() for file in files),
    )
    managed_paths = {*list_managed_paths(host), *(f"{generation}/{file}" for file in installed_files)}
    for parent, directories, files in os.walk(generation):
        directories[:] = set(directories) - {"__pycache__"}
        paths = (f"{parent}/{name}" for name in files)
        added_paths = (path for path in paths if path not in managed_paths and os.lstat(path).st_ctime > build_time)
        yield from (os.path.relpath(path, generation) for path in added_paths)


def _clear_package_caches(host: HostContext) -> None:
    """Remove the package caches of `host`. Each is renamed first, since an installer would trust a partial cache."""
    for name in _CACHE_DIRECTORIES:
        temporary_directory = host.cache_directory / "pruned"
        filesystem.remove_tree(temporary_directory)
        with suppress(FileNotFoundError):
            (host.cache_directory / name).rename(temporary_directory)
        filesystem.remove_tree(temporary_directory)


def _remove_retired_generation(host: HostContext, generation: Path) -> None:
    """Remove `generation` in an order that lets a later run finish an interrupted removal, or rebuild it."""
    for directory in wrappers.find_wrapper_directories(_get_arch_root(host, generation), generation):
        filesystem.remove_tree(directory)
    if generation.is_dir() and not generation.is_symlink():
        records.update_generation_record(generation, unfinished=True, built=None)
        (generation / MANIFEST_PATH).unlink(missing_ok=True)
        filesystem.remove_tree(generation)
    else:
        generation.unlink(missing_ok=True)
    records.get_generation_record_path(generation).unlink()


PRUNE = ResourceType("prune", PruneSpec, plan_prune_changes)
"""Remove generations and images that were retired long ago.

A generation or image is retired once no plan, symlink or modulefile refers to it.

Keeps those that are unmanaged, in use, or contain files or packages that a user added.

Examples:
    - name: Remove what has been retired for a week
      gpufleet.stack.prune:
        site: {prefix: /opt/gpufleet}
        prune: {planned: [], days: 7}
"""
