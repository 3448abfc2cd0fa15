"""Plans the conda with which users create their own environments."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.prefixes.contents import CA_BUNDLE_PATH
from ....module_utils._resources.prefixes.resource import PREFIXES, PrefixSpec
from ..._config.environment_files import CONDA_FORGE
from ..._feature_api import tools
from ..._feature_api.arch_prefix import ArchPrefix
from ..._feature_api.feature import TargetedRequirement
from ..._feature_api.resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from . import package_sources
from .config import CONDA_ROOT_NAMES, EnvsConfig
from .planner import derive_prefix_variant


def list_prefix_requirements(arch_prefix: ArchPrefix[EnvsConfig]) -> Iterator[TargetedRequirement]:
    """Yield the requirement of conda for each conda module in `arch_prefix`."""
    for conda in arch_prefix.declaration.conda:
        if conda.state == "present":
            yield tools.CONDA, arch_prefix.get_target_hardware(conda)


def plan_prefix(resolved_prefix: ResolvedArchPrefix[EnvsConfig]) -> Iterator[Resource[Any] | EnvironmentModule]:
    """Yield the conda installation of `resolved_prefix`, with its configuration, scripts and modules."""
    config = resolved_prefix.declaration
    yield from (EnvironmentModule(conda.name, "", "", absent=True) for conda in config.conda if conda.state == "absent")
    if not (module_names := [conda.name for conda in config.conda if conda.state == "present"]):
        return
    spec = resolved_prefix.build_prefix_spec(tools.CONDA, "bin/conda", "--version")
    if config.network.ca_bundle:
        spec = replace(derive_prefix_variant(spec, [config.network.ca_bundle]), ca_bundle_path=CA_BUNDLE_PATH)
    condarc = render_template("envs", "condarc", settings=_build_condarc_settings(resolved_prefix, spec))
    scripts = (
        FileSpec(f"{spec.path}/condabin/{name}", render_template("envs", "conda.sh", path=spec.path, then=subcommand))
        for name, subcommand in (("conda.sh", None), ("activate", "activate"), ("deactivate", "deactivate"))
    )
    yield Resource(PREFIXES, (spec,))
    yield Resource(FILES, (FileSpec(f"{spec.path}/.condarc", condarc), *scripts))

    version = resolved_prefix.solutions[tools.CONDA].get_package_version("conda")
    description = f"conda {version} with {CONDA_FORGE}, for your own environments"
    pip_variables = package_sources.get_pip_variables(config.network, spec)
    content = render_template(
        "envs", "conda_modulefile", about=description, path=spec.path, pip_variables=pip_variables
    )
    yield from (EnvironmentModule(name, description, content) for name in module_names)


def _build_condarc_settings(resolved_prefix: ResolvedArchPrefix[EnvsConfig], spec: PrefixSpec) -> dict[str, str]:
    """Return the `.condarc` values as JSON. They keep users' files out of `spec.path`, even if it is writable."""
    network, envs_directory = resolved_prefix.declaration.network, resolved_prefix.root / "envs"
    settings: dict[str, Any] = {
        "channels": [CONDA_FORGE],
        "envs_dirs": ["~/.conda/envs", str(envs_directory)],
        "pkgs_dirs": ["~/.conda/pkgs"],
        "notify_outdated_conda": False,
    }
    for env in resolved_prefix.declaration.envs:
        if env.name in CONDA_ROOT_NAMES and env.state == "present":
            settings["root_prefix"] = str(envs_directory / env.name)
    if network.mirrors.conda:
        settings["custom_multichannels"] = {CONDA_FORGE: [network.mirrors.conda]}
    if proxy := package_sources.get_proxy(network, network.mirrors.conda):
        settings["proxy_servers"] = {"http": proxy, "https": proxy}
    if spec.ca_bundle_path:
        settings["ssl_verify"] = f"{spec.path}/{spec.ca_bundle_path}"
    return {name: json.dumps(value) for name, value in settings.items()}
