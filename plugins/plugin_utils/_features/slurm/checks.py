"""Checks a declared cluster against the inventory and the probed hosts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from ipaddress import IPv4Interface

from ....module_utils._facts.home_storage import find_unshared_hosts
from ....module_utils._utils.formatting import format_truncated_list
from ..._config.issues import format_suggestion
from ..._feature_api.contexts import HostClassContext
from ..._findings import Finding
from ..._platforms.systems import get_operating_system
from .cluster import SlurmCluster, get_managed_cluster
from .config import SlurmConfig
from .nodes import get_slurm_node_name

_PER_HOST_KEYS = {"cgroups", "take_over", "nodeset"}


def list_findings(context: HostClassContext[SlurmConfig]) -> Iterator[Finding]:
    """Yield the findings about the partitions of `context`, and about its cluster if that is managed."""
    if not (slurm := context.config.slurm):
        return
    groups = context.fleet.groups
    for partition in slurm.partitions:
        if partition.group and partition.group not in groups:
            message = f"The partition {partition.name} names the group {partition.group}, which the inventory lacks."
            yield Finding("error", "partition-unknown", message, format_suggestion(partition.group, groups))
    if cluster := get_managed_cluster(context.host_class, context.fleet):
        yield from _check_cluster(cluster)


def _check_cluster(cluster: SlurmCluster) -> Iterator[Finding]:
    fleet = cluster.fleet
    if cluster.controller not in fleet.groups.get("all", fleet.declarations):
        message = f"Slurm's controller {cluster.controller} is not in the inventory."
        fix = format_suggestion(cluster.controller, fleet.declarations)
        yield Finding("error", "slurm-controller-unknown", message, fix)
        return
    yield from _check_settings(cluster)
    node_names = {host: get_slurm_node_name(host) for host in cluster.compute_nodes}
    yield from _find_duplicate_names("name in Slurm", node_names)
    yield from _find_duplicate_names("host name", {host: node.hostname for host, node in cluster.probed_nodes.items()})
    yield from _check_network(cluster)
    yield from _check_operating_systems(cluster)
    yield from _check_homes(cluster)


def _check_settings(cluster: SlurmCluster) -> Iterator[Finding]:
    differing_hosts = [
        host
        for host in (*cluster.daemon_hosts, *cluster.submit_hosts)
        if (config := cluster.fleet.declarations.get(host)) is not cluster.declaration
        and _get_cluster_wide_settings(config) != _get_cluster_wide_settings(cluster.declaration)
    ]
    if differing_hosts:
        host_list = format_truncated_list(differing_hosts)
        message = f"gpufleet_slurm is missing or different on {host_list}, which this cluster includes."
        yield Finding("error", "slurm-differs", message, "Set it once, for a group that has all of the cluster.")


def _get_cluster_wide_settings(config: SlurmConfig | None) -> dict[str, object]:
    if not (config and config.slurm):
        return {}
    return {key: value for key, value in vars(config.slurm).items() if key not in _PER_HOST_KEYS}


def _find_duplicate_names(description: str, names_by_host: Mapping[str, str]) -> Iterator[Finding]:
    hosts_by_name = defaultdict(list)
    for host, name in names_by_host.items():
        hosts_by_name[name].append(host)
    for name, hosts in hosts_by_name.items():
        if len(hosts) > 1:
            message = f"{format_truncated_list(hosts)} have the same {description}, {name}."
            yield Finding("error", "slurm-names", message, "Rename one.")


def _check_network(cluster: SlurmCluster) -> Iterator[Finding]:
    network = cluster.slurm.network
    for host, node in cluster.probed_nodes.items():
        if network and not any(IPv4Interface(address).ip in network for address in node.ip_addresses):
            message = f"{host} has no address in {network}."
            yield Finding("error", "slurm-network", message, "Give it one, or correct gpufleet_slurm.network.")


def _check_operating_systems(cluster: SlurmCluster) -> Iterator[Finding]:
    host_classes = cluster.fleet.host_classes
    os_names = {get_operating_system(host_classes[host].current_hardware.os).name for host in cluster.probed_nodes}
    if len(os_names) > 1:
        message = f"The cluster mixes {' and '.join(sorted(os_names))}, whose releases of Slurm may not work together."
        yield Finding("warning", "slurm-releases", message, "Use one OS, or give the controller the newest.")


def _check_homes(cluster: SlurmCluster) -> Iterator[Finding]:
    # Users submit jobs on the controller only if the cluster has no submit host.
    hosts = dict.fromkeys((*(cluster.submit_hosts or [cluster.controller]), *cluster.compute_nodes))
    storage_by_host = {host: cluster.fleet.nodes[host].home_storage for host in hosts if host in cluster.fleet.nodes}
    if len(hosts) > 1 and (unshared_hosts := find_unshared_hosts(storage_by_host)):
        message = (
            f"Home directories on {format_truncated_list(unshared_hosts)} are not shared with the cluster's other "
            "hosts, so a job submitted from a home finds no files there, and its log stays on the node."
        )
        fix = (
            "Mount one file system, such as NFS, at /home on all of them. "
            "If users submit from another shared directory, add slurm-homes-not-shared to gpufleet_accept."
        )
        yield Finding("warning", "slurm-homes-not-shared", message, fix)
