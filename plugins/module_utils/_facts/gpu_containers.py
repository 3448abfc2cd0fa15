"""Finds the containers that can lose their GPUs when systemd reloads.

With `--gpus`, a runtime hook grants device access without systemd's knowledge, and a reload restores systemd's own
device rules.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from .._utils import docker_api


def iter_reload_warnings() -> Iterator[str]:
    """Yield a warning that names the affected containers, if any. Any package installation may reload systemd."""
    if names := sorted(_iter_affected_containers()):
        yield (
            f"An install may reload systemd, which can take the GPUs from these containers: {', '.join(names)}. "
            "Restart any in which nvidia-smi then fails. Containers that use CDI are not affected."
        )


def _iter_affected_containers() -> Iterator[str]:
    if not os.path.exists("/run/docker.pid"):  # a request would start the daemon through socket activation
        return
    if (docker_api.query_daemon("/info") or {}).get("CgroupDriver") == "systemd":
        for summary in docker_api.query_daemon("/containers/json") or ():
            container = docker_api.query_daemon(f"/containers/{summary['Id']}/json")
            device_requests = (container and container["HostConfig"].get("DeviceRequests")) or ()
            if any(request["Driver"] != "cdi" for request in device_requests):
                yield container["Name"].lstrip("/")
