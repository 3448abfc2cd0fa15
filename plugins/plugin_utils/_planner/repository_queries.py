"""Runs the package repository queries that a host's plan depends on. A host that needs no package runs none."""

from collections.abc import Callable
from datetime import date

from ...module_utils._core.host_context import HostSettings
from ...module_utils._facts.host_facts import HostFacts
from ...module_utils._resources.packages.repository_query import RepositoryQuery, RepositoryResult
from .._feature_api.host_class import HostClass
from .._feature_api.host_settings import build_host_settings
from .._feature_registry import Declaration
from .._features.docker.container_toolkit import CONTAINER_TOOLKIT_QUERY_KEY, is_toolkit_missing
from .._features.driver.presence import get_declared_driver
from .._features.driver.selection import DriverHost
from .._lock import LockStore
from .hardware import resolve_hardware


def run_repository_queries(
    declaration: Declaration,
    facts: HostFacts,
    locks: LockStore,
    today: date,
    run_query: Callable[[HostSettings, RepositoryQuery], RepositoryResult],
) -> dict[str, RepositoryResult]:
    """Call `run_query` for each repository that the host with `declaration` and `facts` can need packages from.

    Return the results by driver source, and that of the Container Toolkit under `CONTAINER_TOOLKIT_QUERY_KEY`.
    """
    results: dict[str, RepositoryResult] = {}
    hardware = resolve_hardware(declaration.hardware, facts, None)
    if not hardware or not hardware.gpus:
        return results
    host_class, settings = HostClass(declaration, hardware, today), build_host_settings(declaration, facts)
    system, network = host_class.system, declaration.network
    if declared_driver := get_declared_driver(host_class):
        while source := DriverHost(host_class, declared_driver, facts, results).get_next_source(locks):
            row = next(row for row in system.driver if row.source == source)  # all rows of a source share a repository
            results[source] = run_query(settings, RepositoryQuery(system.build_repository_config(row, network)))
    if is_toolkit_missing(host_class, facts) and system.container_toolkit.packages:
        query = RepositoryQuery(system.build_repository_config(system.container_toolkit, network), keys_only=True)
        results[CONTAINER_TOOLKIT_QUERY_KEY] = run_query(settings, query)
    return results
