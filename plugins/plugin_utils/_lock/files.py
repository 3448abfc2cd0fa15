"""Reads and writes the files of a lock directory."""

import fcntl
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from ...module_utils._utils import filesystem
from .records import LOCK_FORMAT_VERSION, LockError, LockRecord

_README = (
    "# gpufleet's locks. Commit them. Keep this file: Ansible reads it as an empty inventory, and so stays quiet.\n"
)


def read_lock_file[File: LockRecord](path: Path, file_type: type[File]) -> File:
    """Parse `path` as `file_type`, accepting only the stored keys. A missing file is an empty lock."""
    try:
        contents = json.loads(path.read_bytes()) if path.exists() else {"format": LOCK_FORMAT_VERSION}
        if contents["format"] > LOCK_FORMAT_VERSION:
            raise LockError(f"{path} was written by a newer gpufleet.", "Upgrade gpufleet.")
        return file_type.model_validate(contents, by_name=False)
    except (ValueError, KeyError, TypeError) as error:
        fix = "Restore it from version control, or remove it to solve again."
        raise LockError(f"{path} is not a valid lock file. It may contain merge conflict markers.", fix) from error


def write_lock_files(directory: Path, list_pending_files: Callable[[], Mapping[Path, LockRecord]]) -> None:
    """Write the result of `list_pending_files` while holding an exclusive file lock on `directory`."""
    if not list_pending_files():
        return
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / "README").open("a", encoding="utf-8") as readme:
            fcntl.flock(readme, fcntl.LOCK_EX)
            if not readme.seek(0, os.SEEK_END):
                readme.write(_README)
                readme.flush()
            for path, contents in list_pending_files().items():
                filesystem.write_file(path, contents.model_dump_json(indent=2, exclude_defaults=True) + "\n")
    except OSError as error:
        raise LockError(f"{directory} cannot be written: {error.strerror}.", "Set gpufleet_lock_dir.") from error
