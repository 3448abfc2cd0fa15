"""Verifies, without writing, that a host sees a shared prefix that another host populates."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils.errors import HostError


@dataclass(frozen=True)
class SharedPrefixSpec:
    """The paths that a host expects in a shared prefix."""

    writer: str
    """The host that populates the prefix."""
    paths: tuple[str, ...]
    """The files and directories that must exist."""


def plan_shared_prefix_changes(host: HostContext, spec: SharedPrefixSpec) -> Iterator[Change]:
    """Yield a no-op change if a path in `spec` is missing, so that the role runs and verifies the prefix."""
    if _list_missing_paths(spec):
        yield Change(f"see that {spec.writer} has filled {host.settings.prefix}", lambda: None)


def verify_shared_prefix(host: HostContext, spec: SharedPrefixSpec) -> dict[str, Any]:
    """Raise `HostError` if a path in `spec` is not visible on `host`."""
    if missing := _list_missing_paths(spec):
        raise HostError(
            f"This host does not see {missing[0]}, which {spec.writer} is to build. "
            f"Mount {host.settings.prefix} here, and include {spec.writer} in the run."
        )
    return {}


def _list_missing_paths(spec: SharedPrefixSpec) -> list[str]:
    return [path for path in spec.paths if not _is_path_visible(path)]


def _is_path_visible(path: str) -> bool:
    if not os.path.exists(path):
        _invalidate_negative_lookup_cache(path)
    return os.path.exists(path)


def _invalidate_negative_lookup_cache(path: str) -> None:
    """List the nearest existing ancestor of `path`. NFS otherwise caches a failed lookup for a minute."""
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    if os.access(path, os.R_OK):
        os.listdir(path)


SHARED = ResourceType("shared", SharedPrefixSpec, plan_shared_prefix_changes)
