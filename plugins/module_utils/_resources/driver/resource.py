"""Installs, builds, holds, replaces or removes the packaged NVIDIA driver. It never loads the driver or reboots."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._facts import driver_packages, host_facts, installed_packages
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..packages.package_manager import PackageManager
from ..packages.resource import (
    apply_transaction_with_rollback,
    create_package_manager,
    open_sandboxed_package_manager,
    plan_service_changes,
)
from ..packages.transactions import NVIDIA_REPOSITORY_NAME
from . import kernels, nouveau, secure_boot
from .transaction import (
    DriverSpec,
    build_validated_transaction,
    has_kernel_module,
    list_installed_driver_packages,
    list_kernels_without_module,
    list_missing_driver_packages,
    list_required_kernel_packages,
    matches_driver_spec,
    should_resume_driver_change,
)

# These packages get their updates from the driver's repository, so it stays while one of them is installed.
_OTHER_NVIDIA_PACKAGES = ("datacenter-gpu-manager", "nvidia-container-toolkit", "cuda-toolkit", "libcudnn", "libnccl")


def detect_driver_drift(host: HostContext, spec: DriverSpec) -> Iterator[Change]:
    """Yield the changes for `spec` after simulating them in a sandbox, so that `host` fails before it is modified."""
    if summary := _summarize_transaction(spec):
        try:
            with open_sandboxed_package_manager(host, spec.repository_config) as manager:
                build_validated_transaction(manager, spec)
        except HostError as error:
            raise HostError(f"Cannot {summary}: {error}") from error
    yield from plan_driver_changes(host, spec)


def plan_driver_changes(host: HostContext, spec: DriverSpec) -> Iterator[Change]:
    """Yield the changes that install the driver in `spec` on `host`, or that remove the driver."""
    manager = create_package_manager(host, spec.repository_config)
    yield from _plan_removal(manager, spec) if spec.state == "absent" else _plan_installation(manager, spec)


def _plan_removal(manager: PackageManager, spec: DriverSpec) -> Iterator[Change]:
    if not any(name.startswith(_OTHER_NVIDIA_PACKAGES) for name in manager.get_installed_versions()):
        yield from manager.plan_repository_removal(NVIDIA_REPOSITORY_NAME)
    if summary := _summarize_transaction(spec):
        yield Change(summary, partial(_apply_transaction, manager, spec))
    yield from nouveau.plan_nouveau_changes(manager.host, blocked=False)


def _plan_installation(manager: PackageManager, spec: DriverSpec) -> Iterator[Change]:
    host, summary, pending_kernels = manager.host, _summarize_transaction(spec), list_kernels_without_module(spec)
    yield from manager.plan_repository_changes(add_missing=bool(summary))
    needs_dkms_build = pending_kernels and spec.headers_package
    if needs_dkms_build and host_facts.has_secure_boot() and not secure_boot.is_dkms_key_enrolled():
        host.notices.append(secure_boot.ENROLLMENT_INSTRUCTIONS)
        yield Change("enrol DKMS's key for Secure Boot", partial(secure_boot.request_key_enrollment, manager))
        return
    if summary:
        yield Change(summary, partial(_apply_transaction, manager, spec))
    elif set(driver_packages.select_driver_packages(manager.get_installed_versions())) - manager.list_held_packages():
        yield Change("hold the driver's packages", partial(_set_installed_driver_holds, manager))
    for kernel in pending_kernels:
        yield Change(
            f"{'build' if spec.headers_package else 'check'} driver {spec.version} for kernel {kernel}",
            partial(_ensure_kernel_module, host, spec, kernel),
        )
    yield from nouveau.plan_nouveau_changes(host, blocked=True)
    is_loaded = matches_driver_spec(host_facts.detect_loaded_driver(), spec)
    if not summary:  # a transaction enables the services itself
        yield from plan_service_changes(host, spec.services, start_now=is_loaded)
    if not is_loaded:
        host.notices.append(_format_reboot_notice(spec))


def _summarize_transaction(spec: DriverSpec) -> str:
    """Return the summary of the package transaction that `spec` requires, or "" if it requires none."""
    installed_versions = installed_packages.get_package_versions(spec.repository_config.package_manager)
    if spec.state == "absent":
        return "remove the driver" if list_installed_driver_packages(installed_versions) else ""
    missing_names = list_missing_driver_packages(spec)
    if spec.packages[0] in missing_names:
        old_releases = {
            release
            for name, release in driver_packages.select_driver_packages(installed_versions).items()
            if driver_packages.has_kernel_modules(name)
        }
        action = f"replace driver {', '.join(sorted(old_releases))} with" if old_releases else "install driver"
        return f"{action} {spec.version} ({spec.kernel_modules})"
    if should_resume_driver_change(spec):
        return f"finish installing driver {spec.version}"
    missing_names += [
        name
        for kernel in list_kernels_without_module(spec)
        for name in list_required_kernel_packages(spec, kernel)
        if name not in installed_versions
    ]
    return f"install {', '.join(dict.fromkeys(missing_names))}" if missing_names else ""


def _apply_transaction(manager: PackageManager, spec: DriverSpec) -> None:
    start_time, previous_kernels = time.time(), kernels.list_target_kernels()
    is_removal = spec.state == "absent"
    manager.repair_interrupted_transaction()
    if not is_removal:
        manager.refresh_repositories()
    transaction = build_validated_transaction(manager, spec)
    is_driver_change = is_removal or spec.packages[0] in transaction.install or should_resume_driver_change(spec)
    if is_driver_change:
        filesystem.write_record(host_facts.DRIVER_RECORD_PATH, source=spec.source, unfinished=True)
    try:
        if transaction.install or transaction.remove:
            describe_errors = partial(kernels.describe_dkms_build_errors, since=start_time)
            apply_transaction_with_rollback(manager, transaction, get_failure_cause=describe_errors)
    finally:
        _set_installed_driver_holds(manager)
    if missing_names := list_missing_driver_packages(spec):
        raise HostError(
            f"{spec.repository_config.package_manager} reported success, but {', '.join(missing_names)} is missing "
            f"or does not belong to driver {spec.version}."
        )
    if is_driver_change:
        filesystem.write_record(host_facts.DRIVER_RECORD_PATH, source=spec.source)
    if not is_removal:
        # A headers package may have installed a newer kernel as a dependency.
        for kernel in set(kernels.list_target_kernels()) - set(previous_kernels):
            _ensure_kernel_module(manager.host, spec, kernel)
    is_loaded = matches_driver_spec(host_facts.detect_loaded_driver(), spec)
    for change in plan_service_changes(manager.host, spec.services, start_now=is_loaded):
        change.apply()


def _set_installed_driver_holds(manager: PackageManager) -> None:
    versions = manager.get_installed_versions()
    manager.set_driver_holds({name: versions[name] for name in driver_packages.select_driver_packages(versions)})


def _ensure_kernel_module(host: HostContext, spec: DriverSpec, kernel: str) -> None:
    """Build the module of `spec` for `kernel`, unless the packages' scripts already have, and verify it."""
    if spec.headers_package and not has_kernel_module(spec, kernel):
        kernels.build_dkms_modules(host, kernel)
    if has_kernel_module(spec, kernel):
        return
    driver = host_facts.detect_installed_driver(kernel)
    actual = f"driver {driver.version} ({driver.kernel_module_type})" if driver else "no driver"
    fix = "See `dkms status`." if spec.headers_package else "Update the lock to a release that has modules for it."
    raise HostError(
        kernels.describe_dkms_build_errors()
        or f"Kernel {kernel} has {actual}, expected driver {spec.version} ({spec.kernel_modules}). {fix}"
    )


def _format_reboot_notice(spec: DriverSpec) -> str:
    loaded_driver = host_facts.detect_loaded_driver()
    details = [f"{loaded_driver.version} ({loaded_driver.kernel_module_type}) is loaded"] if loaded_driver else []
    details += [
        f"{driver_name} is bound to the GPU {pci_address}"
        for pci_address, driver_name in host_facts.get_bound_drivers().items()
        if driver_name != "nvidia"
    ]
    suffix = f": {', '.join(details)}" if details else ""
    return f"Driver {spec.version} waits for a reboot{suffix}. `gpufleet upgrade` drains and reboots hosts."


DRIVER = ResourceType("driver", DriverSpec, plan_driver_changes, detect_drift=detect_driver_drift)
"""Install, hold, replace or remove the NVIDIA driver.

Runs one package transaction, verifies the module of the running and the newest kernel, and blocks nouveau and nova.

Does not reboot. It returns a notice until the driver is loaded.

Examples:
    - name: Install Debian's driver
      gpufleet.stack.driver:
        site: {prefix: /opt/gpufleet}
        driver:
          version: "535"
          kernel_modules: proprietary
          source: distro
          packages: [nvidia-kernel-dkms, libcuda1, nvidia-smi]
          headers: linux-headers-{kernel}
          origin: {components: [contrib, non-free, non-free-firmware]}
"""
