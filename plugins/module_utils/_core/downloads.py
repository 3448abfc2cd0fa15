"""Downloads single files over HTTP. micromamba and uv download their packages themselves."""

from __future__ import annotations

import hashlib
import http.client
from collections.abc import Callable
from pathlib import Path

from .._utils.errors import HostError
from .._utils.network import NetworkSettings
from .host_context import HostContext, format_download_progress

_CHUNK_SIZE = 2**24


def download_file(
    network: NetworkSettings, url: str, path: Path, report_progress: Callable[[int], object] = int
) -> str:
    """Download `url` to `path`, and return its SHA-256. `report_progress` receives the number of bytes so far."""
    digest = hashlib.sha256()
    try:
        with network.build_url_opener().open(url, timeout=120) as response, path.open("wb") as file:
            while chunk := response.read(_CHUNK_SIZE):
                digest.update(chunk)
                file.write(chunk)
                report_progress(file.tell())
            if file.tell() < (expected_size := int(response.headers.get("Content-Length", 0))):
                raise HostError(
                    f"The download of {url} is incomplete: expected {expected_size} bytes, got {file.tell()}. "
                    "Run again."
                )
    except (OSError, http.client.HTTPException) as error:
        raise HostError(f"{url} cannot be fetched: {error}. Check gpufleet_network.") from error
    return digest.hexdigest()


def download_verified_file(host: HostContext, url: str, sha256: str, size: int = 0) -> Path:
    """Download `url`, verify it against `sha256`, and return its path. `size` is the total for the progress report.

    The file is in the scratch directory of `host`, where the next download replaces it.
    """
    path = host.scratch_directory / "download"

    def report_progress(received_bytes: int) -> None:
        host.report_progress(f"{url.rpartition('/')[2][:30]}: {format_download_progress(received_bytes, size)}")

    if (actual_sha256 := download_file(host.settings.network, url, path, report_progress)) != sha256:
        raise HostError(f"SHA-256 mismatch for {url}: expected {sha256} from the lock file, got {actual_sha256}.")
    return path
