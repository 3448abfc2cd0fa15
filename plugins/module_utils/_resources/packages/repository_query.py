"""Lists the driver releases that a host's repositories provide, using temporary package lists."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from ..._core.host_context import HostContext
from ..._facts import driver_packages
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from . import openpgp
from .package_manager import PackageManager
from .resource import create_package_manager, open_sandboxed_package_manager
from .transactions import AvailablePackage, RepositoryConfig


@dataclass(frozen=True)
class RepositoryQuery:
    """The package sources to query from one host."""

    repository_config: RepositoryConfig = field(metadata=store_as("origin"))
    keys_only: bool = False  # fetch only the signing keys, which tests whether the host reaches the repositories


@dataclass(frozen=True)
class RepositoryResult:
    """The available driver releases, or the reason why the sources could not be read."""

    releases: dict[str, list[str]] = field(default_factory=dict)  # by package name
    error_message: str = field(default="", metadata=store_as("fault"))


def query_repositories(host: HostContext, query: RepositoryQuery) -> RepositoryResult:
    """Run `query` without changing `host`. A failure is returned in the result, not raised."""
    releases: dict[str, list[str]] = defaultdict(list)
    try:
        if query.keys_only:
            _verify_repository_access(host, query.repository_config)
        else:
            with open_sandboxed_package_manager(host, query.repository_config) as manager:
                for package in filter_driver_packages_by_source(manager, manager.list_available_packages()):
                    releases[package.name].append(driver_packages.parse_driver_release(package.version))
    except (HostError, OSError) as error:
        return RepositoryResult(error_message=str(error))
    return RepositoryResult(dict(releases))


def filter_driver_packages_by_source(
    manager: PackageManager, packages: list[AvailablePackage]
) -> list[AvailablePackage]:
    """Return the driver `packages` from NVIDIA if `manager` has NVIDIA's repository, and else from the distribution.

    Both use the same package names, and all packages of a driver must come from one source.
    """
    return [
        package
        for package in packages
        if package.is_from_nvidia == manager.repository_config.has_nvidia_repository
        and driver_packages.select_driver_packages({package.name: package.version})
    ]


def _verify_repository_access(host: HostContext, repository_config: RepositoryConfig) -> None:
    host.export_proxy_variables()
    for repository in create_package_manager(host, repository_config).list_managed_repositories():
        openpgp.fetch_signing_keys(host, repository)
