"""Decides whether NVIDIA's Container Toolkit is installed on a host."""

from collections.abc import Mapping

from ....module_utils._facts.host_facts import GPU_RUNTIME_HOOK, HostFacts
from ....module_utils._resources.packages.repository_query import RepositoryResult
from ..._feature_api.contexts import ContainerToolkitPlan
from ..._feature_api.host_class import HostClass
from .config import DockerConfig, DockerSettings

CONTAINER_TOOLKIT_QUERY_KEY = "container_toolkit"  # the key of its result among a host's repository results


def is_toolkit_requested(host_class: HostClass[DockerConfig]) -> bool:
    """Return whether `host_class` has Docker and a GPU, and does not disable the toolkit."""
    config = host_class.declaration
    is_enabled = (config.docker or DockerSettings()).container_toolkit
    return config.has_docker and is_enabled and bool(host_class.current_hardware.gpus)


def is_toolkit_missing(host_class: HostClass[DockerConfig], facts: HostFacts) -> bool:
    """Return whether `host_class` requests the toolkit and the host with `facts` lacks it."""
    return is_toolkit_requested(host_class) and GPU_RUNTIME_HOOK not in facts.executables


def plan_container_toolkit(
    host_class: HostClass[DockerConfig], facts: HostFacts, repository_results: Mapping[str, RepositoryResult]
) -> ContainerToolkitPlan:
    """Return the toolkit plan for the host of `host_class` that has `facts` and `repository_results`.

    A toolkit that cannot be installed is skipped without an error, because Docker is useful without it.
    """
    is_missing = is_toolkit_missing(host_class, facts)
    skip_reason = _get_skip_reason(host_class, repository_results) if is_missing else ""
    will_install = is_missing and not skip_reason
    return ContainerToolkitPlan(
        is_managed=is_toolkit_requested(host_class) and not skip_reason,
        will_install=will_install,
        is_available=will_install or GPU_RUNTIME_HOOK in facts.executables,
        skip_reason=skip_reason,
    )


def _get_skip_reason(host_class: HostClass[DockerConfig], repository_results: Mapping[str, RepositoryResult]) -> str:
    if not host_class.system.container_toolkit.packages:
        return "Install NVIDIA's Container Toolkit, and run again."
    result = repository_results.get(CONTAINER_TOOLKIT_QUERY_KEY)
    if result and result.error_message:
        return f"{result.error_message} To skip the toolkit, set gpufleet_docker.container_toolkit to false."
    return ""
