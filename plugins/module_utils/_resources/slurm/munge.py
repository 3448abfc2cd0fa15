"""Runs munge with the Slurm controller's key. An unmanaged key is replaced only on request, and with a backup."""

from __future__ import annotations

import base64
import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Optional

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._facts.host_facts import RECORDS_DIRECTORY
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import Secret, store_as
from ..packages.resource import PackagesSpec, create_package_manager, install_packages, plan_package_changes
from .daemons import set_daemon_enabled
from .node import SlurmClient

MUNGE_KEY_PATH = Path("/etc/munge/munge.key")
_RECORD_PATH = RECORDS_DIRECTORY / "munge.json"
# Recorded instead of a digest during an installation, so that a key that the package generates counts as managed.
_WILDCARD_DIGEST = "any"
_KEY_SIZE_BYTES = 128


@dataclass(frozen=True)
class MungeSpec:
    """The munge packages of one host, and the source of its key."""

    packages: PackagesSpec
    """The packages to install."""
    source_host: str = field(default="", metadata=store_as("source"))
    """The name of the host that has the cluster's key. Omit it on that host."""
    key_base64: Optional[Secret] = field(default=None, metadata=store_as("content"))
    """The base64-encoded key of the source host. Omit it if the key could not be read."""
    take_over: bool = False
    """Whether to replace a key that gpufleet did not create. The module keeps a backup."""


def detect_munge_drift(host: HostContext, spec: MungeSpec) -> Iterator[Change]:
    """Predict the changes for `spec`, which has no key in drift detection.

    The host's key is correct if the controller accepts a request from `host`.
    """
    if spec.source_host and not (MUNGE_KEY_PATH.exists() and SlurmClient(host).is_controller_responding()):
        yield Change(f"compare the munge key with that of {spec.source_host}", lambda: None)
    else:
        yield from _plan_munge_service(host, spec)


def plan_munge_changes(host: HostContext, spec: MungeSpec) -> Iterator[Change]:
    """Yield the changes that make `host` run munge with the key in `spec`, or with its own key on the source host."""
    desired_key = base64.b64decode(spec.key_base64 or "")
    current_key = MUNGE_KEY_PATH.read_bytes() if MUNGE_KEY_PATH.exists() else b""
    if not spec.source_host and not current_key:
        new_key = os.urandom(_KEY_SIZE_BYTES)
        yield Change("install munge, with a new key", partial(_install_munge_key, host, spec, new_key))
    elif spec.source_host and (not current_key or desired_key not in (b"", current_key)):
        is_unmanaged = bool(current_key) and not _is_managed_key(current_key)
        if is_unmanaged and not spec.take_over:
            raise HostError(
                f"{MUNGE_KEY_PATH} differs from the key of {spec.source_host}, and gpufleet did not create it. "
                "Move it away, or set gpufleet_slurm.take_over."
            )
        install = partial(_install_munge_key, host, spec, desired_key, create_backup=is_unmanaged)
        yield Change(f"install munge, with the key of {spec.source_host}", install)
    else:
        yield from _plan_munge_service(host, spec)


def _is_managed_key(key: bytes) -> bool:
    managed_digests = filesystem.read_record(_RECORD_PATH).get("ours", ())
    return _WILDCARD_DIGEST in managed_digests or _hash_key(key) in managed_digests


def _plan_munge_service(host: HostContext, spec: MungeSpec) -> Iterator[Change]:
    if not MUNGE_KEY_PATH.exists():
        yield from plan_munge_changes(host, spec)
        return
    if MUNGE_KEY_PATH.stat().st_mode & 0o077:  # munged would reject the key at its next start
        yield Change(f"make {MUNGE_KEY_PATH} private", partial(MUNGE_KEY_PATH.chmod, 0o400))
    yield from plan_package_changes(host, spec.packages)
    if filesystem.read_record(_RECORD_PATH).get("owes_restart"):
        yield Change("restart munge", partial(_restart_munge, host))


def _install_munge_key(host: HostContext, spec: MungeSpec, key: bytes, create_backup: bool = False) -> None:
    if not key:
        raise HostError(
            f"{MUNGE_KEY_PATH} could not be read on {spec.source_host}. "
            "Run again once that host is configured and reachable."
        )
    if create_backup:
        shutil.copy2(MUNGE_KEY_PATH, MUNGE_KEY_PATH.with_name(f"{MUNGE_KEY_PATH.name}.before-gpufleet"))
    filesystem.write_record(_RECORD_PATH, 0o600, ours=[_WILDCARD_DIGEST], owes_restart=True)
    install_packages(create_package_manager(host, spec.packages.repository_config), spec.packages.names)
    temporary_path = MUNGE_KEY_PATH.with_name(f".{MUNGE_KEY_PATH.name}.new")
    temporary_path.unlink(missing_ok=True)
    with open(temporary_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o400)) as file:
        file.write(key)
    shutil.chown(temporary_path, "munge", "munge")
    temporary_path.replace(MUNGE_KEY_PATH)
    _restart_munge(host)


def _restart_munge(host: HostContext) -> None:
    set_daemon_enabled(host, "munge", True)
    host.run_command(["systemctl", "restart", "munge"])
    filesystem.write_record(_RECORD_PATH, 0o600, ours=[_hash_key(MUNGE_KEY_PATH.read_bytes())])


def _hash_key(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


MUNGE = ResourceType("munge", MungeSpec, plan_munge_changes, detect_drift=detect_munge_drift)
"""Run munge with a cluster's key.

Generates a key on the Slurm controller if it has none, and installs that key on the other hosts.

Fails instead of replacing a key that it did not install, unless O(munge.take_over) is set.

Examples:
    - name: Run munge on the controller
      gpufleet.stack.munge:
        site: {prefix: /opt/gpufleet}
        munge:
          packages: {names: [munge], services: [munge]}
"""
