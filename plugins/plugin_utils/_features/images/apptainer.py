"""Selects the Apptainer or Singularity to use. gpufleet installs Apptainer only for machines that have neither."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from ....module_utils._resources.files.resource import FileSpec
from ....module_utils._resources.prefixes.resource import PrefixSpec
from ....module_utils._utils.process import SYSTEM_PATH
from ..._feature_api import tools
from ..._feature_api.arch_prefix import ArchPrefix
from ..._feature_api.feature import TargetedRequirement
from ..._feature_api.host_class import HostClass
from ..._feature_api.resolved_prefix import LockedSolutions, ResolvedArchPrefix
from ..._feature_api.templates import render_template
from ..._findings import Finding
from .config import RUNTIME_NAMES, ApptainerConfig, ImagesConfig

_LAUNCHER_NAME = "gpufleet-apptainer"


def is_apptainer_required(arch_prefix: ArchPrefix[ImagesConfig]) -> bool:
    """Return whether `arch_prefix` declares Apptainer or an image."""
    config = arch_prefix.declaration
    return bool(config.apptainer) or any(image.state == "present" for image in config.images)


def should_install_apptainer(arch_prefix: ArchPrefix[ImagesConfig]) -> bool:
    """Return whether `arch_prefix` needs Apptainer and lets gpufleet install it."""
    settings = _get_apptainer_config(arch_prefix)
    return is_apptainer_required(arch_prefix) and settings.install and not settings.path


def list_requirements(host_class: HostClass[ImagesConfig]) -> Iterator[TargetedRequirement]:
    """Yield Apptainer for the targets of each prefix of `host_class`, and for the host that pulls the images."""
    for arch_prefix in filter(should_install_apptainer, host_class.arch_prefixes):
        yield tools.APPTAINER, arch_prefix.target_hardware
        yield tools.APPTAINER, (host_class.hardware,)


def check_apptainer_availability(
    arch_prefixes: Iterable[ArchPrefix[ImagesConfig]], solutions: LockedSolutions
) -> Iterator[Finding]:
    """Yield a warning for each of `arch_prefixes` for which `solutions` has no Apptainer package."""
    for arch_prefix in filter(should_install_apptainer, arch_prefixes):
        if (solution := solutions[arch_prefix.arch].get(tools.APPTAINER)) and not solution.conda:
            message = f"The conda channel has no Apptainer for {arch_prefix.arch}, so those machines need their own."
            fix = "Install Apptainer or Singularity there, and add this code to gpufleet_accept."
            yield Finding("warning", "apptainer-not-offered", message, fix)


def get_launcher_path(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> PurePosixPath:
    """Return the path of the script in `resolved_prefix` that finds and starts a machine's container runtime."""
    return resolved_prefix.root / "bin" / _LAUNCHER_NAME


def get_apptainer_executable(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> str:
    """Return the executable with which the writer of `resolved_prefix` pulls images, or "" if it has none."""
    if executable := _find_host_executable(resolved_prefix):
        return executable
    native_prefix = resolved_prefix.native_prefix
    return (
        f"{_build_apptainer_prefix(native_prefix).path}/bin/apptainer" if _can_install_apptainer(native_prefix) else ""
    )


def plan_apptainer_prefixes(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> tuple[PrefixSpec, ...]:
    """Return the Apptainer installations for the targets of `resolved_prefix` and for its writer."""
    specs = []
    if _needs_managed_apptainer(resolved_prefix):
        specs.append(_build_apptainer_prefix(resolved_prefix))
    if _can_install_apptainer(resolved_prefix.native_prefix) and not _find_host_executable(resolved_prefix):
        specs.append(_build_apptainer_prefix(resolved_prefix.native_prefix))
    return tuple(dict.fromkeys(specs))


def plan_apptainer_files(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> Iterator[FileSpec]:
    """Yield the launcher of `resolved_prefix`, its aliases, and the symlink to the managed Apptainer."""
    if _needs_managed_apptainer(resolved_prefix):
        installation_path = _build_apptainer_prefix(resolved_prefix).path
        yield FileSpec(str(resolved_prefix.root / "tools/apptainer"), link_target=installation_path)
    script = render_template(
        "images",
        "apptainer.sh",
        path=resolved_prefix.expand_path(_get_apptainer_config(resolved_prefix.arch_prefix).path or ""),
        scratch=resolved_prefix.expand_path(resolved_prefix.declaration.scratch or ""),
        prefix=resolved_prefix.prefix,
        marker=_LAUNCHER_NAME,
        system_path=SYSTEM_PATH,
    )
    launcher_path = get_launcher_path(resolved_prefix)
    yield FileSpec(str(launcher_path), script, mode=0o755)
    for name in RUNTIME_NAMES:
        yield FileSpec(str(launcher_path.with_name(name)), link_target=_LAUNCHER_NAME)


def _get_apptainer_config(arch_prefix: ArchPrefix[ImagesConfig]) -> ApptainerConfig:
    return arch_prefix.declaration.apptainer or ApptainerConfig()


def _can_install_apptainer(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> bool:
    return should_install_apptainer(resolved_prefix.arch_prefix) and bool(
        resolved_prefix.solutions[tools.APPTAINER].conda
    )


def _find_host_executable(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> str:
    if path := _get_apptainer_config(resolved_prefix.arch_prefix).path:
        return resolved_prefix.expand_path(path)
    return next(filter(None, map(resolved_prefix.facts.executables.get, RUNTIME_NAMES)), "")


def _needs_managed_apptainer(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> bool:
    # The executables of other machines are unknown here, and must not determine the contents of a shared prefix.
    has_other_machines = bool(resolved_prefix.declaration.shared or resolved_prefix.declaration.targets)
    return _can_install_apptainer(resolved_prefix) and (
        has_other_machines or not _find_host_executable(resolved_prefix)
    )


def _build_apptainer_prefix(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> PrefixSpec:
    return resolved_prefix.build_prefix_spec(tools.APPTAINER, "bin/apptainer", "version")
