"""Plans the resources of the role docker."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from ....module_utils._facts.host_facts import GPU_RUNTIME_HOOK, HostFacts
from ....module_utils._resources.docker.daemon import DOCKER_DAEMON, DockerDaemonSpec
from ....module_utils._resources.docker.images import DOCKER_IMAGES, DockerImageSpec
from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.packages.resource import PACKAGES, PackagesSpec
from ....module_utils._resources.prefixes.resource import PREFIXES
from ....module_utils._utils.errors import HostError
from ..._feature_api import tools
from ..._feature_api.arch_prefix import ArchPrefix
from ..._feature_api.contexts import PlanContext
from ..._feature_api.feature import TargetedRequirement
from ..._feature_api.host_class import HostClass
from ..._feature_api.resolved_prefix import ResolvedArchPrefix
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from ..._lock.image_reference import ParsedImageReference
from ..._lock.records import RequirementSpec
from ..ngc.config import find_site_credential
from .config import DockerConfig, DockerSettings
from .rootless import list_rootless_packages, plan_rootless_files

_GPU_DAEMON_SETTINGS = {"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}, "features": {"cdi": True}}
_COMPOSE_PLUGIN_PATH = "/usr/local/lib/docker/cli-plugins/docker-compose"
_NVIDIA_DOCKER_PATH = "/usr/local/bin/nvidia-docker"


def list_requirements(host_class: HostClass[DockerConfig]) -> Iterator[TargetedRequirement]:
    """Yield the requirements of the images that `host_class` pulls, and of Compose."""
    requirements = _list_image_requirements(host_class.declaration)
    if host_class.declaration.has_docker:
        requirements += [tools.COMPOSE, tools.MICROMAMBA]
    for requirement in requirements:
        yield requirement, (host_class.hardware,)


def plan_resources(context: PlanContext[DockerConfig]) -> Iterator[Resource[Any]]:
    """Yield the Docker resources of the host in `context`. An engine or toolkit from another source is kept."""
    config, facts, system = context.config, context.facts, context.host_class.system
    if not config.has_docker:
        return
    engine_packages = _list_engine_packages(context.host_class, facts)
    packages = PackagesSpec(
        (*engine_packages, *list_rootless_packages(context.host_class, facts)),
        system.build_repository_config(system.docker, config.network),
        services=("docker",) if engine_packages else (),
    )
    has_runtime_hook = GPU_RUNTIME_HOOK in facts.executables
    if context.container_toolkit.is_managed:
        repository_config = system.build_repository_config(system.container_toolkit, config.network)
        toolkit_packages = () if has_runtime_hook else system.container_toolkit.packages
        yield Resource(PACKAGES, PackagesSpec(toolkit_packages, repository_config))

    has_gpu_runtime = context.container_toolkit.is_managed or (bool(facts.gpus) and has_runtime_hook)
    default_settings = _GPU_DAEMON_SETTINGS if has_gpu_runtime else {}
    settings = dict((config.docker or DockerSettings()).daemon)
    yield Resource(DOCKER_DAEMON, DockerDaemonSpec(settings, default_settings, packages, restore=bool(config.docker)))

    local_prefix = ResolvedArchPrefix(
        ArchPrefix(facts.arch, config, {}), facts, context.solutions, PurePosixPath(context.settings.prefix)
    )
    files = []
    if not ((engine_packages and system.has_compose) or "docker-compose" in facts.executables):
        compose_prefix = local_prefix.build_prefix_spec(tools.COMPOSE, "bin/docker-compose", "version")
        files.append(FileSpec(_COMPOSE_PLUGIN_PATH, link_target=f"{compose_prefix.path}/bin/docker-compose"))
        yield Resource(PREFIXES, (compose_prefix,))
    if has_gpu_runtime:
        script = render_template("docker", "nvidia-docker.sh")
        files.append(FileSpec(_NVIDIA_DOCKER_PATH, script, mode=0o755, create_only=True))
    images = tuple(_build_image_spec(local_prefix, requirement) for requirement in _list_image_requirements(config))
    yield Resource(FILES, (*files, *plan_rootless_files(config, facts, default_settings, images)))
    yield Resource(DOCKER_IMAGES, images)


def _list_engine_packages(host_class: HostClass[DockerConfig], facts: HostFacts) -> tuple[str, ...]:
    """Return the packages of Docker Engine, or nothing if the host with `facts` has an engine from another source."""
    package_names = host_class.system.docker.packages
    if "dockerd" in facts.executables:
        return () if set(package_names).isdisjoint(facts.docker_engines) else package_names
    if not package_names:
        raise HostError(
            f"gpufleet has no Docker for {host_class.hardware.os}. Install Docker Engine; gpufleet then uses it."
        )
    return package_names


def _list_image_requirements(config: DockerConfig) -> list[RequirementSpec]:
    references = dict.fromkeys(config.docker.pull if config.docker else ())
    return [RequirementSpec(kind="images", name=reference, source=reference) for reference in references]


def _build_image_spec(
    resolved_prefix: ResolvedArchPrefix[DockerConfig], requirement: RequirementSpec
) -> DockerImageSpec:
    reference = ParsedImageReference.parse(requirement.name)
    record = resolved_prefix.solutions[requirement].image
    assert record, "the solution of an image contains its digest"
    pinned_reference = f"{reference.registry}/{reference.repository}@{record.digest}"
    credential = find_site_credential(resolved_prefix.declaration, reference.registry)
    return DockerImageSpec(requirement.name, pinned_reference, record.size, credential)
