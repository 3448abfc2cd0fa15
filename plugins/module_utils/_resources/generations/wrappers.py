"""Locates the wrapper scripts that modules put on PATH. Each directory of wrappers runs one SIF or generation."""

from __future__ import annotations

from pathlib import Path, PurePath
from typing import TypeVar

from ..._utils import filesystem

IMAGE_DIRECTORY = "images/wrappers"
TOOL_DIRECTORY = "programs"

_Path = TypeVar("_Path", bound=PurePath)


def get_image_wrapper_root(root: _Path, image_name: str) -> _Path:
    """Return the directory with all wrapper sets of `image_name`. `root` is `<prefix>/<arch>`."""
    return root / IMAGE_DIRECTORY / image_name.replace("/", "@")


def find_wrapper_directories(root: Path, target: Path) -> list[Path]:
    """Return the wrapper directories below `root` that run `target`, which is a SIF file or a generation."""
    if target.suffix == ".sif":
        scripts, reference = root.glob(f"{IMAGE_DIRECTORY}/*/*/*-exec"), target.name
    else:
        scripts, reference = root.glob(f"{TOOL_DIRECTORY}/**/*"), f"{target}/bin"
    scripts_in_real_directories = (script for script in scripts if not script.parent.is_symlink())
    return sorted(
        {script.parent for script in scripts_in_real_directories if reference in filesystem.read_regular_file(script)}
    )
