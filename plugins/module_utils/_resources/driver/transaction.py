"""Builds and validates the single transaction that turns the installed driver packages into the desired ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..._facts import driver_packages, host_facts, installed_packages
from ..._facts.driver_packages import get_driver_branch, parse_driver_release
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from ..._utils.versions import matches_version_prefix
from ..packages.package_manager import PackageManager
from ..packages.repository_query import filter_driver_packages_by_source
from ..packages.transactions import AvailablePackage, PackageOperation, PackageTransaction, RepositoryConfig
from . import kernels


@dataclass(frozen=True)
class DriverSpec:
    """The desired driver of one host, and the packages that provide it."""

    repository_config: RepositoryConfig = field(default_factory=RepositoryConfig, metadata=store_as("origin"))
    """The sources of the packages."""
    state: Literal["present", "absent"] = "present"
    """Whether the driver must be installed or removed."""
    version: str = ""
    """The required release, or a branch, of which the newest release is installed."""
    kernel_modules: Literal["", "open", "proprietary"] = ""
    """The required type of kernel modules."""
    source: Literal["", "distro", "nvidia", "none"] = ""
    """The source of the driver, which is recorded on the host."""
    packages: tuple[str, ...] = ()
    """The packages that must have the required release. The first one provides the kernel modules."""
    unversioned_packages: tuple[str, ...] = field(default=(), metadata=store_as("companions"))
    """The additional packages, which may have any version."""
    headers_package: str = field(default="", metadata=store_as("headers"))
    """The kernel headers package, with C({kernel}) for the kernel release. Omit it for prebuilt modules."""
    per_kernel_packages: tuple[str, ...] = field(default=(), metadata=store_as("per_kernel"))
    """The additional packages for each kernel, with C({kernel}) for the kernel release."""
    services: tuple[str, ...] = ()
    """The systemd units to enable, and to start once the driver is loaded."""
    allow_replace_loaded: bool = field(default=False, metadata=store_as("may_replace"))
    """Whether the packages of a loaded driver may be replaced."""


def list_missing_driver_packages(spec: DriverSpec) -> list[str]:
    """Return the packages in `spec` that are not installed and configured, or that have another release."""
    installed_versions = installed_packages.get_configured_package_versions(spec.repository_config.package_manager)
    releases = driver_packages.select_driver_packages(installed_versions)
    return [
        *(name for name in spec.packages if not matches_version_prefix(releases.get(name, ""), spec.version)),
        *(name for name in spec.unversioned_packages if name not in installed_versions),
    ]


def should_resume_driver_change(spec: DriverSpec) -> bool:
    """Return whether a driver change was interrupted, and `spec` allows this run to complete it."""
    is_unfinished = bool(filesystem.read_record(host_facts.DRIVER_RECORD_PATH).get("unfinished"))
    return is_unfinished and (spec.allow_replace_loaded or not host_facts.detect_loaded_driver())


def has_kernel_module(spec: DriverSpec, kernel: str) -> bool:
    """Return whether the module of the driver in `spec` is installed for `kernel`."""
    return matches_driver_spec(host_facts.detect_installed_driver(kernel), spec)


def list_kernels_without_module(spec: DriverSpec) -> list[str]:
    """Return the target kernels that lack the module of the driver in `spec`."""
    return [kernel for kernel in kernels.list_target_kernels() if not has_kernel_module(spec, kernel)]


def matches_driver_spec(driver: host_facts.DriverInfo | None, spec: DriverSpec) -> bool:
    """Return whether `driver` has the version and the kernel module type in `spec`."""
    if not driver:
        return False
    return matches_version_prefix(driver.version, spec.version) and driver.kernel_module_type == spec.kernel_modules


def list_required_kernel_packages(spec: DriverSpec, kernel: str) -> list[str]:
    """Return the packages in `spec` that `kernel` needs to get a module, without headers that it already has."""
    headers = [spec.headers_package] if spec.headers_package and not kernels.has_headers(kernel) else []
    return [template.format(kernel=kernel) for template in (*headers, *spec.per_kernel_packages)]


def build_validated_transaction(manager: PackageManager, spec: DriverSpec) -> PackageTransaction:
    """Return the transaction for `spec`, after simulating it with `manager`.

    Raises HostError if it cannot be resolved, or if it would change a package that it must not change.
    """
    installed_versions = manager.get_installed_versions()
    if spec.state == "absent":
        remove_names = tuple(list_installed_driver_packages(installed_versions))
        transaction = PackageTransaction(remove=remove_names, changes_driver=True)
    else:
        transaction = _build_install_transaction(manager, spec, installed_versions)
    if not (transaction.install or transaction.remove):
        return transaction
    try:
        operations = manager.simulate_transaction(transaction)
    except HostError as error:
        raise HostError(
            _describe_missing_kernel_package(spec, str(error))
            or f"{manager.repository_config.package_manager} cannot resolve the transaction:\n{error}"
        ) from error
    held_names = manager.list_held_packages()
    for operation in (*operations, *map(PackageOperation, transaction.remove)):
        _validate_operation(operation, spec, installed_versions, held_names)
    return transaction


def list_installed_driver_packages(installed_versions: Mapping[str, str]) -> list[str]:
    """Return the sorted names of the driver packages in `installed_versions`, including prebuilt signed modules."""
    signed_modules = filter(driver_packages.is_signed_module_package, installed_versions)
    return sorted([*driver_packages.select_driver_packages(installed_versions), *signed_modules])


def _build_install_transaction(
    manager: PackageManager, spec: DriverSpec, installed_versions: Mapping[str, str]
) -> PackageTransaction:
    available_packages = manager.list_available_packages()
    candidates = filter_driver_packages_by_source(manager, available_packages)
    pins = _select_version_pins(candidates, spec.version)
    missing_names = list_missing_driver_packages(spec)
    for name in missing_names:
        if name in spec.packages and not matches_version_prefix(parse_driver_release(pins.get(name, "")), spec.version):
            raise HostError(_describe_unavailable_release(spec, name, candidates))
    install_names = list(missing_names)
    for kernel in list_kernels_without_module(spec):
        install_names += list_required_kernel_packages(spec, kernel)
    if spec.packages[0] not in missing_names and not should_resume_driver_change(spec):
        # The driver itself does not change, so each installed package keeps its version.
        installed_pins = {
            name: version for name, version in installed_versions.items() if name in pins and name not in missing_names
        }
        return PackageTransaction(tuple(install_names), (), pins | installed_pins, changes_driver=True)
    metapackages = _list_kernel_metapackages(spec, installed_versions) - set(installed_versions)
    install_names += sorted(metapackages & {package.name for package in available_packages})
    actions = dict(_plan_package_actions(spec, installed_versions, pins))
    install_names += [name for name, action in actions.items() if action == "install" and name not in install_names]
    remove_names = [name for name, action in actions.items() if action == "remove" and name not in install_names]
    return PackageTransaction(tuple(install_names), tuple(remove_names), pins, changes_driver=True)


def _list_kernel_metapackages(spec: DriverSpec, installed_versions: Mapping[str, str]) -> set[str]:
    """Return the names of the metapackages without which a kernel from a later system upgrade would have no driver."""
    return {
        template.format(kernel=series)
        for template in filter(None, (spec.headers_package, *spec.per_kernel_packages))
        for series in kernels.list_kernel_series(installed_versions)
    }


def _select_version_pins(candidates: list[AvailablePackage], driver_version: str) -> dict[str, str]:
    """Return one version of each of `candidates`: of `driver_version`, else of its branch, else the newest."""

    def get_match_rank(package: AvailablePackage) -> tuple[bool, bool]:
        release = parse_driver_release(package.version)
        is_same_branch = get_driver_branch(release) == get_driver_branch(driver_version)
        return matches_version_prefix(release, driver_version), is_same_branch

    pins: dict[str, str] = {}
    for package in sorted(candidates, key=get_match_rank, reverse=True):  # stable: the newest of equal rank is first
        pins.setdefault(package.name, package.version)
    return pins


def _plan_package_actions(
    spec: DriverSpec, installed_versions: Mapping[str, str], pins: Mapping[str, str]
) -> Iterator[tuple[str, Literal["install", "remove"]]]:
    """Yield (name, action) for each package of the old driver that must be installed at its pin or removed."""
    for name, release in driver_packages.select_driver_packages(installed_versions).items():
        if name in spec.packages:
            continue
        pinned_release = parse_driver_release(pins.get(name, ""))
        if driver_packages.get_kernel_module_type(name) not in ("", spec.kernel_modules):
            yield name, "remove"
        elif pinned_release and (
            matches_version_prefix(pinned_release, spec.version) or driver_packages.is_independently_versioned(name)
        ):
            if installed_versions[name] != pins[name]:
                yield name, "install"
        elif not matches_version_prefix(release, spec.version):
            yield name, "remove"
    desired_prefixes = tuple(template.partition("{")[0] for template in spec.per_kernel_packages)
    for name in filter(driver_packages.is_signed_module_package, installed_versions):
        if not name.startswith(desired_prefixes):
            yield name, "remove"


def _describe_unavailable_release(spec: DriverSpec, name: str, candidates: list[AvailablePackage]) -> str:
    releases = dict.fromkeys(parse_driver_release(package.version) for package in candidates if package.name == name)
    return (
        f"The source `{spec.source}` has no {name} {spec.version}. It has {', '.join(releases) or 'none'}. "
        "Update the lock with `gpufleet lock --update driver`, or use a mirror that keeps old releases."
    )


def _describe_missing_kernel_package(spec: DriverSpec, error_output: str) -> str:
    """Return a message if `error_output` names a kernel-specific package that `spec` requires, and otherwise ""."""
    fix = "Mirrors drop old kernels: install the current one, reboot, and run again."
    if not spec.headers_package:
        fix += " Prebuilt modules for new kernels need the newest release: see `gpufleet lock --update driver`."
    for kernel in kernels.list_target_kernels():
        for name in list_required_kernel_packages(spec, kernel):
            if kernel in name and name in error_output:
                return f"No repository has {name}, so kernel {kernel} would have no driver. {fix}"
    return ""


def _validate_operation(
    operation: PackageOperation, spec: DriverSpec, installed_versions: Mapping[str, str], held_names: set[str]
) -> None:
    """Raise HostError if `operation` installs another driver than `spec`, or changes a package that must stay."""
    name, version, release = operation.name, operation.version, parse_driver_release(operation.version)
    if release and driver_packages.has_kernel_modules(name) and not matches_version_prefix(release, spec.version):
        raise HostError(f"Requesting driver {spec.version} would install {name} {release}. Declare that branch.")
    if installed_versions.get(name, version) == version:
        return
    if driver_packages.is_driver_package(name):
        loaded_driver = host_facts.detect_loaded_driver()
        if loaded_driver and release != loaded_driver.version and not spec.allow_replace_loaded:
            raise HostError(
                f"It would replace {name} while driver {loaded_driver.version} is loaded. Run `gpufleet upgrade`."
            )
    elif not version:
        raise HostError(f"It would remove {name}, which is not part of the driver. Remove that package first.")
    elif name in held_names:
        raise HostError(f"It would change the held package {name} to version {version}. Release its hold first.")
