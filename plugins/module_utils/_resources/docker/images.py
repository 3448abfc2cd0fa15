"""The `docker_images` resource type: pulls images into the shared daemon by locked digest, and then tags them."""

from __future__ import annotations

import base64
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Optional
from urllib.parse import urlencode

from ..._core.change import Change
from ..._core.host_context import HostContext, format_download_progress
from ..._core.resource_type import ResourceType
from ..._utils import docker_api
from ..._utils.errors import HostError, RecoverableError
from ..._utils.oci_client import RegistryCredential
from ..._utils.serialization import store_as

_DISK_USAGE_FACTOR = 3  # the layers and their unpacked files, as a multiple of the download size


@dataclass(frozen=True)
class DockerImageSpec:
    """An image that the shared Docker daemon must have."""

    name: str
    """The declared name and tag, by which users refer to the image."""
    pinned_reference: str = field(metadata=store_as("pinned"))
    """The locked reference, as C(repository@digest)."""
    size_bytes: int = field(default=0, metadata=store_as("size"))
    """The download size in bytes."""
    credential: Optional[RegistryCredential] = None
    """The credential for the registry."""


def plan_docker_image_changes(host: HostContext, specs: tuple[DockerImageSpec, ...]) -> Iterator[Change]:
    """Yield a change for each image in `specs` that is missing or whose tag refers to another image."""
    # An API query would start a stopped daemon through socket activation.
    is_running = host.get_command_output("systemctl", "is-active", "docker")
    is_stopped = not is_running and host.get_command_output("systemctl", "cat", "docker")
    summary_suffix = ", if it lacks it once it runs" if is_stopped else ""
    for image in specs:
        if not (is_running and _is_image_present(image)):
            yield Change(f"pull {image.name} into Docker{summary_suffix}", partial(_pull_image, host, image))


def _is_image_present(image: DockerImageSpec) -> bool:
    """Return whether the daemon has `image` under its tag, which any user of the shared daemon can reassign."""
    image_id = _find_image_id(image.pinned_reference)
    return bool(image_id) and ("@" in image.name or _find_image_id(image.name) == image_id)


def _find_image_id(name: str) -> str | None:
    return (docker_api.query_daemon(f"/images/{name}/json") or {}).get("Id")


def _pull_image(host: HostContext, image: DockerImageSpec) -> None:
    try:
        if not _find_image_id(image.pinned_reference):
            _require_disk_space(image)
            _download_image(host, image)
        if "@" not in image.name:
            query = urlencode({"repo": image.name})
            list(docker_api.stream_post_request(f"/images/{image.pinned_reference}/tag?{query}"))
    except HostError as error:
        raise RecoverableError(error) from error


def _require_disk_space(image: DockerImageSpec) -> None:
    if not (info := docker_api.query_daemon("/info")):
        raise HostError("the Docker daemon does not respond. See `journalctl --unit=docker`.")
    data_root, required_bytes = info["DockerRootDir"], image.size_bytes * _DISK_USAGE_FACTOR
    if (free_bytes := shutil.disk_usage(data_root).free) < required_bytes:
        raise HostError(
            f"{data_root} has {free_bytes / 1e9:.1f} GB free, and the pull needs {required_bytes / 1e9:.1f} GB. "
            "Free some space, or set gpufleet_docker.daemon.data-root to a larger disk."
        )


def _download_image(host: HostContext, image: DockerImageSpec) -> None:
    auth_config = {}
    if credential := image.credential:
        password = host.settings.secrets[credential.secret_id]
        auth_config = {"username": credential.username, "password": password, "serveraddress": credential.registry}
    headers = {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(auth_config).encode()).decode()}
    bytes_by_layer: dict[str, int] = {}
    next_report_time = 0.0
    query = urlencode({"fromImage": image.pinned_reference})
    for message in docker_api.stream_post_request(f"/images/create?{query}", headers):
        if message.get("status") == "Downloading":
            bytes_by_layer[message["id"]] = message["progressDetail"].get("current", 0)
        if time.monotonic() > next_report_time:
            progress = format_download_progress(sum(bytes_by_layer.values()), image.size_bytes)
            host.start_step(f"pull {image.name.rpartition('/')[2]}: {progress}")
            next_report_time = time.monotonic() + 1


DOCKER_IMAGES = ResourceType("docker_images", tuple[DockerImageSpec, ...], plan_docker_image_changes)
"""Pull images into the shared Docker daemon.

Checks the free disk space, pulls each image by its digest, and tags it.

Passes the registry key to the daemon through its API, and does not store it.

Examples:
    - name: Pull an image
      gpufleet.stack.docker_images:
        site: {prefix: /opt/gpufleet}
        docker_images:
          - name: nvcr.io/nvidia/pytorch:25.02-py3
            pinned: "nvcr.io/nvidia/pytorch@{{ digest }}"
"""
