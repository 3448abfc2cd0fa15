"""Describes each host of a managed cluster to Slurm, from this run's facts or else from the last recorded ones."""

import re
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import IPv4Address

from ....module_utils._facts.home_storage import DEFAULT_HOME, LOCAL
from ....module_utils._facts.host_facts import HostFacts
from ....module_utils._facts.node_resources import NodeResources
from ....module_utils._resources.gpu.original_settings import parse_layout
from ....module_utils._resources.slurm.gres import GresGpuSpec
from ..._compatibility import CompatibilityTables, UnknownGpuError
from ..._lock.records import NodeRecord
from ..gpu.layouts import get_mig_layouts
from .config import SlurmConfig

_GPU_BRAND_WORDS = {"nvidia", "geforce", "tesla", "quadro"}
_GPU_MODEL_SUFFIXES = {"ti", "super", "ada"}
_JOB_MEMORY_FRACTION, _MIN_MEMORY_FRACTION, _MAX_MEMORY_FRACTION = 0.95, 0.9, 0.99  # of a node's total memory


def iter_probed_nodes(
    declarations: Mapping[str, SlurmConfig],
    facts_by_host: Mapping[str, HostFacts],
    previous_nodes: Mapping[str, NodeRecord],
    upgrade: bool,
) -> Iterator[tuple[str, NodeRecord]]:
    """Yield the name and the new record of each host in `facts_by_host` that belongs to a managed cluster.

    `previous_nodes` are the locked records. With `upgrade`, a running node gets the MIG layouts in `declarations`.
    """
    for host, config in declarations.items():
        facts = facts_by_host.get(host)
        if config.slurm and config.slurm.managed and facts and (resources := facts.resources):
            previous = previous_nodes.get(host)
            node = NodeRecord(
                hostname=re.sub(r"[^\w-]", "-", resources.hostname),
                ip_addresses=resources.ip_addresses,
                sockets=resources.sockets,
                cores_per_socket=resources.cores_per_socket,
                threads_per_core=resources.threads_per_core,
                memory_mib=_compute_real_memory(resources.memory_mib, previous),
                mig=_resolve_mig_layouts(config, resources, len(facts.gpus), previous, upgrade),
                home_storage=_get_home_storage(config, resources),
            )
            yield host, node


def _get_home_storage(config: SlurmConfig, resources: NodeResources) -> str:
    """Classify the homes of the users in `config`: local if any is. An account yet to be created gets the default."""
    default_storage = resources.home_storage.get(DEFAULT_HOME, "")
    user_names = [user.name for user in config.users if user.name and user.state == "present"]
    storage_types = [resources.home_storage.get(name, default_storage) for name in user_names] or [default_storage]
    return LOCAL if LOCAL in storage_types else min(storage_types)


def _compute_real_memory(total_mib: int, previous: NodeRecord | None) -> int:
    """Return `RealMemory` for a node with `total_mib`, keeping the `previous` value while it is within bounds.

    The total varies slightly between kernels, and Slurm drains a node that has less than `RealMemory`.
    """
    if previous and _MIN_MEMORY_FRACTION <= previous.memory_mib / total_mib <= _MAX_MEMORY_FRACTION:
        return previous.memory_mib
    return int(total_mib * _JOB_MEMORY_FRACTION)


def _resolve_mig_layouts(
    config: SlurmConfig, resources: NodeResources, gpu_count: int, previous: NodeRecord | None, upgrade: bool
) -> tuple[str, ...]:
    """Return each GPU's MIG layout after this run. While slurmd is running, layouts change only with `upgrade`."""
    current_layouts = resources.mig_layouts
    if current_layouts is None:
        current_layouts = previous.mig if previous else ()
    layouts = dict(enumerate(current_layouts))
    if upgrade or not resources.runs_slurmd:
        restored_layouts = dict(enumerate(map(parse_layout, resources.original_mig_layouts))) if config.gpu else {}
        desired_layouts = restored_layouts | get_mig_layouts(config, gpu_count)
        layouts |= {index: ",".join(sorted(profiles)) for index, profiles in desired_layouts.items()}
    result = tuple(layouts.get(index, "") for index in range(gpu_count))
    return result if any(result) else ()


def build_gres_gpus(
    gpu_names: Sequence[str], node: NodeRecord | None, tables: CompatibilityTables
) -> tuple[GresGpuSpec, ...]:
    """Return the Slurm type of each of `gpu_names`, with the MIG profiles that `node` records for it."""
    layouts = dict(enumerate(node.mig if node else ()))
    return tuple(
        GresGpuSpec(get_gres_type(name, tables), tuple(filter(None, layouts.get(index, "").split(","))))
        for index, name in enumerate(gpu_names)
    )


def get_gres_type(gpu_name: str, tables: CompatibilityTables) -> str:
    """Return the model of `gpu_name` in `tables` without brand, memory or form factor: h100, rtx_4090, rtx_6000_ada."""
    try:
        model_name = tables.get_gpu(gpu_name).name
    except UnknownGpuError:
        return f"nvidia_{gpu_name.rpartition(':')[2]}"
    words = [word for word in re.findall(r"[a-z0-9]+", model_name.lower()) if word not in _GPU_BRAND_WORDS]
    end_index = next((index + 1 for index, word in enumerate(words) if not word.isalpha()), len(words))
    return "_".join([*words[:end_index], *(word for word in words[end_index:] if word in _GPU_MODEL_SUFFIXES)])


def get_slurm_node_name(host: str) -> str:
    """Return the node name for the inventory name `host`. It needs no facts, so an unprobed node has one too."""
    try:
        return f"ip-{IPv4Address(host)}".replace(".", "-")
    except ValueError:
        return re.sub(r"[^A-Za-z0-9_-]", "-", host.partition(".")[0])
