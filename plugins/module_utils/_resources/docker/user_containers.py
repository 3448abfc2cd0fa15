"""Finds a user's running containers, which a change of their Docker access must not make unreachable."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._utils import docker_api
from ..users.homes import UserHome

_COMPOSE_DIRECTORY_LABEL = "com.docker.compose.project.working_dir"


def list_shared_containers(home: UserHome) -> list[str]:
    """Return the names of the shared daemon's running containers that may belong to `home.user`.

    Docker records no owner. A container is excluded only if its paths are all in another user's home.
    """
    return sorted(
        container["Names"][0].lstrip("/")
        for container in docker_api.query_daemon("/containers/json") or ()
        if home.path.name in (owners := set(_list_home_names(container, home.path.parent))) or not owners
    )


def list_rootless_containers(home: UserHome) -> list[str]:
    """Return the short ids of the running containers of the daemon of `home.user`, without starting that daemon."""
    container_ids = []
    for process_directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited
            if process_directory.stat().st_uid == home.uid:
                command_line = (process_directory / "cmdline").read_text(errors="replace")
                container_ids += re.findall(r"containerd-shim.*\0-id\0([0-9a-f]{12})", command_line)
    return sorted(container_ids)


def _list_home_names(container: Mapping[str, Any], base_directory: Path) -> Iterator[str]:
    sources = [mount.get("Source", "") for mount in container.get("Mounts") or ()]
    for path in map(Path, (*sources, (container.get("Labels") or {}).get(_COMPOSE_DIRECTORY_LABEL, ""))):
        if base_directory in path.parents:
            yield path.relative_to(base_directory).parts[0]
