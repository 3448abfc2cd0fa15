"""Installs packages with apt or dnf, and enables their services."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.original_values import SettingStore, has_unrecorded_changes
from ..._core.resource_type import ResourceType
from ..._facts import driver_packages, gpu_containers, installed_packages
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from .apt import Apt
from .dnf import Dnf
from .package_manager import PackageManager
from .transactions import PackageTransaction, RepositoryConfig

_PACKAGE_MANAGER_CLASSES: dict[str, type[PackageManager]] = {"apt": Apt, "dnf": Dnf}


@dataclass(frozen=True)
class PackagesSpec:
    """The packages to install on one host, with their sources and services."""

    names: tuple[str, ...]
    """The names of the packages."""
    repository_config: RepositoryConfig = field(default_factory=RepositoryConfig, metadata=store_as("origin"))
    """The package sources to use in addition to those that the host has enabled."""
    services: tuple[str, ...] = ()
    """The systemd units that must be enabled and running."""
    start_at_next_boot: bool = field(default=False, metadata=store_as("at_next_boot"))
    """Whether to enable the units without starting them, because they need a driver that is not loaded yet."""
    optional_services: tuple[str, ...] = ()
    """The units to disable again once C(services) omits them, if this module enabled them."""


def plan_package_changes(host: HostContext, spec: PackagesSpec) -> Iterator[Change]:
    """Yield the changes that install the packages in `spec` on `host`, and enable its services."""
    manager = create_package_manager(host, spec.repository_config)
    missing_names = list_missing_packages(spec.repository_config, spec.names)
    # The installation adds missing entries. Roles share them, so check mode would list a separate change repeatedly.
    yield from manager.plan_repository_changes(add_missing=False)
    yield from _plan_optional_services(host, spec)
    if missing_names:
        host.notices += gpu_containers.iter_reload_warnings()
        sources = "".join(f", from {repository.url}" for repository in spec.repository_config.repositories)
        install = partial(_install_packages_and_enable_services, manager, spec)
        yield Change(f"install {', '.join(missing_names)}{sources}", install)
    else:
        yield from plan_service_changes(host, spec.services, start_now=not spec.start_at_next_boot)


def _plan_optional_services(host: HostContext, spec: PackagesSpec) -> Iterator[Change]:
    """Record whether each optional service is enabled before its package can enable it, and restore that later."""
    if not spec.optional_services:
        return
    store, unapplied_plans = SettingStore("service"), []
    for service in spec.optional_services:
        is_declared = service in spec.services
        if not (is_declared or service in store.entries):
            continue
        is_enabled = bool(host.get_command_output("systemctl", "is-enabled", service))
        if is_declared and is_enabled and has_unrecorded_changes(host, store):
            store.assume_applied(service, True, False)
        plan = store.plan_setting(service, is_enabled, True if is_declared else None)
        if plan.needs_update and not plan.target:
            # A reload of systemd can revoke running containers' access to GPUs.
            disable = partial(host.run_command, ["systemctl", "disable", "--now", "--no-reload", service])
            yield Change(f"stop and disable {service}", partial(store.apply_plans, [plan], disable))
        elif plan.needs_update or service in store.entries:
            unapplied_plans.append(plan)
    yield from store.plan_record_update(unapplied_plans)


def plan_service_changes(host: HostContext, services: Sequence[str], start_now: bool) -> Iterator[Change]:
    """Yield the changes that enable `services` on `host`, and that also start them if `start_now` is true."""
    queries = ("is-enabled", "is-active") if start_now else ("is-enabled",)
    for service in services:
        if not all(host.get_command_output("systemctl", query, service) for query in queries):
            argv = ["systemctl", "enable", *["--now"] * start_now, service]
            yield Change(f"{'start' if start_now else 'enable'} {service}", partial(host.run_command, argv))


def create_package_manager(host: HostContext, repository_config: RepositoryConfig) -> PackageManager:
    """Return the package manager that `repository_config` selects, for `host`."""
    return _PACKAGE_MANAGER_CLASSES[repository_config.package_manager](host, repository_config)


@contextmanager
def open_sandboxed_package_manager(host: HostContext, repository_config: RepositoryConfig) -> Iterator[PackageManager]:
    """Yield a package manager with fresh lists for `repository_config`, which writes only to a temporary directory."""
    manager_class = _PACKAGE_MANAGER_CLASSES[repository_config.package_manager]
    with tempfile.TemporaryDirectory(prefix="gpufleet-", dir="/tmp") as directory:
        os.chmod(directory, 0o755)  # apt downloads as an unprivileged user
        sandbox_host = HostContext(replace(host.settings, prefix=directory, scratch_directory=""))
        with sandbox_host.lock_prefix():
            manager = manager_class(sandbox_host, repository_config, Path(directory, "view"))
            manager.refresh_repositories()
            yield manager


def list_missing_packages(repository_config: RepositoryConfig, names: Sequence[str]) -> list[str]:
    """Return those of `names` that are not installed and configured."""
    versions = installed_packages.get_configured_package_versions(repository_config.package_manager) if names else {}
    return [name for name in names if name not in versions]


def install_packages(manager: PackageManager, names: Sequence[str]) -> None:
    """Install those of `names` that are missing with `manager`, without removing any installed package."""
    manager.repair_interrupted_transaction()
    if missing_names := list_missing_packages(manager.repository_config, names):
        manager.refresh_repositories()
        apply_transaction_with_rollback(manager, PackageTransaction(tuple(missing_names)))


def apply_transaction_with_rollback(
    manager: PackageManager, transaction: PackageTransaction, get_failure_cause: Callable[[], str] = str
) -> None:
    """Apply `transaction` with `manager`. If it fails, remove the broken packages that it added and raise HostError.

    `get_failure_cause` runs before the rollback deletes any logs. A non-empty result replaces the manager's output.
    """
    protected_names = [
        name
        for name in manager.get_installed_versions()
        if not (transaction.changes_driver and driver_packages.is_driver_package(name))
    ]
    try:
        manager.apply_transaction(transaction)
    except HostError as error:
        error_message = get_failure_cause() or str(error)
        manager.rollback_failed_transaction(protected_names)
        raise HostError(error_message) from error


def _install_packages_and_enable_services(manager: PackageManager, spec: PackagesSpec) -> None:
    install_packages(manager, spec.names)
    for change in plan_service_changes(manager.host, spec.services, start_now=not spec.start_at_next_boot):
        change.apply()


PACKAGES = ResourceType("packages", PackagesSpec, plan_package_changes)
"""Install packages with apt or dnf.

Installs missing packages, and never removes one. Does not need python3-apt, so check mode works on a minimal host.

Waits for apt's locks, completes an interrupted installation, and leaves apt usable after a failed one.

Examples:
    - name: Install Docker
      gpufleet.stack.packages:
        site: {prefix: /opt/gpufleet}
        packages:
          names: [docker.io]
          services: [docker]
"""
