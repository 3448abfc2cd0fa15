"""Determines which driver a host has and declares, and who installed it."""

from ....module_utils._facts.host_facts import HostFacts
from ..._feature_api.host_class import HostClass
from ..._lock.records import ResolvedDriverRecord
from .config import DriverConfig, DriverSettings


def find_packaged_driver(host_class: HostClass[DriverConfig], facts: HostFacts | None) -> ResolvedDriverRecord | None:
    """Return the driver in `facts` if it is from packages that the OS of `host_class` lists, whoever installed them."""
    if not facts or facts.driver_owner:
        return None
    system, desired = host_class.system, get_declared_driver(host_class)
    # Sources share package names, so the installed packages do not identify their source.
    likely_source = facts.driver_source or (desired and desired.source)
    for row in sorted(system.driver, key=lambda row: (row.source != likely_source, row.signed)):
        for package_name, release in facts.driver_packages.items():
            for module_type in row.modules:
                driver = ResolvedDriverRecord(release=release, kernel_modules=module_type, source=row.source)
                if row in system.list_driver_rows(driver) and row.list_package_names(driver)[0] == package_name:
                    return driver
    return None


def get_external_driver_owner(host_class: HostClass[DriverConfig], facts: HostFacts | None) -> str:
    """Return who installed the driver in `facts` if gpufleet must not replace it, and otherwise "".

    A partial installation from a killed or failed run still belongs to gpufleet.
    """
    if not facts or find_packaged_driver(host_class, facts):
        return ""
    is_partial_installation = facts.driver_source and (facts.driver_packages or not facts.installed_driver)
    is_unmanaged = facts.driver and not is_partial_installation
    return facts.driver_owner or ("other packages or by hand" if is_unmanaged else "")


def get_declared_driver(host_class: HostClass[DriverConfig]) -> DriverSettings | None:
    """Return `gpufleet_driver` of `host_class`, or None if its hosts have no GPU."""
    return host_class.declaration.driver if host_class.current_hardware.gpus else None


def needs_fabric_manager(host_class: HostClass[DriverConfig]) -> bool:
    """Return whether `host_class` declares Fabric Manager or, if that is unset, has an NVSwitch."""
    desired = get_declared_driver(host_class)
    if desired and desired.fabric_manager is not None:
        return desired.fabric_manager
    return host_class.current_hardware.has_nvswitch
