"""The files that the shared Docker daemon reads at startup: daemon.json, proxy variables and CA certificates."""

from __future__ import annotations

import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..._core.host_context import HostContext
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.network import NetworkSettings

DAEMON_JSON_PATH = Path("/etc/docker/daemon.json")
DAEMON_JSON_BACKUP_PATH = DAEMON_JSON_PATH.with_name("daemon.json.before-gpufleet")
DEFAULT_DATA_ROOT = "/var/lib/docker"
_HEADER = "# Written by gpufleet.\n"
_PROXY_ENV_PATH = Path("/etc/docker/gpufleet.env")  # not in the unit, whose Environment= every user can read
_DROP_IN_PATH = Path("/etc/systemd/system/docker.service.d/gpufleet.conf")
_SECRET_PATTERN = re.compile(r'://[^/"]*@|(?:token|password|secret)[\w-]*":')

TextsByPath = Mapping[Path, str]  # an empty text means that the file must not exist


class _TrustStore(NamedTuple):
    bundle_path: Path
    refresh_command: tuple[str, ...]


_TRUST_STORES = {  # by the path of gpufleet's trust anchor
    Path("/usr/local/share/ca-certificates/gpufleet.crt"): _TrustStore(
        Path("/etc/ssl/certs/ca-certificates.crt"), ("update-ca-certificates", "--fresh")
    ),
    Path("/etc/pki/ca-trust/source/anchors/gpufleet.crt"): _TrustStore(
        Path("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"), ("update-ca-trust",)
    ),
}


def list_outdated_network_files(network: NetworkSettings) -> Iterator[tuple[Path, str]]:
    """Yield the path and desired text of each managed proxy or CA file that does not match `network`."""
    # Certificates go in the system trust store, not Docker's certs.d: clients and rootless daemons need them too.
    certificates = network.ca_certificates
    for anchor_path, store in _TRUST_STORES.items():
        is_missing = certificates and anchor_path.parent.is_dir() and not _has_certificates(store, certificates)
        if is_missing or (network.is_declared and filesystem.read_regular_file(anchor_path) not in ("", certificates)):
            yield anchor_path, certificates
    if variables := network.get_persistent_proxy_variables():
        assignments = (f"{name}='{value}'\n" for name, value in variables.items())
        texts = {
            _PROXY_ENV_PATH: "".join(assignments),
            _DROP_IN_PATH: f"[Service]\nEnvironmentFile=-{_PROXY_ENV_PATH}\n",
        }
        yield from (
            (path, _HEADER + text)
            for path, text in texts.items()
            if _HEADER + text != filesystem.read_regular_file(path)
        )
    elif network.is_declared:
        yield from (
            (path, "")
            for path in (_PROXY_ENV_PATH, _DROP_IN_PATH)
            if filesystem.read_regular_file(path).startswith(_HEADER)
        )


def has_secret(text: str) -> bool:
    """Return whether the JSON `text` has a URL with credentials, or a key such as `splunk-token`."""
    return bool(_SECRET_PATTERN.search(text))


def is_readable_by_users(path: Path) -> bool:
    """Return whether `path` exists and is readable by its group or by others."""
    return path.exists() and bool(path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))


def _has_certificates(store: _TrustStore, certificates: str) -> bool:
    bundle = "".join(filesystem.read_regular_file(store.bundle_path).split())
    return all(body in bundle for body in "".join(certificates.split()).split("-----")[2::4])


def can_validate_config(host: HostContext) -> bool:
    """Return whether dockerd supports `--validate`, which Docker 23 introduced."""
    return "--validate" in (host.get_command_output("dockerd", "--help") or "")


def validate_daemon_json(host: HostContext, text: str, daemon_pid: str) -> None:
    """Raise `HostError` if dockerd rejects `text` as its daemon.json.

    The options of the process `daemon_pid` are passed too, since dockerd rejects a setting that duplicates an option.
    """
    temporary_path = host.scratch_directory / DAEMON_JSON_PATH.name
    filesystem.write_file(temporary_path, text, 0o600)
    options = filesystem.read_regular_file(Path("/proc", daemon_pid, "cmdline")).split("\0")[1:-1]
    try:
        host.run_command(["dockerd", *options, "--validate", f"--config-file={temporary_path}"])
    except HostError as error:
        cause = str(error).partition("\n")[2].replace(str(temporary_path), str(DAEMON_JSON_PATH))
        raise HostError(f"Docker refuses the new settings, so the old ones stay:\n{cause}") from error


def backup_daemon_json() -> None:
    """Back up daemon.json unless a backup exists, so that the backup is the version from before gpufleet."""
    if DAEMON_JSON_PATH.exists() and not DAEMON_JSON_BACKUP_PATH.exists():
        filesystem.write_file(DAEMON_JSON_BACKUP_PATH, filesystem.read_regular_file(DAEMON_JSON_PATH), 0o600)


def write_daemon_files(host: HostContext, texts: TextsByPath) -> None:
    """Write or delete each file in `texts`, and refresh the affected trust stores. Secrets get mode 0600."""
    for path, text in texts.items():
        if text:
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o644
            filesystem.write_file(path.resolve(), text, 0o600 if path == _PROXY_ENV_PATH or has_secret(text) else mode)
        else:
            path.unlink(missing_ok=True)
        if path in _TRUST_STORES:
            host.run_command(_TRUST_STORES[path].refresh_command)
