"""Plans the commands for a cluster's users: in /usr/local/bin, or in the prefix in user scope."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ..._feature_api.contexts import PlanContext
from ..._feature_api.fleet_context import FleetContext
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from ..guide import ssh_routes
from ..guide.access_config import AccessConfig
from . import planner
from .config import JobsConfig

GPU_SHELL_COMMAND = "gpu-shell"
COMMAND_DESCRIPTIONS = {
    GPU_SHELL_COMMAND: "a shell on a GPU node; again, to rejoin it",
    "gpu-submit": "submit a job or a script, and follow its log",
    "gpu-mpirun": "run a program on all of your allocation",
    "gpu-serve": "reach jupyter or tensorboard from your own machine",
}

_SYSTEM_BIN_DIRECTORY = PurePosixPath("/usr/local/bin")


def plan_resources(context: PlanContext[JobsConfig]) -> Iterator[Resource[Any]]:
    """Yield the users' commands for the host in `context`, if it belongs to a cluster."""
    config = context.config
    if not config.slurm or (config.scope == "user" and not context.host_class.is_writer):
        return
    prefix = PurePosixPath(context.prefix_settings.prefix)
    partition = config.slurm.default_partition
    template_values = {
        "jobs": planner.get_jobs_directory(prefix),
        "partition": partition.name if partition else "",
        "mpi_variables": planner.MPI_VARIABLES,
        **_get_ssh_template_values(config.access, context.fleet),
    }
    scripts = {name: render_template("jobs", name, **template_values) for name in COMMAND_DESCRIPTIONS}
    if config.scope == "system":
        directories, settings = [_SYSTEM_BIN_DIRECTORY], None
    else:
        directories = [prefix / arch_prefix.arch / "bin" for arch_prefix in context.host_class.arch_prefixes]
        settings = context.prefix_settings
    files = tuple(
        FileSpec(str(directory / name), script, mode=0o755)
        for directory in directories
        for name, script in scripts.items()
    )
    yield Resource(FILES, files, section="commands", settings=settings)


def list_usage_hints(config: JobsConfig) -> Iterable[tuple[str, str]]:
    """Return each command with its description, if `config` declares a cluster."""
    return COMMAND_DESCRIPTIONS.items() if config.slurm else ()


def _get_ssh_template_values(access: AccessConfig | None, fleet: FleetContext[JobsConfig]) -> dict[str, object]:
    """Return the values with which the commands print an `ssh` command line for the user's own machine."""
    routes = ssh_routes.build_ssh_routes(access, fleet.groups) if access else ()
    aliases_by_hostname = {
        _get_hostname(route.host, fleet): route.name
        for route in reversed(routes)  # the first route to a host takes precedence
        if route.host and route.kind in ("login", "node")
    }
    return {
        "ssh_names": dict(sorted(aliases_by_hostname.items())),
        "jump": next((route.name for kind in ("login", "gateway") for route in routes if route.kind == kind), ""),
        "identity_file": (access and access.identity_file) or "",
    }


def _get_hostname(host: str, fleet: FleetContext[JobsConfig]) -> str:
    return fleet.nodes[host].hostname if host in fleet.nodes else host.partition(".")[0]
