"""Deletes the files of toolkits and images that are declared absent, once no host of the prefix uses them.

The roles remove the modulefiles first, so no new job can start from these files.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils import filesystem
from ..._utils.serialization import store_as
from ..generations import records, wrappers
from ..toolkits.resource import remove_toolkit_generation
from .usage import PrefixUsage


@dataclass(frozen=True)
class AbsentItem:
    """A toolkit or image that is declared absent."""

    name: str
    """The name of its module."""
    arch: str
    """Its CPU architecture."""


@dataclass(frozen=True)
class RemovalsSpec:
    """The toolkits and images to delete from a prefix."""

    toolkits: tuple[AbsentItem, ...] = ()
    """The absent toolkits."""
    images: tuple[AbsentItem, ...] = ()
    """The absent images."""
    planned_paths: tuple[str, ...] = field(default=(), metadata=store_as("planned"))
    """The SIF files of the images that remain declared."""
    usage: PrefixUsage = field(default_factory=PrefixUsage)
    """The usage reports of the prefix's hosts, from M(gpufleet.stack.usage)."""


@dataclass(frozen=True)
class _RemovalCandidate:
    item: AbsentItem
    title: str
    paths: tuple[Path, ...]  # a reference to any of these prevents the removal
    change: Change


def plan_removal_changes(host: HostContext, spec: RemovalsSpec) -> Iterator[Change]:
    """Yield a removal for each item in `spec` that is unused, and add a notice to `host` for the others."""
    candidates = [*_find_toolkits(host, spec), *_find_images(host, spec)]
    usage = spec.usage.add_local_processes(host.settings.prefix) if candidates else spec.usage
    for candidate in candidates:
        root = Path(host.settings.prefix, candidate.item.arch)
        retired_time = _get_retired_time(root / "modules" / candidate.item.name)
        link = root / candidate.item.name if candidate.item in spec.toolkits else None
        if reason := usage.get_keep_reason(candidate.paths, link=link, retired_time=retired_time):
            host.notices.append(f"{candidate.title} stays until a later run: {reason}.")
        else:
            yield candidate.change


def _get_retired_time(modulefile: Path) -> float:
    """Return an upper bound for when `modulefile` was removed. It is infinite in check mode, where it still exists."""
    if modulefile.exists():
        return math.inf
    return next(directory for directory in modulefile.parents if directory.exists()).stat().st_mtime


def _find_toolkits(host: HostContext, spec: RemovalsSpec) -> Iterator[_RemovalCandidate]:
    for item in spec.toolkits:
        for record in sorted(Path(host.settings.prefix, item.arch, "generations/cuda").glob(".*.json")):
            if filesystem.read_record(record).get("name") == item.name:
                generation = record.with_name(record.stem[1:])
                change = Change(f"remove {generation}", partial(remove_toolkit_generation, host, generation))
                yield _RemovalCandidate(item, str(generation), (generation,), change)


def _find_images(host: HostContext, spec: RemovalsSpec) -> Iterator[_RemovalCandidate]:
    """Yield the absent images of `spec` that still have files.

    A SIF belongs to an image if its record or the image's wrappers name it. It is kept if another module refers to it.
    """
    for item in spec.images:
        root = Path(host.settings.prefix, item.arch)
        wrapper_root = wrappers.get_image_wrapper_root(root, item.name)
        absent_names = {image.name for image in spec.images if image.arch == item.arch}
        other_modules = "".join(text for name, text in _read_modulefiles(root).items() if name not in absent_names)
        sif_files = {
            sif: wrappers.find_wrapper_directories(root, sif)
            for sif in (record.with_suffix(".sif") for record in sorted(root.glob("images/*.json")))
            if sif.name not in other_modules and str(sif) not in spec.planned_paths
        }
        image_files = [
            sif
            for sif, directories in sif_files.items()
            if any(directory.parent == wrapper_root for directory in directories)
            or filesystem.read_record(records.get_generation_record_path(sif)).get("name") == item.name
        ]
        if image_files or wrapper_root.exists():
            title = f"image {item.name}" + (f" for {item.arch}" if item.arch != os.uname().machine else "")
            paths = (wrapper_root, *image_files, *(directory for sif in image_files for directory in sif_files[sif]))
            change = Change(f"remove {title}", partial(_remove_image, image_files, wrapper_root))
            yield _RemovalCandidate(item, f"The {title}", paths, change)


def _read_modulefiles(root: Path) -> dict[str, str]:
    directory = root / "modules"
    paths = (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(directory)): path.read_text(encoding="utf-8", errors="replace") for path in paths}


def _remove_image(sif_files: list[Path], wrapper_root: Path) -> None:
    """Remove `sif_files`, then `wrapper_root`: the wrappers identify the files if the removal is interrupted."""
    for sif in sif_files:
        sif.unlink(missing_ok=True)
        records.get_generation_record_path(sif).unlink(missing_ok=True)
    filesystem.remove_tree(wrapper_root)


REMOVALS = ResourceType("removals", RemovalsSpec, plan_removal_changes)
"""Delete the files of absent toolkits and images.

Keeps what a host of the prefix uses or may use, and reports the reason.

Keeps an adopted directory, files that someone copied into a toolkit, and a SIF that another module names.

Examples:
    - name: Delete a toolkit from a prefix that only this host uses
      gpufleet.stack.removals:
        site: {prefix: /opt/gpufleet}
        removals: {toolkits: [{name: cuda/12.2, arch: x86_64}]}
"""
