"""Builds the prefix, scratch directory and network settings that modules receive on a host."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from ...module_utils._core.host_context import HostSettings
from ...module_utils._core.host_records import DEFAULT_PREFIX, LOCAL_PREFIX
from ...module_utils._facts.host_facts import HostFacts
from ...module_utils._utils.errors import HostError
from ...module_utils._utils.network import NetworkSettings
from ...module_utils._utils.serialization import Secret
from .._config.base import BaseConfig
from .._config.scalars import HOST_PATH_FIX, HOST_PATH_PATTERN, reject_prefix_with_space

_PREFIX_BY_SCOPE = {"system": DEFAULT_PREFIX, "user": "~/gpufleet"}


def get_declared_prefix(declaration: BaseConfig) -> str:
    """Return the prefix in `declaration`, or the default of its scope. It can start with `~`."""
    return declaration.prefix or _PREFIX_BY_SCOPE[declaration.scope]


def build_host_settings(declaration: BaseConfig, facts: HostFacts) -> HostSettings:
    """Return the settings for the host-local resources of the host with `declaration` and `facts`.

    In system scope, a host with a shared prefix stores its own records in a local prefix instead.
    """
    network = declaration.network
    proxy = Secret(network.proxy.get_secret_value() if network.proxy else "")
    uses_local_prefix = declaration.shared and declaration.scope == "system"
    return HostSettings(
        prefix=str(LOCAL_PREFIX) if uses_local_prefix else _expand_prefix(declaration, facts),
        scratch_directory=expand_host_path(declaration.scratch, facts) if declaration.scratch else "",
        network=NetworkSettings(
            proxy,
            network.no_proxy,
            network.ca_bundle or "",
            through_controller=network.fetch == "controller",
            share_proxy_password=network.share_proxy_password,
            is_declared="network" in declaration.model_fields_set,
        ),
    )


def build_prefix_settings(declaration: BaseConfig, facts: HostFacts, host_settings: HostSettings) -> HostSettings:
    """Return `host_settings` with the prefix that users load from, and its owner, as set in `declaration`."""
    owner = declaration.shared.owner if declaration.shared else None
    return replace(host_settings, prefix=_expand_prefix(declaration, facts), owner=owner or "")


def expand_host_path(path: str, facts: HostFacts) -> str:
    """Expand `~` in `path` to the home directory in `facts`. Raise HostError if the result is not a valid path."""
    expanded_path = str(PurePosixPath(facts.home + path[1:] if path.startswith("~") else path))
    if not re.fullmatch(HOST_PATH_PATTERN, expanded_path):
        raise HostError(f"{path} is {expanded_path!r} on this host. Use a directory outside that home. {HOST_PATH_FIX}")
    return expanded_path


def _expand_prefix(declaration: BaseConfig, facts: HostFacts) -> str:
    try:
        return reject_prefix_with_space(expand_host_path(get_declared_prefix(declaration), facts))
    except ValueError as error:
        raise HostError(error) from error
