"""Atomic file writes, and the versioned JSON records that gpufleet stores on a host."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from .errors import HostError

RECORD_FORMAT_VERSION = 1


def write_file(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Atomically replace `path` with a regular file that has `content` and `mode`, creating its parent directories."""
    if path.is_char_device() and not path.is_symlink():  # such as /dev/null, behind a symlink that was resolved
        raise HostError(f"Cannot write {path}: it is a device, not a regular file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            os.fchmod(descriptor, mode)
        os.replace(temporary_path, path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def write_symlink(path: Path, target: str | Path) -> None:
    """Atomically replace `path` with a symlink to `target`, creating its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.new")
    temporary_path.unlink(missing_ok=True)
    temporary_path.symlink_to(target)
    temporary_path.replace(path)


def remove_tree(path: Path) -> None:
    """Remove the directory `path` recursively, if it exists."""
    if path.exists():
        shutil.rmtree(path)


def read_regular_file(path: Path) -> str:
    """Return the text of `path`, or "" if it is not a regular file. Reading a FIFO would block the run."""
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def read_record(path: Path) -> dict[str, Any]:
    """Return the fields of the record at `path` without its format version, or {} if the file does not exist."""
    try:
        record: dict[str, Any] = json.loads(read_regular_file(path) or "{}")
    except ValueError as error:
        raise HostError(f"{path} is damaged: invalid JSON ({error}). Restore it, or remove it.") from error
    if (format_version := record.pop("format", RECORD_FORMAT_VERSION)) > RECORD_FORMAT_VERSION:
        raise HostError(
            f"{path} was written by a newer gpufleet: expected format {RECORD_FORMAT_VERSION}, got {format_version}. "
            "Upgrade gpufleet on the controller."
        )
    return record


def write_record(path: Path, mode: int = 0o644, **record: Any) -> None:
    """Atomically write the fields `record` and the format version to `path`, with permissions `mode`."""
    write_file(path, json.dumps({"format": RECORD_FORMAT_VERSION, **record}), mode)


def get_file_signature(path: str | Path) -> list[int] | None:
    """Return the size and mtime of `path`, or None if it is missing. They reveal changes without reading the file."""
    try:
        file_status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [file_status.st_size, int(file_status.st_mtime)]


def get_directory_size(directory: Path) -> int:
    """Return the total size in bytes of the files below `directory`, without following symlinks."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return sum(signature[0] for signature in map(get_file_signature, paths) if signature)
