"""Plans the resources of the role modules: the `module` command and its shell integration."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.prefixes.resource import PREFIXES, PrefixSpec
from ..._feature_api import tools
from ..._feature_api.contexts import PlanContext
from ..._feature_api.feature import TargetedRequirement
from ..._feature_api.host_class import HostClass
from ..._feature_api.resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from ..envs.planner import list_installer_tools
from . import bundles
from .config import ModulesConfig

_PROFILE_SCRIPT = "/etc/profile.d/zz-gpufleet.sh"  # sorts last, so that it detects the site's own `module`
_ZSH_LOGIN_LINE = f"[ ! -r {_PROFILE_SCRIPT} ] || . {_PROFILE_SCRIPT}  # added by gpufleet"
_ZSH_NON_LOGIN_LINE = f'[[ -o login || -z "${{MODULEPATH-}}" ]] || {_ZSH_LOGIN_LINE}'
# zsh inherits no functions and has no BASH_ENV. Debian's, unlike Red Hat's, does not read /etc/profile.d either.
_ZSH_LINES = {
    "/etc/zsh/zprofile": _ZSH_LOGIN_LINE,
    "/etc/zsh/zshenv": _ZSH_NON_LOGIN_LINE,
    "/etc/zshenv": _ZSH_NON_LOGIN_LINE,
}
_CSH_PROFILE_SCRIPTS = ("/etc/profile.d/zz-gpufleet.csh", "/etc/csh/cshrc.d/zz-gpufleet.csh")  # Red Hat's; Debian's
_PREFIX_SCRIPTS = ("batch.sh", "init.sh", "csh-environment.sh", "init.csh")


def list_requirements(host_class: HostClass[ModulesConfig]) -> Iterator[TargetedRequirement]:
    """Yield Lmod and micromamba for each prefix of `host_class` that has modules.

    They are locked even if a host has its own, so that the locks do not depend on which hosts were probed.
    """
    for arch_prefix in host_class.arch_prefixes:
        if arch_prefix.has_modules:
            yield tools.LMOD, arch_prefix.target_hardware
            yield tools.MICROMAMBA, (host_class.hardware,)


def plan_prefix(resolved_prefix: ResolvedArchPrefix[ModulesConfig]) -> Iterator[Resource[Any] | EnvironmentModule]:
    """Yield the `module` command of `resolved_prefix`, its init scripts, the installer tools and the site's modules."""
    prefix, root = resolved_prefix.prefix, resolved_prefix.root
    is_lmod = bool(resolved_prefix.solutions[tools.LMOD].get_package_version("lmod"))
    smoke_test_command = ("lmod/lmod/libexec/lmod", "sh", "--version") if is_lmod else ("bin/tclsh", "/dev/null")
    tool_spec = resolved_prefix.build_prefix_spec(tools.LMOD, *smoke_test_command)
    tool_scripts = ("lmod.lua" if is_lmod else "modulecmd.tcl", "module.sh", "module.csh")
    script_paths = [*(root / "tools" / name for name in tool_scripts), *(prefix / name for name in _PREFIX_SCRIPTS)]
    template_values = {
        "prefix": prefix,
        "mark": f"GPUFLEET_{zlib.crc32(bytes(prefix)):08X}",  # per prefix: a user may have one besides the site's
        "arch": resolved_prefix.arch_prefix.arch,
        "tool": tool_spec.path,
        "is_lmod": is_lmod,
    }
    site_modules = resolved_prefix.declaration.modules
    login_modules = [module.name for module in site_modules if module.at_login and module.state == "present"]
    autoload_script = render_template("modules", "autoload.sh", prefix=prefix)
    files = (
        FileSpec(str(root / "tools/lmod"), link_target=tool_spec.path),
        FileSpec(str(root / "modules/.keep")),
        FileSpec(str(root / "selected"), link_target="modules"),
        FileSpec(str(root / "at-login"), "".join(f"{name}\n" for name in login_modules)),
        *(FileSpec(str(path), render_template("modules", path.name, **template_values)) for path in script_paths),
        *(FileSpec(str(prefix / "sh-functions" / name), autoload_script) for name in ("module", "ml")),
    )
    yield Resource(PREFIXES, (tool_spec, *_plan_installer_prefixes(resolved_prefix)))
    yield Resource(FILES, files)
    yield from bundles.plan_prefix(resolved_prefix)


def _plan_installer_prefixes(resolved_prefix: ResolvedArchPrefix[ModulesConfig]) -> Iterator[PrefixSpec]:
    """Yield the installer tools for `resolved_prefix`. This role runs before all roles that use them."""
    native_prefix = resolved_prefix.native_prefix
    for tool in list_installer_tools(resolved_prefix.arch_prefix):
        if tool in native_prefix.solutions:  # none is locked for a host that only reads the prefix
            yield native_prefix.build_prefix_spec(tool, f"bin/{tool.name}", "--version")


def plan_resources(context: PlanContext[ModulesConfig]) -> Iterator[Resource[Any]]:
    """Yield the login scripts of the host in `context`, which it needs even if another host writes the prefix."""
    if not context.host_class.arch_prefixes or context.config.scope != "system":
        return
    prefix = PurePosixPath(context.prefix_settings.prefix)
    csh_script = render_template("modules", "profile.csh", prefix=prefix)
    files = (
        FileSpec(_PROFILE_SCRIPT, render_template("modules", "profile.sh", prefix=prefix)),
        *(FileSpec(path, csh_script) for path in _CSH_PROFILE_SCRIPTS),
        *(FileSpec(path, f"{line}\n", append=True) for path, line in _ZSH_LINES.items()),
    )
    yield Resource(FILES, files, section="login")


def plan_non_ascii_marker(prefix: PurePosixPath, files: Iterable[FileSpec]) -> Resource[tuple[FileSpec, ...]]:
    """Plan the marker in `prefix` that tells init.sh that a modulefile in `files` is not ASCII. It is never removed."""
    is_ascii = all((file.path + file.content).isascii() for file in files if "/modules/" in file.path)
    return Resource(FILES, () if is_ascii else (FileSpec(str(prefix / "accents")),))
