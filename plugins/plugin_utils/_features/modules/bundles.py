"""Plans the modules in `gpufleet_modules`: architecture selectors, bundles and tools."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from string import Template
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.prefixes.resource import PREFIXES
from ..._feature_api.arch_prefix import ArchPrefix
from ..._feature_api.feature import TargetedRequirement
from ..._feature_api.resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from ..._feature_api.resource import Resource
from ..._feature_api.templates import quote_for_tcl, render_template
from ..._lock.records import RequirementSpec
from .config import ModulesConfig, SiteModuleConfig, split_path_extension


@dataclass(frozen=True)
class ModulefileDirective:
    """Describes one modulefile command that sets or extends an environment variable."""

    command: str
    variable: str
    value: str  # a quoted Tcl word
    referenced_variables: tuple[str, ...]  # the environment variables that `value` expands


def get_module_requirement(module: SiteModuleConfig) -> RequirementSpec:
    """Return the requirement that locks the conda packages of `module`."""
    return RequirementSpec(kind="tools", name=f"module-{module.name}", conda=tuple(sorted(set(module.conda))))


def list_prefix_requirements(arch_prefix: ArchPrefix[ModulesConfig]) -> Iterator[TargetedRequirement]:
    """Yield the requirement of each module in `arch_prefix` that has conda packages."""
    for module in arch_prefix.declaration.modules:
        if module.conda and module.state == "present":
            yield get_module_requirement(module), arch_prefix.get_target_hardware(module)


def plan_prefix(resolved_prefix: ResolvedArchPrefix[ModulesConfig]) -> Iterator[Resource[Any] | EnvironmentModule]:
    """Yield the site's modules in `resolved_prefix`, with their conda prefixes and program wrappers."""
    root = resolved_prefix.root
    specs, files, modules = [], [], []
    for module in resolved_prefix.declaration.modules:
        requirement = get_module_requirement(module)
        has_packages = bool(module.conda) and module.state == "present"
        environment_path = str(root / "envs" / module.env) if module.env else ""
        if has_packages:
            specs.append(resolved_prefix.build_prefix_spec(requirement))
            environment_path = specs[-1].path
        # The symlink tells `prune` that the generation is live.
        files.append(
            FileSpec(str(root / "tools" / requirement.name), link_target=environment_path, absent=not has_packages)
        )
        bin_directory = f"{environment_path}/bin" if environment_path else ""
        if module.programs:
            checksum = zlib.crc32(" ".join(module.programs).encode())
            wrapper_directory = str(root / "programs" / f"{module.name}-{checksum:08x}")
            files += _plan_wrapper_files(module, wrapper_directory, bin_directory)
            bin_directory = wrapper_directory
        hidden_modulefile, environment_module = _plan_modulefiles(resolved_prefix, module, bin_directory)
        files.append(hidden_modulefile)
        modules.append(environment_module)
    yield Resource(PREFIXES, tuple(specs))
    yield Resource(FILES, tuple(files))
    yield from modules


def _plan_wrapper_files(module: SiteModuleConfig, wrapper_directory: str, bin_directory: str) -> Iterator[FileSpec]:
    if module.state == "absent":
        return  # running jobs may need the existing wrappers, so only `prune` removes them
    for name in module.programs:
        script = render_template("modules", "program.sh", folder=bin_directory, name=name)
        yield FileSpec(f"{wrapper_directory}/{name}", script, mode=0o755)


def _plan_modulefiles(
    resolved_prefix: ResolvedArchPrefix[ModulesConfig], module: SiteModuleConfig, bin_directory: str
) -> tuple[FileSpec, EnvironmentModule]:
    """Return the hidden modulefile of `module`, and its visible module, which puts `bin_directory` on PATH.

    Lmod evaluates a whole modulefile before it loads the modules that it names. So if the directives may refer to the
    variables of those modules, they go in the hidden modulefile, which is loaded last. Otherwise that file is absent.
    """
    is_absent = module.state == "absent"
    description = " ".join(module.about.split()) or _format_module_description(module)
    render_bundle = partial(
        render_template, "modules", "bundle", about=description, name=module.name, prefix=resolved_prefix.prefix
    )
    directives = list(_iter_modulefile_directives(module))
    is_deferred = bool(module.loads) and any(directive.referenced_variables for directive in directives)
    hidden_name = "." + module.name.replace("/", "%")
    hidden_modulefile = FileSpec(
        str(resolved_prefix.root / "modules" / hidden_name),
        render_bundle(arch=None, path="", loads=(), settings=directives),
        absent=is_absent or not is_deferred,
    )
    content = render_bundle(
        arch=module.arch,
        path=bin_directory,
        loads=(*module.loads, hidden_name) if is_deferred else module.loads,
        settings=[] if is_deferred else directives,
    )
    return hidden_modulefile, EnvironmentModule(
        module.name, description, content, module.default, is_absent, is_selector=bool(module.arch)
    )


def _format_module_description(module: SiteModuleConfig) -> str:
    if module.arch:
        return f"Selects the modules for {module.arch}"
    return ", ".join([*(module.programs or module.conda), *module.loads, *module.environment]) or module.name


def _iter_modulefile_directives(module: SiteModuleConfig) -> Iterator[ModulefileDirective]:
    for name, value in module.environment.items():
        prepended, appended = split_path_extension(name, value)
        values = {"prepend-path": prepended, "append-path": appended} if prepended or appended else {"setenv": value}
        for command, text in values.items():
            if text or command == "setenv":
                yield ModulefileDirective(command, name, _quote_tcl_word(text), tuple(Template(text).get_identifiers()))


def _quote_tcl_word(text: str) -> str:
    """Return `text` as a Tcl word in which only its references to environment variables are expanded."""
    template = Template(text)
    # No value contains NUL, so it can delimit the variable names, which then have the odd indexes.
    parts = template.substitute({name: f"\0{name}\0" for name in template.get_identifiers()}).split("\0")
    quoted_parts = (f"$env({part})" if index % 2 else quote_for_tcl(part)[1:-1] for index, part in enumerate(parts))
    return f'"{"".join(quoted_parts)}"'
