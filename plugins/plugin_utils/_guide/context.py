"""The data that the guide's templates receive as `site`. It contains no secret.

A site's own templates read these attributes, so their names are public.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._compatibility import CompatibilityTables, load_tables
from .._feature_api.fleet_context import FleetContext
from .._feature_api.host_settings import get_declared_prefix
from .._feature_registry import Declaration
from .._features.guide.access_config import AccessConfig
from .._features.guide.config import GuideSettings
from .._features.guide.ssh_routes import SshEndpoint, SshRoute, build_ssh_routes
from .._features.jobs import commands
from .._features.macos.config import MacosSettings
from .._features.slurm import partitions
from .._features.slurm.config import PartitionConfig, SlurmSettings
from .._features.slurm.membership import list_partition_hosts
from .._planner import HostPlan
from .catalog import CatalogEntry, build_catalog


class _HostHardware(NamedTuple):
    name: str
    gpus: Sequence[str]
    arch: str
    tables: CompatibilityTables  # for the display names of `gpus`


class GuideError(Exception):
    """An error that prevents generating the guide. Its message includes the fix."""


@dataclass(frozen=True)
class HardwareGroup:
    """Hosts, or nodes of a partition, that have the same GPUs and CPU architecture."""

    names: tuple[str, ...]
    """The inventory host names. In a partition they are sequence numbers, and only their count is meaningful."""
    gpus: str
    """The GPUs of each host, such as `4 x H100`. Empty if the hosts have none."""
    arch: str
    """The CPU architecture: `x86_64` or `aarch64`."""


@dataclass(frozen=True)
class PartitionSummary:
    """A Slurm partition with the hardware of its nodes."""

    partition: PartitionConfig
    """The entry of `gpufleet_slurm.partitions`."""
    machines: tuple[HardwareGroup, ...]
    """The partition's nodes, grouped by hardware."""

    @property
    def has_gpus(self) -> bool:
        """Return whether a node of the partition has a GPU."""
        return any(group.gpus for group in self.machines)


@dataclass(frozen=True)
class GuideContext:
    """The template variable `site`."""

    guide: GuideSettings
    """The value of `gpufleet_guide`, with defaults."""
    access: AccessConfig
    """The value of `gpufleet_access`, with defaults."""
    ways: tuple[SshRoute, ...]
    """All aliases in the users' SSH configuration. `SshRoute` is defined in `_features/guide/ssh_routes.py`."""
    logins: tuple[SshRoute, ...]
    """The entries of `ways` whose `kind` is `login`."""
    machines: tuple[HardwareGroup, ...]
    """The hosts whose hardware is known, grouped by hardware."""
    queues: tuple[PartitionSummary, ...]
    """The Slurm partitions, with the default partition first. Empty without Slurm."""
    init: str
    """The shell command that defines `module`, in user scope or on a Mac. Empty if login shells define it."""
    registry: str
    """The host name of the NGC registry. Empty if no host sets `gpufleet_ngc`."""
    asks_for_key: bool
    """Whether users are prompted for their NGC API key at their first login."""
    docker: frozenset[str]
    """The kinds of Docker access that users have: `rootless`, `group`, both or none."""
    mac: MacosSettings | None
    """The value of `gpufleet_macos`, or None if no host sets it."""
    mac_logins: tuple[SshRoute, ...]
    """The entries of `logins` whose host is a Mac."""
    has: Mapping[str, tuple[CatalogEntry, ...]]
    """The available software by variable name without `gpufleet_`, such as `envs`, `images` and `jobs`.

    The key `pull` has the images of `gpufleet_docker.pull`. `CatalogEntry` is defined in `catalog.py`.
    """


def build_guide_context(
    fleet: FleetContext[Declaration], plans: Mapping[str, HostPlan], endpoints: Mapping[str, SshEndpoint]
) -> GuideContext:
    """Return the template data for `fleet`, with the versions in `plans` and the SSH addresses in `endpoints`."""
    declarations = list({id(declaration): declaration for declaration in fleet.declarations.values()}.values())
    access = _require_common_value("access", [declaration.access for declaration in declarations]) or AccessConfig()
    slurm = _require_common_value("slurm", [declaration.slurm for declaration in declarations])
    gpu_shell = commands.GPU_SHELL_COMMAND if slurm else None
    manual_init = next(
        (declaration for declaration in declarations if declaration.scope == "user" or declaration.macos), None
    )
    init_command = f"source {get_declared_prefix(manual_init)}/init.sh" if manual_init else ""
    routes = build_ssh_routes(
        access,
        fleet.groups,
        endpoints,
        logins=_list_login_hosts(fleet, slurm),
        gpu_shell=f"{init_command}; {gpu_shell}" if gpu_shell and init_command else gpu_shell,
    )
    login_routes = tuple(route for route in routes if route.kind == "login")
    ngc_declarations = [declaration for declaration in declarations if "ngc" in declaration.model_fields_set]
    return GuideContext(
        guide=_require_common_value("guide", [declaration.guide for declaration in declarations]) or GuideSettings(),
        access=access,
        ways=routes,
        logins=login_routes,
        machines=tuple(_group_by_hardware(_iter_host_hardware(fleet, plans))),
        queues=tuple(_summarize_partitions(fleet, slurm)) if slurm else (),
        init=init_command,
        registry=ngc_declarations[0].ngc.registry if ngc_declarations else "",
        asks_for_key=any(declaration.ngc.ask_at_login for declaration in ngc_declarations),
        docker=frozenset(
            str(user.docker) for declaration in declarations for user in declaration.users if user.has_docker
        ),
        mac=_require_common_value("macos", [declaration.macos for declaration in declarations]),
        mac_logins=tuple(
            route for route in login_routes if getattr(fleet.declarations.get(route.host or ""), "macos", None)
        ),
        has=build_catalog(fleet, plans, login_routes),
    )


def _require_common_value[Value](variable: str, values: Sequence[Value | None]) -> Value | None:
    """Return the value of `variable` that is set in `values`, if any. Raise GuideError if two differ."""
    first_value = next(filter(None, values), None)
    if any(value and value != first_value for value in values):
        raise GuideError(f"Hosts differ in gpufleet_{variable}, and a guide is for one site. Choose one with --limit.")
    return first_value


def _list_login_hosts(fleet: FleetContext[Declaration], slurm: SlurmSettings | None) -> list[str]:
    """Return all hosts, or with `slurm` its login hosts: preferably neither compute nodes nor the controller."""
    hosts = list(fleet.declarations)
    if not slurm:
        return hosts
    members = [name for name in hosts if fleet.declarations[name].slurm]
    declaration = fleet.declarations[members[0]]
    nodes = {
        name for partition in slurm.partitions for name in list_partition_hosts(partition, declaration, fleet.groups)
    }
    non_nodes = [name for name in members if name not in nodes]
    return [name for name in non_nodes if name != slurm.controller] or non_nodes or [slurm.controller or members[0]]


def _summarize_partitions(fleet: FleetContext[Declaration], slurm: SlurmSettings) -> Iterator[PartitionSummary]:
    member_class = next(filter(lambda host_class: host_class.declaration.slurm, fleet.host_classes.values()), None)
    for partition in sorted(slurm.partitions, key=lambda partition: partition != slurm.default_partition):
        nodes: list[_HostHardware] = []
        if member_class:
            nodes += (
                _HostHardware(str(index), capacity.hardware.gpus, capacity.hardware.arch, member_class.tables)
                for index, capacity in enumerate(partitions.iter_node_capacities(partition, member_class, fleet))
            )
        yield PartitionSummary(partition, tuple(_group_by_hardware(nodes)))


def _iter_host_hardware(fleet: FleetContext[Declaration], plans: Mapping[str, HostPlan]) -> Iterator[_HostHardware]:
    for name, declaration in fleet.declarations.items():
        if host_class := fleet.host_classes.get(name):
            yield _HostHardware(name, host_class.hardware.gpus, host_class.hardware.arch, host_class.tables)
        elif declaration.macos:
            yield _HostHardware(name, plans[name].resolved["gpus"], "x86_64", load_tables(declaration.tables))


def _group_by_hardware(hosts: Iterable[_HostHardware]) -> Iterator[HardwareGroup]:
    names_by_hardware = defaultdict(list)
    for name, gpus, arch, tables in hosts:
        counts = Counter(tables.get_gpu_name(gpu) for gpu in gpus)
        names_by_hardware[", ".join(f"{count} x {gpu}" for gpu, count in counts.items()), arch].append(name)
    return (HardwareGroup(tuple(names), gpus, arch) for (gpus, arch), names in names_by_hardware.items())
