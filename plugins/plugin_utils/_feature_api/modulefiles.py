"""Plans the modulefiles, and the `.version` file that sets the default version of each module."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ...module_utils._resources.files.resource import FileSpec
from .resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from .templates import quote_for_tcl, render_template


def plan_modulefiles(prefix: ResolvedArchPrefix, modules: Sequence[EnvironmentModule]) -> Iterator[FileSpec]:
    """Yield the files of `modules` in `prefix`: new modulefiles, then `.version` files, then removals.

    In this order, a `.version` file never names a modulefile that does not exist.
    """
    versions_by_directory: dict[PurePosixPath, list[EnvironmentModule]] = defaultdict(list)
    for module in modules:
        if not module.absent:
            yield FileSpec(str(_get_modulefile_path(prefix, module)), _render_with_arch_dispatch(prefix, module))
        if "/" in module.name:
            versions_by_directory[_get_modulefile_path(prefix, module).parent].append(module)
    yield from (_plan_default_version_file(prefix, path, versions) for path, versions in versions_by_directory.items())
    yield from (FileSpec(str(_get_modulefile_path(prefix, module)), absent=True) for module in modules if module.absent)


def _get_modulefile_path(prefix: ResolvedArchPrefix, module: EnvironmentModule) -> PurePosixPath:
    return (prefix.prefix if module.is_selector else prefix.root) / "modules" / module.name


def _plan_default_version_file(
    prefix: ResolvedArchPrefix, directory: PurePosixPath, versions: Sequence[EnvironmentModule]
) -> FileSpec:
    """Plan the `.version` file in `directory`, without which Lmod would default to the newest of `versions`.

    Unless a version is declared as the default, the file is written once, and replaced only if its version is removed.
    """
    path = str(directory / ".version")
    absent_versions = (PurePosixPath(module.name).name for module in versions if module.absent)
    outdated_markers = tuple(f"ModulesVersion {quote_for_tcl(version)}" for version in absent_versions)
    present_modules = (module for module in versions if not module.absent)
    default_module = max(present_modules, key=lambda module: module.default, default=None)
    if not default_module:
        return FileSpec(path, absent=True, create_only=True, outdated_markers=outdated_markers)
    name = PurePosixPath(default_module.name)
    content = render_template("modules", "version", name=name, prefix=prefix.prefix, yields=not default_module.default)
    return FileSpec(path, content, create_only=not default_module.default, outdated_markers=outdated_markers)


def _render_with_arch_dispatch(prefix: ResolvedArchPrefix, module: EnvironmentModule) -> str:
    """Return the modulefile of `module`. In a multi-architecture `prefix`, it delegates to the host's architecture."""
    if len(prefix.architectures) == 1 or module.is_selector:
        return module.content
    header, separator, body = module.content.partition("\n\n")
    dispatch_code = render_template(
        "modules", "twin", prefix=prefix.prefix, arch=prefix.arch_prefix.arch, name=module.name, body=body
    )
    return f"{header}{separator}{dispatch_code}"
