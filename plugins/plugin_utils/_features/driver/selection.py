"""Selects and locks one driver for each group of equivalent hosts, and plans each host's driver for this run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....module_utils._facts.driver_packages import get_driver_branch
from ....module_utils._facts.host_facts import HostFacts, get_numeric_version_key
from ....module_utils._utils.versions import matches_version_prefix
from ..._config.scalars import AUTO
from ..._feature_api.host_class import DriverPlan, HostClass
from ..._findings import Finding
from ..._lock import LockError, LockStore
from ..._lock.records import DriverRequest, ResolvedDriverRecord
from . import presence
from .candidates import DRIVER_SOURCES, DriverCompatibility, DriverSelector, RepositoryResults
from .config import DriverConfig, DriverSettings
from .fixes import build_missing_driver_finding, format_driver_declaration, format_manual_installation
from .presence import get_declared_driver, needs_fabric_manager

_GPUS_PER_BOARD = 8
_UPGRADE_FIX = "Run `gpufleet upgrade`, or declare the installed driver."


@dataclass(frozen=True)
class DriverHost:
    """Describes a host that has GPUs and declares a driver. `facts` is None if it was not probed."""

    host_class: HostClass[DriverConfig]
    desired: DriverSettings
    facts: HostFacts | None
    repository_results: RepositoryResults = field(default_factory=dict)

    @cached_property
    def installed_driver(self) -> ResolvedDriverRecord | None:
        """Return the installed driver, if it is from packages that gpufleet can manage."""
        return presence.find_packaged_driver(self.host_class, self.facts)

    @cached_property
    def external_owner(self) -> str:
        """Return who manages the driver, or "" if gpufleet does."""
        return presence.get_external_driver_owner(self.host_class, self.facts) if self.desired.managed else "the site"

    @property
    def error_message(self) -> str:
        """Return the error of the first source whose query failed, or "" if none did."""
        for source in DRIVER_SOURCES:
            if (result := self.repository_results.get(source)) and result.error_message:
                return f"The driver source `{source}` cannot be read: {result.error_message}"
        return ""

    @property
    def has_repository_results(self) -> bool:
        """Return whether a source was queried and no query failed."""
        return not self.error_message and any(source in self.repository_results for source in DRIVER_SOURCES)

    @property
    def request(self) -> DriverRequest:
        """Return the key of the host's driver in the lock. Hosts with equal requests form a group."""
        hardware = self.host_class.current_hardware
        return DriverRequest(
            os=self.host_class.system.name,
            arch=hardware.arch,
            gpus=tuple(sorted(set(hardware.gpus))),
            fabric_manager=needs_fabric_manager(self.host_class),
            **self.desired.model_dump(include={"version", "kernel_modules", "source"}),
        )

    def create_selector(self, previous: ResolvedDriverRecord | None = None) -> DriverSelector:
        """Return a selector that prefers `previous`, or else the installed driver."""
        return DriverSelector(self.host_class, self.desired, previous or self.installed_driver)

    def get_next_source(self, locks: LockStore) -> str | None:
        """Return the next source to query, or None if the driver in `locks`, the installed one or a result suffices."""
        if self.external_owner or self.error_message or self.desired.state == "absent":
            return None
        locked_driver = locks.get_locked_driver(self.request)
        selector = self.create_selector(locked_driver)
        existing_drivers = filter(None, (locked_driver, self.installed_driver))
        if not locks.should_update_driver and any(map(selector.can_keep, existing_drivers)):
            return None
        best_driver = selector.select_best(self.repository_results)
        if best_driver and selector.evaluate_compatibility(best_driver) == DriverCompatibility.FULL:
            return None
        return next((source for source in selector.eligible_sources if source not in self.repository_results), None)


def plan_drivers(hosts: Mapping[str, DriverHost], locks: LockStore, upgrade: bool) -> Iterator[tuple[str, DriverPlan]]:
    """Yield the name and the plan of each of `hosts`, and record each group's driver in `locks`.

    An installed driver is replaced or removed only if `upgrade` is true.
    """
    groups: dict[DriverRequest, dict[str, DriverHost]] = defaultdict(dict)
    for name, host in hosts.items():
        if host.external_owner:
            plan = _plan_unmanaged_driver(
                host, f"It came from {host.external_owner}, and gpufleet does not replace it."
            )
            yield name, replace(plan, external_owner=host.external_owner)
        elif host.desired.state == "absent":
            yield name, _plan_driver_removal(host, upgrade)
        else:
            groups[host.request][name] = host
    for request, group in groups.items():
        findings: tuple[Finding, ...] = ()
        if group_driver := _resolve_group_driver(list(group.values()), locks):
            try:
                locks.lock_driver(request, group_driver)
            except LockError as error:
                findings = (Finding("error", "not-locked", f"driver: {error.error_message}", error.fix),)
        for name, host in group.items():
            yield name, DriverPlan(findings=findings) if findings else _plan_host_driver(host, group_driver, upgrade)


def plan_undeclared_driver(host_class: HostClass[DriverConfig], facts: HostFacts | None) -> DriverPlan:
    """Return the plan for a host with `facts` whose `host_class` has no GPU or no `gpufleet_driver`: no change."""
    if host_class.current_hardware.gpus and not host_class.current_hardware.driver:
        return DriverPlan(findings=(build_missing_driver_finding(host_class, is_probed=bool(facts and facts.gpus)),))
    return DriverPlan(external_owner=presence.get_external_driver_owner(host_class, facts))


def check_fabric_manager(host_class: HostClass[DriverConfig]) -> Iterator[Finding]:
    """Yield a warning if `host_class` has an eight-GPU Blackwell board and leaves `fabric_manager` unset.

    The NVSwitches of that board are not on the PCI bus, so the probe cannot detect them.
    """
    desired = get_declared_driver(host_class)
    if not (desired and desired.fabric_manager is None and host_class.driver.choice):
        return
    known_gpus = host_class.tables.iter_known_gpus(host_class.current_hardware.gpus)
    gpus = [gpu for gpu in known_gpus if gpu.name.startswith(("B200", "B300"))]
    if len(gpus) == _GPUS_PER_BOARD and not needs_fabric_manager(host_class):
        message = f"A board of {len(gpus)} {gpus[0].name} GPUs runs no CUDA program without Fabric Manager."
        fix = "Set `fabric_manager: true` in gpufleet_driver, install nvlsm and infiniband-diags, and load ib_umad."
        yield Finding("warning", "fabric-manager-missing", message, fix)


def _resolve_group_driver(group: Sequence[DriverHost], locks: LockStore) -> ResolvedDriverRecord | None:
    """Return the driver for `group`: the one in `locks`, else the most common installed, else the best available."""
    locked_driver = locks.get_locked_driver(group[0].request)
    host_counts = Counter(host.installed_driver for host in group if host.installed_driver)
    existing_drivers = sorted(
        host_counts, key=lambda driver: (host_counts[driver], get_numeric_version_key(driver.release)), reverse=True
    )
    if locked_driver:
        existing_drivers.insert(0, locked_driver)
    selectors = {host.host_class: host.create_selector() for host in group}.values()
    kept_driver = next(
        (driver for driver in existing_drivers if all(selector.can_keep(driver) for selector in selectors)), None
    )
    if kept_driver and not locks.should_update_driver:
        return kept_driver
    previous = next(iter(existing_drivers), None)
    available_drivers = (
        host.create_selector(previous).select_best(host.repository_results)
        for host in group
        if host.has_repository_results
    )
    best_driver = min(
        filter(None, available_drivers),
        key=lambda driver: max(selector.evaluate_compatibility(driver) for selector in selectors),
        default=None,
    )
    return best_driver or kept_driver or locked_driver


def _plan_host_driver(host: DriverHost, group_driver: ResolvedDriverRecord | None, upgrade: bool) -> DriverPlan:
    hardware, installed, selector = host.host_class.current_hardware, host.installed_driver, host.create_selector()
    if not host.facts and hardware.driver:
        return _plan_unmanaged_driver(host, "It is left unchanged.")
    if installed and selector.can_keep(installed) and _should_keep_installed(host.desired, installed, group_driver):
        return DriverPlan(installed, is_locked=installed == group_driver, may_replace=upgrade)
    target = group_driver or (None if host.has_repository_results else selector.select_best(None))
    if installed and not upgrade:
        finding = _build_pending_upgrade_finding(host, installed, target)
        return DriverPlan(installed, findings=(finding,), pending_choice=target)
    if not target:
        return DriverPlan(findings=(_build_unavailable_finding(host),) if hardware.os else ())
    error_message = "" if group_driver else host.error_message
    return DriverPlan(target, is_locked=bool(group_driver), may_replace=upgrade, error_message=error_message)


def _build_pending_upgrade_finding(
    host: DriverHost, installed: ResolvedDriverRecord, target: ResolvedDriverRecord | None
) -> Finding:
    """Return the warning that `installed` is not as declared. Recommend an upgrade only if it would accept `target`."""
    if not target:
        unavailable = _build_unavailable_finding(host)
        message, fix = f"Driver {installed} is installed. {unavailable.message}", unavailable.fix
    elif not host.create_selector().supports_gpus(target):
        message = f"Driver {installed} is installed, and the declared {target} cannot drive this host's GPUs."
        fix = _format_alternative(host)
    else:
        message, fix = f"Driver {installed} is installed, and {target} waits for an upgrade.", _UPGRADE_FIX
    return Finding("warning", "driver-differs", message, host.error_message or fix)


def _should_keep_installed(
    desired: DriverSettings, installed: ResolvedDriverRecord, group_driver: ResolvedDriverRecord | None
) -> bool:
    """Return whether a host keeps `installed` instead of changing to `group_driver`.

    Within a branch, a host follows the lock. `auto` never changes a host's branch, kernel module type or source.
    """
    if not group_driver or group_driver.release == installed.release:
        return True
    return desired.version == AUTO and get_driver_branch(group_driver.release) != get_driver_branch(installed.release)


def _plan_driver_removal(host: DriverHost, upgrade: bool) -> DriverPlan:
    if not host.facts or not (host.installed_driver or host.facts.driver_source):
        return DriverPlan()
    if upgrade or not host.facts.driver_packages:
        return DriverPlan(will_remove=True, may_replace=upgrade)
    message = "The driver is declared absent, and its removal waits for an upgrade."
    return DriverPlan(host.installed_driver, findings=(Finding("warning", "driver-differs", message, _UPGRADE_FIX),))


def _plan_unmanaged_driver(host: DriverHost, reason: str) -> DriverPlan:
    """Return a plan that changes nothing. If the driver of `host` is not as declared, it warns and gives `reason`."""
    desired, hardware = host.desired, host.host_class.current_hardware
    if not hardware.driver:
        message = f"This host has no driver, and its installation is left to {host.external_owner}."
        finding = Finding("warning", "driver-differs", message, "Install it that way.")
        return DriverPlan(findings=(finding,) if desired.state == "present" else ())
    matches_version = (
        desired.version == AUTO
        or matches_version_prefix(hardware.driver, desired.version)
        or hardware.driver == get_driver_branch(desired.version)  # gpufleet_hardware may give only the branch
    )
    matches_modules = not hardware.kernel_modules or desired.kernel_modules in (AUTO, hardware.kernel_modules)
    if desired.state == "present" and matches_modules and matches_version:
        return DriverPlan()
    message = (
        f"Driver {hardware.driver} ({hardware.kernel_modules or 'unknown kernel module type'}) is installed, "
        f"and {_format_desired_driver(desired)} is declared. {reason}"
    )
    fix = "Change it the way it was installed, or declare the installed one." if host.external_owner else _UPGRADE_FIX
    return DriverPlan(findings=(Finding("warning", "driver-differs", message, fix),))


def _format_desired_driver(desired: DriverSettings) -> str:
    return "none" if desired.state == "absent" else f"{desired.version} ({desired.kernel_modules})"


def _build_unavailable_finding(host: DriverHost) -> Finding:
    description, fix = _format_desired_driver(host.desired), _format_alternative(host)
    if source_summaries := list(_iter_source_summaries(host)):
        fix += f" The source {'; '.join(source_summaries)}."
    if needs_fabric_manager(host.host_class):
        description += " with Fabric Manager"
        fix += " The source `nvidia` has Fabric Manager; `fabric_manager: false` omits it."
    if host.desired.source != AUTO:
        description += f" from `{host.desired.source}`"
    message = f"There is no driver {description} for {host.host_class.current_hardware.os}."
    return Finding("error", "driver-not-offered", message, fix)


def _iter_source_summaries(host: DriverHost) -> Iterator[str]:
    """Yield a phrase for each source of `host` that lists one release of each branch that it has."""
    selector = host.create_selector()
    for source in DRIVER_SOURCES:
        drivers = selector.iter_available_drivers(source, host.repository_results.get(source))
        if releases_by_branch := {get_driver_branch(driver.release): driver.release for driver in drivers}:
            yield f"`{source}` has {', '.join(releases_by_branch.values())}"


def _format_alternative(host: DriverHost) -> str:
    """Return the fix that declares the installed driver of `host` if it is compatible, else the best available one."""
    selector = DriverSelector(host.host_class, DriverSettings())
    results = {source: result for source, result in host.repository_results.items() if not result.error_message}
    available_drivers = (selector.select_from_source(source, results.get(source)) for source in DRIVER_SOURCES)
    candidates = filter(selector.is_allowed, filter(None, (host.installed_driver, *available_drivers)))
    best_driver = min(candidates, key=selector.evaluate_compatibility, default=None)
    if best_driver and selector.supports_gpus(best_driver):
        return f"Declare {format_driver_declaration(host.host_class, best_driver)}."
    return format_manual_installation(host.host_class) or (
        "Install a driver by other means, and declare `gpufleet_driver: {managed: false}`."
    )
