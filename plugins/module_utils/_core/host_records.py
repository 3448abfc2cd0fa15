"""Records about the host itself. They are in RECORDS_DIRECTORY, so that they do not depend on the prefix.

gpufleet 0.2 kept them in the prefix's `state` directory. They are read there until a run has moved them.
"""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._facts.host_facts import RECORDS_DIRECTORY as RECORDS_DIRECTORY
from .._utils import filesystem
from .change import Change

LOCAL_PREFIX = RECORDS_DIRECTORY / "local"  # for modules that must not depend on the declared prefix
MANAGED_FILES_RECORD = "files.json"

_MOVED_RECORDS = ("accounts.json", "docker-restart.json", "sshd-reload.json", "upgrade.json")
_CREATION_RECORD = "created.json"  # absent from a state directory that gpufleet 0.2 created
DEFAULT_PREFIX = "/opt/gpufleet"
_PROFILE_SCRIPT = Path("/etc/profile.d/zz-gpufleet.sh")


def create_state_directory(directory: Path) -> None:
    """Create the state `directory` if it is missing, with a record that tells it from one of gpufleet 0.2."""
    if not directory.exists():
        filesystem.write_record(directory / _CREATION_RECORD)


def list_legacy_directories(prefix: str) -> list[Path]:
    """Return the state directories that gpufleet 0.2 created here, with that of `prefix` first.

    Only those of root count, since the records decide what root may replace and unlock.
    """
    previous_prefixes = re.findall(r"\[ -r '?(/.+?)'?/init\.sh \]", filesystem.read_regular_file(_PROFILE_SCRIPT))
    directories = []
    for candidate in dict.fromkeys(map(Path, (prefix, str(LOCAL_PREFIX), *previous_prefixes, DEFAULT_PREFIX))):
        with suppress(OSError):
            if (candidate / "state").stat().st_uid == 0 and not (candidate / "state" / _CREATION_RECORD).exists():
                directories.append(candidate / "state")
    return directories


def list_record_paths(prefix: str, name: str) -> list[Path]:
    """Return the existing copies of the record `name`, in order of precedence."""
    paths = (directory / name for directory in (RECORDS_DIRECTORY, *list_legacy_directories(prefix)))
    return [path for path in paths if path.exists()]


def read_host_record(prefix: str, name: str) -> dict[str, Any]:
    """Return the union of all copies of the record `name`. A host has several if its prefix changed under 0.2."""
    merged: dict[str, Any] = {}
    for path in list_record_paths(prefix, name):
        for field_name, value in filesystem.read_record(path).items():
            current = merged.setdefault(field_name, value)
            if isinstance(value, dict):
                merged[field_name] = value | current
            elif isinstance(value, list) and value is not current:
                merged[field_name] = [*current, *(item for item in value if item not in current)]
    return merged


def write_host_record(prefix: str, name: str, /, **record: Any) -> None:
    """Write `record` as the record `name`, readable only by root, and remove its legacy copies for `prefix`."""
    filesystem.write_record(RECORDS_DIRECTORY / name, 0o600, **record)
    for path in list_record_paths(prefix, name)[1:]:
        path.unlink()


def remove_host_record(prefix: str, name: str) -> None:
    """Remove the record `name` and its legacy copies for `prefix`."""
    for path in list_record_paths(prefix, name):
        path.unlink()


@contextmanager
def lock_host_records() -> Iterator[None]:
    """Exclude runs with another prefix, which hold another prefix lock."""
    RECORDS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open(os.open(RECORDS_DIRECTORY / "lock", os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def read_managed_paths(directory: Path) -> set[str]:
    """Return the paths that the managed-file record in `directory` lists as created by gpufleet."""
    return set(filesystem.read_record(directory / MANAGED_FILES_RECORD).get("paths", ()))


def write_managed_paths(directory: Path, paths: set[str]) -> None:
    """Write `paths` to the managed-file record in `directory`."""
    filesystem.write_record(directory / MANAGED_FILES_RECORD, paths=sorted(paths))


def list_external_paths(state_directory: Path) -> set[str]:
    """Return the paths in the managed-file record of `state_directory` that are outside its prefix."""
    return {path for path in read_managed_paths(state_directory) if not path.startswith(f"{state_directory.parent}/")}


def plan_migration(prefix: str) -> Iterator[Change]:
    """Yield a change for each legacy state directory of `prefix` whose records belong in RECORDS_DIRECTORY."""
    for directory in list_legacy_directories(prefix):
        if list_external_paths(directory) or any((directory / name).exists() for name in _MOVED_RECORDS):
            summary = f"move this host's records from {directory} to {RECORDS_DIRECTORY}"
            yield Change(summary, partial(_migrate_records, prefix, directory))


def _migrate_records(prefix: str, directory: Path) -> None:
    for name in _MOVED_RECORDS:
        if (directory / name).exists():
            write_host_record(prefix, name, **read_host_record(prefix, name))
    if external_paths := list_external_paths(directory):
        write_managed_paths(RECORDS_DIRECTORY, read_managed_paths(RECORDS_DIRECTORY) | external_paths)
        write_managed_paths(directory, read_managed_paths(directory) - external_paths)
