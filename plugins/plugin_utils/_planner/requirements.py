"""Collects the requirements to lock, and the hardware that each solution must support."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from ...module_utils._facts.driver_packages import get_driver_branch
from .._feature_api.feature import TargetedRequirement
from .._feature_api.host_class import HostClass
from .._feature_registry import FEATURES, Declaration
from .._lock.records import HardwareRecord, LockRequest, RequirementSpec, TargetRecord


def list_requirements(host_class: HostClass[Declaration]) -> Iterator[TargetedRequirement]:
    """Yield what each feature needs locked for `host_class` and for the prefixes that it fills."""
    for feature in FEATURES:
        yield from feature.list_requirements(host_class)
        for arch_prefix in host_class.arch_prefixes:
            yield from feature.list_prefix_requirements(arch_prefix)


def list_lock_requests(
    host_classes: Iterable[HostClass[Declaration]],
) -> Iterator[tuple[LockRequest, list[HostClass[Declaration]]]]:
    """Yield one request for each requirement and architecture of `host_classes`, with the classes that need it."""
    classes_by_key: dict[tuple[RequirementSpec, str], dict[HostClass[Declaration], None]] = defaultdict(dict)
    hardware_by_key: dict[tuple[RequirementSpec, str], list[HardwareRecord]] = defaultdict(list)
    for host_class in host_classes:
        for requirement, records in list_requirements(host_class):
            classes_by_key[requirement, records[0].arch][host_class] = None
            hardware_by_key[requirement, records[0].arch] += records
    for (requirement, arch), requesting_classes in classes_by_key.items():
        yield (
            LockRequest(
                requirement=requirement, target=_build_solver_target(requirement, hardware_by_key[requirement, arch])
            ),
            list(requesting_classes),
        )


def _build_solver_target(requirement: RequirementSpec, records: Sequence[HardwareRecord]) -> TargetRecord:
    """Return only the properties of `records` that affect the solution of `requirement`, to minimize stale locks."""
    arch, glibc = records[0].arch, min((record.glibc for record in records), key=Version)
    if requirement.kind == "images":
        return TargetRecord(arch=arch)
    if requirement.kind == "tools":
        return TargetRecord(arch=arch, glibc=glibc)
    gpus = tuple(sorted({gpu for record in records for gpu in record.gpus}))
    driver = min((get_driver_branch(record.driver) for record in records if record.driver), key=int, default=None)
    needs_os = any(source.source == "nvidia" and not source.location for source in requirement.component_sources)
    operating_system = (
        min(records, key=lambda record: (Version(record.glibc), record.os or "")).os if needs_os else None
    )
    return TargetRecord(arch=arch, glibc=glibc, gpus=gpus, driver=driver, os=operating_system)
