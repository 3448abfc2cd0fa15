"""Models a managed cluster, from which every host's slurm.conf and gres.conf are generated."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import IPv4Interface, IPv4Network

from ....module_utils._resources.slurm import state
from ....module_utils._resources.slurm.config_text import CONTROLLER_HOST_KEY, NODE_LINE_PREFIX
from ....module_utils._resources.slurm.gres import GresGpuSpec, list_gres_types
from ....module_utils._resources.slurm.groups import GROUP_CACHE_SECONDS
from ..._feature_api.fleet_context import FleetContext
from ..._feature_api.host_class import HostClass
from ..._feature_api.templates import render_template
from ..._lock.records import NodeRecord
from .config import PartitionConfig, SlurmConfig, SlurmSettings
from .membership import list_compute_nodes, list_partition_hosts
from .nodes import build_gres_gpus, get_slurm_node_name

_DEFAULT_SETTINGS = {
    "AuthType": "auth/munge",
    "StateSaveLocation": str(state.STATE_DIRECTORY),
    "SlurmdSpoolDir": str(state.SPOOL_DIRECTORY),
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core_Memory",
    "GresTypes": "gpu",
    "MpiDefault": "none",
    "PropagateResourceLimitsExcept": "MEMLOCK",  # RDMA needs the node's limit, not the login node's
    "EnforcePartLimits": "ANY",  # rejects a job that exceeds the limits of all its partitions, at submission
    "GroupUpdateTime": str(GROUP_CACHE_SECONDS),
    "TreeWidth": "65533",  # no node relays messages, so an outdated slurm.conf affects only its own node
    "DebugFlags": "NO_CONF_HASH",
}
_CGROUP_SETTINGS = {"ProctrackType": "proctrack/cgroup", "TaskPlugin": "task/cgroup,task/affinity"}
_NO_CGROUP_SETTINGS = {"ProctrackType": "proctrack/linuxproc", "TaskPlugin": "task/none"}


@lru_cache(maxsize=64)
def get_managed_cluster(host_class: HostClass[SlurmConfig], fleet: FleetContext[SlurmConfig]) -> SlurmCluster | None:
    """Return the cluster of `host_class` in `fleet`, or None if it declares no managed cluster."""
    config = host_class.declaration
    return SlurmCluster(config.slurm, config, fleet) if config.slurm and config.slurm.managed else None


@dataclass(frozen=True, eq=False)
class SlurmCluster:
    """Describes a managed cluster as `declaration` defines it. Hosts are identified by their inventory names."""

    slurm: SlurmSettings
    declaration: SlurmConfig
    fleet: FleetContext[SlurmConfig]

    @property
    def controller(self) -> str:
        """Return the host that runs slurmctld."""
        return self.slurm.controller or ""

    @cached_property
    def compute_nodes(self) -> tuple[str, ...]:
        """Return the hosts that run slurmd."""
        return list_compute_nodes(self.declaration, self.fleet.groups)

    @cached_property
    def daemon_hosts(self) -> tuple[str, ...]:
        """Return the controller and the compute nodes."""
        return tuple(dict.fromkeys((self.controller, *self.compute_nodes)))

    @cached_property
    def submit_hosts(self) -> tuple[str, ...]:
        """Return the hosts that have the cluster's slurm.conf and run no daemon."""
        daemon_hosts = set(self.daemon_hosts)
        return tuple(
            host
            for host, config in self.fleet.declarations.items()
            if host not in daemon_hosts
            and config.slurm
            and config.slurm.managed
            and config.slurm.controller == self.controller
        )

    @cached_property
    def probed_nodes(self) -> Mapping[str, NodeRecord]:
        """Return the record of each daemon host that was probed in this run or an earlier one."""
        nodes, host_classes = self.fleet.nodes, self.fleet.host_classes
        return {host: nodes[host] for host in self.daemon_hosts if host in nodes and host in host_classes}

    @cached_property
    def peer_nodes(self) -> dict[str, str]:
        """Return the node name of each host except the controller. A submit host has "", or is omitted if unprobed."""
        submit_hosts = {host: "" for host in self.submit_hosts if host in self.fleet.nodes}
        return submit_hosts | {
            host: get_slurm_node_name(host) for host in self.compute_nodes if host != self.controller
        }

    @cached_property
    def unprobed_config_keys(self) -> tuple[str, ...]:
        """Return the keys of the lines in slurm.conf that are placeholders, because their host was never probed."""
        unprobed_hosts = (host for host in self.compute_nodes if host not in self.probed_nodes)
        keys = tuple(NODE_LINE_PREFIX + get_slurm_node_name(host) for host in unprobed_hosts)
        return keys if self.controller in self.probed_nodes else (*keys, CONTROLLER_HOST_KEY, "SlurmUser")

    @property
    def slurm_user(self) -> str:
        """Return the account that runs slurmctld. Only the Debian family's packages create one for it."""
        controller = self.fleet.host_classes.get(self.controller)
        return "root" if controller and controller.system.tool == "dnf" else "slurm"

    def list_node_gpus(self, host: str) -> tuple[GresGpuSpec, ...]:
        """Return the GPUs of `host`, with their Slurm types and MIG layouts."""
        host_class = self.fleet.host_classes[host]
        return build_gres_gpus(host_class.current_hardware.gpus, self.probed_nodes.get(host), host_class.tables)

    @lru_cache(maxsize=64)  # noqa: B019 - a cluster lives as long as the plan's process
    def render_slurm_conf(self, is_confined: bool, has_prolog: bool) -> str:
        """Return slurm.conf for a host that uses cgroups if `is_confined`, and a task prolog if `has_prolog`."""
        controller_host = self.controller
        if node := self.probed_nodes.get(self.controller):
            controller_host = f"{node.hostname}({self._select_node_address(node)})"
        settings = {
            "ClusterName": self.slurm.cluster,
            CONTROLLER_HOST_KEY: controller_host,
            "SlurmUser": self.slurm_user,
            **_DEFAULT_SETTINGS,
            # 2 also resumes a node that an admin set down, but a single machine needs it to recover from a reboot.
            "ReturnToService": "1" if len(self.daemon_hosts) > 1 else "2",
            **(_CGROUP_SETTINGS if is_confined else _NO_CGROUP_SETTINGS),
            **({"TaskProlog": str(state.TASK_PROLOG_PATH)} if has_prolog else {}),
        }
        return render_template(
            "slurm",
            "slurm.conf",
            settings=_format_key_value_pairs(settings, self.slurm.settings),
            nodes=[_format_key_value_pairs(self._build_node_settings(host), {}) for host in self.compute_nodes],
            partitions=[
                _format_key_value_pairs(self._build_partition_settings(partition), partition.settings)
                for partition in self.slurm.partitions
            ],
        )

    def _build_node_settings(self, host: str) -> dict[str, object]:
        node_name = get_slurm_node_name(host)
        gpu_counts = Counter(list_gres_types(self.list_node_gpus(host)) if host in self.fleet.host_classes else ())
        gres = ",".join(f"gpu:{gpu_type}:{count}" for gpu_type, count in gpu_counts.items())
        if not (node := self.probed_nodes.get(host)):
            # With its declared GPUs, Slurm queues the jobs for an unprobed node instead of rejecting them.
            return {"NodeName": node_name, "Gres": gres}
        return {
            "NodeName": node_name,
            "NodeHostname": node.hostname,
            "NodeAddr": self._select_node_address(node),
            "CPUs": node.cpu_count,
            "Sockets": node.sockets,
            "CoresPerSocket": node.cores_per_socket,
            "ThreadsPerCore": node.threads_per_core,
            "RealMemory": node.memory_mib,
            "Features": self.fleet.host_classes[host].current_hardware.arch,
            "Gres": gres,
        }

    def _build_partition_settings(self, partition: PartitionConfig) -> dict[str, object]:
        hosts = list_partition_hosts(partition, self.declaration, self.fleet.groups)
        # Without a default for memory, each job would allocate all of a node's.
        nodes = (self.probed_nodes[host] for host in hosts if host in self.probed_nodes)
        memory_per_cpu = min((node.memory_mib // node.cpu_count for node in nodes), default=None)
        declares_memory = any(
            key.lower().startswith("defmemper") for key in (*partition.settings, *self.slurm.settings)
        )
        return {
            "PartitionName": partition.name,
            "Nodes": ",".join(map(get_slurm_node_name, hosts)),
            "Default": "YES" if partition is self.slurm.default_partition else "NO",
            "MaxTime": partition.max_time or "INFINITE",
            "MaxNodes": partition.max_nodes,
            "DefMemPerCPU": None if declares_memory else memory_per_cpu,
        }

    def _select_node_address(self, node: NodeRecord) -> str:
        """Return the address of `node` on the network that most hosts share, or loopback for a single machine."""
        network = self.slurm.network
        if len(self.daemon_hosts) == 1 and not self.submit_hosts and not network:
            return "127.0.0.1"
        interfaces = map(IPv4Interface, node.ip_addresses)
        if not (candidates := [interface for interface in interfaces if not network or interface.ip in network]):
            return node.hostname
        return str(max(candidates, key=lambda interface: self._network_counts[interface.network]).ip)

    @cached_property
    def _network_counts(self) -> Counter[IPv4Network]:
        addresses = (*node.ip_addresses for node in self.probed_nodes.values())
        return Counter(IPv4Interface(address).network for address in addresses)


def _format_key_value_pairs(defaults: Mapping[str, object], overrides: Mapping[str, str]) -> list[str]:
    """Return `Key=value` for the non-empty `defaults`, and for `overrides`, which replace them case-insensitively."""
    overridden_keys = {key.lower() for key in overrides}
    pairs = {key: str(value) for key, value in defaults.items() if value and key.lower() not in overridden_keys}
    # In slurm.conf, # starts a comment even within quotes.
    escaped_pairs = {key: value.replace("#", r"\#") for key, value in {**pairs, **overrides}.items()}
    return [f'{key}="{value}"' if " " in value else f"{key}={value}" for key, value in escaped_pairs.items()]
