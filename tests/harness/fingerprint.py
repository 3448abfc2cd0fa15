"""This module detects changes to a host's files by reading its overlay from outside the host."""

import os
import re
from pathlib import Path

# SSH logins and Ansible modules write these paths. Python writes bytecode when it imports the standard library.
_IGNORED_PATH_PATTERN = re.compile(
    r"/(tmp|var/tmp|var/log|var/lib/(wtmpdb|lastlog|sudo|systemd/timers)|(root|home/[^/]+)/\.ansible)(/|$)"
    r"|/home/[^/]+/\.sudo_as_admin_successful$"
    r"|/usr/lib/python3[^/]*/(.*/)?__pycache__"
)


def compute_file_fingerprints(host_directory: Path) -> dict[str, str]:
    """Return a fingerprint of each path written or deleted in the overlay in `host_directory`, keyed by host path."""
    fingerprints = {}
    for subdirectory, mount_point in {"upper": "", "home": "/home", "docker": "/var/lib/docker"}.items():
        top_directory = str(host_directory / subdirectory)
        for directory, directory_names, file_names in os.walk(top_directory):
            for name in (*directory_names, *file_names):
                path = os.path.join(directory, name)
                host_path = mount_point + path.removeprefix(top_directory)
                if not _IGNORED_PATH_PATTERN.match(host_path) and not _contains_only_ignored_paths(path, host_path):
                    stat_result = os.lstat(path)
                    content_fingerprint = (
                        "" if name in directory_names else f" {stat_result.st_size} {stat_result.st_ctime_ns}"
                    )
                    fingerprints[host_path] = (
                        f"{stat_result.st_mode:o} {stat_result.st_uid}:{stat_result.st_gid}{content_fingerprint}"
                    )
    return fingerprints


def _contains_only_ignored_paths(path: str, host_path: str) -> bool:
    """Return whether `path` is a non-empty directory whose entries are all ignored.

    overlayfs copies a directory up when any file below it is written.
    """
    if os.path.islink(path) or not os.path.isdir(path):
        return False
    children = os.listdir(path)
    return bool(children) and all(
        _IGNORED_PATH_PATTERN.match(f"{host_path}/{name}")
        or _contains_only_ignored_paths(f"{path}/{name}", f"{host_path}/{name}")
        for name in children
    )
