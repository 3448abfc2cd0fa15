"""Lists the hosts of a declared cluster. It uses only the inventory, so the result is independent of the probes."""

from collections.abc import Mapping, Sequence

from .config import PartitionConfig, SlurmConfig, list_partition_groups

type InventoryGroups = Mapping[str, Sequence[str]]


def list_partition_hosts(partition: PartitionConfig, config: SlurmConfig, groups: InventoryGroups) -> tuple[str, ...]:
    """Return the sorted names of the hosts in `groups` that belong to `partition` of `config`."""
    return tuple(sorted({*groups.get(group, ()) for group in list_partition_groups(partition, config)}))


def list_compute_nodes(config: SlurmConfig, groups: InventoryGroups) -> tuple[str, ...]:
    """Return the sorted names of the hosts in `groups` that run jobs in the cluster of `config`, managed or not."""
    partitions = config.slurm.partitions if config.slurm else ()
    return tuple(sorted({*list_partition_hosts(partition, config, groups) for partition in partitions}))
