"""Lists the resources of the nodes in a partition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....module_utils._resources.slurm import gres
from ..._feature_api.fleet_context import FleetContext
from ..._feature_api.host_class import HostClass
from ..._lock.records import HardwareRecord
from . import nodes
from .config import PartitionConfig, SlurmConfig
from .membership import list_partition_hosts


@dataclass(frozen=True)
class NodeCapacity[Config: SlurmConfig = SlurmConfig]:
    """Describes one node, or one type of node if the inventory does not list the nodes."""

    hardware: HardwareRecord
    gpu_types: tuple[str, ...]  # the Slurm type of each GPU or MIG instance
    cpu_count: int | None = None
    memory_mebibytes: int | None = None
    host_class: HostClass[Config] | None = None


def iter_node_capacities[Config: SlurmConfig](
    partition: PartitionConfig, host_class: HostClass[Config], fleet: FleetContext[Config]
) -> Iterator[NodeCapacity[Config]]:
    """Yield the nodes of `partition` whose hardware is known, from `fleet` or from the targets of `host_class`."""
    config, tables = host_class.declaration, host_class.tables
    hosts: Sequence[str]
    if config.slurm and config.slurm.managed:
        hosts, target_hardware = list_partition_hosts(partition, config, fleet.groups), []
    else:
        hosts = fleet.groups.get(partition.group or "", ())
        target_hardware = [*host_class.targets[name] for name in partition.targets]
    for host in hosts:
        if node_class := fleet.host_classes.get(host):
            node = fleet.nodes.get(host)
            gpus = nodes.build_gres_gpus(node_class.current_hardware.gpus, node, tables)
            yield NodeCapacity(
                node_class.hardware,
                tuple(gres.list_gres_types(gpus)),
                cpu_count=node.cpu_count if node else None,
                memory_mebibytes=node.memory_mib if node else None,
                host_class=node_class,
            )
    for hardware in target_hardware:
        yield NodeCapacity(hardware, tuple(nodes.get_gres_type(name, tables) for name in hardware.gpus))
