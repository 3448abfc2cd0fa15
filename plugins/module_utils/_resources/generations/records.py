"""Reads and writes the record that gpufleet stores beside each generation and image in a prefix.

A record is written before its generation, so a directory without a record is unmanaged.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.host_context import HostContext
from ..._utils import filesystem
from ..._utils.errors import HostError

MANIFEST_PATH = ".gpufleet/manifest.json"  # relative to a generation


def get_generation_record_path(generation: Path) -> Path:
    """Return the path of the record of `generation`, which is a directory or a SIF file.

    The record is a sibling of the directory, because micromamba must create the directory itself.
    """
    is_image = generation.suffix == ".sif"
    return generation.with_suffix(".json") if is_image else generation.with_name(f".{generation.name}.json")


def update_generation_record(generation: Path, **fields: Any) -> None:
    """Merge `fields` into the record of `generation`."""
    path = get_generation_record_path(generation)
    filesystem.write_record(path, **{**filesystem.read_record(path), **fields})


def reject_unmanaged_generation(generation: Path) -> None:
    """Raise `HostError` if `generation` exists and has no record."""
    if os.path.lexists(generation) and not get_generation_record_path(generation).exists():
        raise HostError(f"{generation} exists, and gpufleet did not make it. Move it away, and run again.")


def iter_generations(prefix: Path) -> Iterator[Path]:
    """Yield the generation directories and SIF files in `prefix` that have a record."""
    for kind_directory in sorted(prefix.glob("*/generations/*")):
        yield from _iter_generations_in_directory(kind_directory)
    yield from (record.with_suffix(".sif") for record in sorted(prefix.glob("*/images/sha256-*.json")))


def mark_generations_released(host: HostContext, text: str) -> None:
    """Record the current time as the release time of each generation whose path occurs in `text`.

    `text` is the content or target of a file or symlink that is about to change. The retention period starts now.
    """
    if "/generations/" in text or "/images/" in text:
        for generation in iter_generations(Path(host.settings.prefix)):
            if str(generation) in text:
                update_generation_record(generation, released=time.time())


def find_complete_generations(host: HostContext, planned_paths: tuple[str, ...]) -> dict[str, Any]:
    """Map each of `planned_paths` to the generations in its parent directory that were built and passed their test."""
    generations = {
        path: [str(manifest.parents[1]) for manifest in sorted(Path(path).parent.glob(f"*/{MANIFEST_PATH}"))]
        for path in planned_paths
    }
    return {"whole": generations}


def _iter_generations_in_directory(directory: Path) -> Iterator[Path]:
    """Yield the generations below `directory`. A versioned name such as torch/2.8 creates a subdirectory."""
    names = os.listdir(directory) if directory.is_dir() and os.access(directory, os.R_OK) else []
    recorded = {name[1:].removesuffix(".json") for name in names if name.startswith(".") and name.endswith(".json")}
    yield from (directory / name for name in sorted(recorded) if name[-12:].isalnum() and name[-13:-12] == "-")
    for name in sorted(set(names) - recorded):
        if not (directory / name).is_symlink() and not (directory / name / "conda-meta").exists():
            yield from _iter_generations_in_directory(directory / name)
