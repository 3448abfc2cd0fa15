"""Plans the resources of the role driver: the packages of the selected driver, and DCGM."""

from collections.abc import Iterator
from typing import Any, Literal, cast

from ....module_utils._facts.host_facts import HostFacts
from ....module_utils._resources.driver.resource import DRIVER
from ....module_utils._resources.driver.transaction import DriverSpec
from ....module_utils._resources.packages.resource import PACKAGES, PackagesSpec
from ....module_utils._resources.packages.transactions import NVIDIA_REPOSITORY_NAME, RepositoryConfig
from ....module_utils._utils.errors import HostError
from ....module_utils._utils.versions import get_major_minor
from ..._feature_api.contexts import PlanContext
from ..._feature_api.host_class import HostClass
from ..._feature_api.resource import Resource
from ..._lock.records import ResolvedDriverRecord
from ..._platforms.systems import DriverPackagesRow, PackageSetRow, format_driver_package_name
from .config import DriverConfig
from .presence import needs_fabric_manager

_DCGM_SERVICES = ("nvidia-dcgm-exporter", "nvidia-dcgm")
_LEGACY_GPU_CUDA_MAJOR = "12"  # a GPU that CUDA 13 has dropped also needs DCGM's packages for this version


def plan_resources(context: PlanContext[DriverConfig]) -> Iterator[Resource[Any]]:
    """Yield the driver and the DCGM packages of the host in `context`."""
    host_class = context.host_class
    plan = host_class.driver
    if plan.error_message:
        raise HostError(plan.error_message)
    if plan.will_remove:
        repository_config = RepositoryConfig(host_class.system.tool)
        yield Resource(
            DRIVER, DriverSpec(repository_config, "absent", source="none", allow_replace_loaded=plan.may_replace)
        )
    elif plan.choice:
        yield Resource(DRIVER, _build_driver_spec(host_class, context.facts, plan.choice))
    # An upgrade drains each host that has changes, which DCGM does not justify.
    if not plan.may_replace and (dcgm_packages := _plan_dcgm_packages(host_class, context.facts)):
        yield Resource(PACKAGES, dcgm_packages)


def _build_driver_spec(
    host_class: HostClass[DriverConfig], facts: HostFacts, driver: ResolvedDriverRecord
) -> DriverSpec:
    system = host_class.system

    def is_installed(row: DriverPackagesRow) -> bool:
        return facts.driver_packages.get(row.list_package_names(driver)[0]) == driver.release

    # DKMS rows come first, because their packages also install those of the signed row.
    rows = sorted(system.list_driver_rows(driver), key=lambda row: row.signed)
    row = next(filter(is_installed, rows), None) or min(rows, key=lambda row: row.signed != facts.secure_boot)
    package_names, companions = row.list_package_names(driver), row.companions
    if is_installed(row) and not facts.driver_source:  # hold the packages that the admin installed, and add none
        package_names, companions = package_names[:1], ()
    fabric_package = system.find_fabric_manager_package(driver) if needs_fabric_manager(host_class) else None
    kernel_series = get_major_minor(facts.kernel)
    kernel_package = "kernel" if kernel_series == "6.1" else f"kernel{kernel_series}"  # as Amazon Linux names it
    per_kernel_packages = tuple(
        format_driver_package_name(pattern.replace("{kernel_package}", kernel_package), driver)
        for pattern in (*system.per_kernel, *row.per_kernel)
    )
    return DriverSpec(
        repository_config=system.build_repository_config(row, host_class.declaration.network),
        version=driver.release,
        kernel_modules=cast(Literal["open", "proprietary"], driver.kernel_modules),
        source=cast(Literal["distro", "nvidia"], driver.source),
        packages=(*package_names, fabric_package) if fabric_package else package_names,
        unversioned_packages=(*companions, *system.for_holds),
        headers_package="" if row.signed else system.headers,
        per_kernel_packages=per_kernel_packages,
        services=("nvidia-fabricmanager",) if fabric_package else (),
        allow_replace_loaded=host_class.driver.may_replace,
    )


def _plan_dcgm_packages(host_class: HostClass[DriverConfig], facts: HostFacts) -> PackagesSpec | None:
    settings, hardware, tables = host_class.declaration.gpu, host_class.hardware, host_class.tables
    if not (settings and hardware.gpus):
        return None
    if not (settings.dcgm or settings.exporter):
        return PackagesSpec((), optional_services=_DCGM_SERVICES)
    if not hardware.driver:
        return None
    repository_config = host_class.system.build_repository_config(
        PackageSetRow(repositories=(NVIDIA_REPOSITORY_NAME,)), host_class.declaration.network
    )
    if not repository_config.repositories:
        raise HostError(
            f"gpufleet has no DCGM for {hardware.os}. Install it by other means, and disable it in gpufleet_gpu."
        )
    max_cuda = tables.find_max_cuda(hardware.driver) or str(tables.branches[-1].cuda)
    cuda_majors = [max_cuda.partition(".")[0]]
    if cuda_majors[0] > _LEGACY_GPU_CUDA_MAJOR and host_class.has_legacy_gpus:
        cuda_majors.insert(0, _LEGACY_GPU_CUDA_MAJOR)
    package_names = [
        f"datacenter-gpu-manager-4{variant}-cuda{major}" for major in cuda_majors for variant in ("", "-proprietary")
    ]
    services = ["nvidia-dcgm"]
    if settings.exporter:
        package_names.append("datacenter-gpu-manager-exporter")
        services.append("nvidia-dcgm-exporter")
    return PackagesSpec(
        tuple(package_names),
        repository_config,
        services=tuple(services),
        start_at_next_boot=not facts.loaded_driver,
        optional_services=_DCGM_SERVICES,
    )
