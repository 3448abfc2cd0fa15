"""Detects a workspace dataset that a rootless container could not read, before runc creates the container.

runc drops the user's supplementary groups, and their gids are not mapped into the daemon's user namespace. Mapping
them through /etc/subgid would let the user keep a group after losing its membership.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

ACCESS_DENIED_STATUS = 77
_DATASET_MOUNT = "/home/devuser/repo/dataset"


def check_bundle(runc_arguments: Sequence[str]) -> None:
    """Exit with ACCESS_DENIED_STATUS if the dataset of the bundle in `runc_arguments` needs a supplementary group."""
    options = dict(zip(runc_arguments, runc_arguments[1:]))
    spec = json.loads(Path(options.get("--bundle", "."), "config.json").read_bytes())
    for mount in spec.get("mounts", ()):
        if mount["destination"] == _DATASET_MOUNT and not _is_readable_without_groups(mount["source"]):
            message = _describe_denial(mount["source"], os.environ["USER"])
            if log_path := options.get("--log"):  # containerd reports the last error in this file
                with open(log_path, "a", encoding="utf-8") as log:
                    print(json.dumps({"level": "error", "msg": message}), file=log)
            print(message, file=sys.stderr)
            sys.exit(ACCESS_DENIED_STATUS)


def _is_readable_without_groups(path: str) -> bool:
    """Drop this process's groups, and test `path`. Its parents do not matter: runc mounts it while it has them."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except PermissionError:
        return False
    os.setgroups([])
    return os.access(f"/proc/self/fd/{descriptor}", os.R_OK)


def _describe_denial(path: str, user: str) -> str:
    return (
        f"DATASET {path} is not readable in a rootless container, which lacks your supplementary groups. "
        f"Ask its owner to run `setfacl -R -m u:{user}:rwX,d:u:{user}:rwX {shlex.quote(path)}`, "
        f"or run `cp -r {shlex.quote(path)} ~/Datasets/` and set DATASET=~/Datasets in .env"
    )
