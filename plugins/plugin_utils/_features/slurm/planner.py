"""Plans the resources of the role slurm: munge and the daemons on a host of a managed cluster."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ....module_utils._resources.packages.resource import PackagesSpec
from ....module_utils._resources.slurm import gres
from ....module_utils._resources.slurm.munge import MUNGE, MungeSpec
from ....module_utils._resources.slurm.resource import SLURM
from ....module_utils._resources.slurm.state import SlurmHostSpec
from ....module_utils._utils.errors import HostError
from ..._feature_api.contexts import PlanContext
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from .cluster import get_managed_cluster
from .config import SlurmConfig
from .nodes import get_slurm_node_name

_WITHOUT_CGROUP_V2 = ("ubuntu-22.04", "rhel-8", "rocky-8", "almalinux-8")  # their Slurm is older than 22.05


def plan_resources(context: PlanContext[SlurmConfig]) -> Iterator[Resource[Any]]:
    """Yield munge and Slurm for the host in `context`, if it belongs to a managed cluster."""
    if not (cluster := get_managed_cluster(context.host_class, context.fleet)):
        return
    host, facts, system, slurm = context.host_name, context.facts, context.host_class.system, cluster.slurm
    if not system.slurm.packages:
        raise HostError(f"gpufleet has no Slurm for {facts.os}. Install it yourself, and set managed: false.")
    is_controller, is_node = host == cluster.controller, host in cluster.compute_nodes
    cgroup_version = facts.resources.cgroup_version if facts.resources else ""
    can_confine = cgroup_version == "v1" or (cgroup_version == "v2" and system.name not in _WITHOUT_CGROUP_V2)
    if slurm.cgroups and is_node and not can_confine:
        raise HostError("Slurm cannot confine jobs with this host's cgroups. Remove gpufleet_slurm.cgroups.")
    is_confined = can_confine and slurm.cgroups is not False

    repository_config = system.build_repository_config(system.slurm, context.config.network)
    munge_packages = PackagesSpec(("munge",), repository_config, services=("munge",))
    key_source_host = "" if is_controller else cluster.controller
    yield Resource(MUNGE, MungeSpec(munge_packages, key_source_host, take_over=slurm.take_over))

    package_names = _select_packages(system.slurm.packages, is_controller, is_node)
    if slurm.nodeset is not False:
        package_names += ("clustershell",)
    gpus = cluster.list_node_gpus(host) if is_node else ()
    task_prolog = "" if is_confined else _render_task_prolog(gpus)
    peer_nodes = cluster.peer_nodes if is_controller else {}
    spec = SlurmHostSpec(
        packages=PackagesSpec(package_names, repository_config),
        config=cluster.render_slurm_conf(is_confined, bool(task_prolog)),
        cgroup_config=render_template("slurm", "cgroup.conf", is_confined=is_confined, cgroups=cgroup_version),
        user=cluster.slurm_user,
        is_controller=is_controller,
        node_name=get_slurm_node_name(host) if is_node else "",
        gpus=gpus,
        task_prolog=task_prolog,
        preserved_line_keys=cluster.unprobed_config_keys,
        take_over=slurm.take_over,
        peer_node_names=peer_nodes,
        unprobed_peers=tuple(sorted(name for name in peer_nodes if name not in context.fleet.probed_hosts)),
        groups_digest=_hash_group_memberships(context.config) if is_controller else "",
    )
    yield Resource(SLURM, spec)


def _select_packages(package_names: Sequence[str], is_controller: bool, is_node: bool) -> tuple[str, ...]:
    """Return `package_names` without munge, which has its own resource, and the daemons that the host does not run."""
    daemons = {"munge": False, "slurmctld": is_controller, "slurmd": is_node}
    excluded_suffixes = tuple(daemon for daemon, is_included in daemons.items() if not is_included)
    return tuple(name for name in package_names if not name.endswith(excluded_suffixes))


def _hash_group_memberships(config: SlurmConfig) -> str:
    memberships = sorted(
        (user.name or "", user.directory_group or "", user.state, sorted(user.groups))
        for user in config.users
        if user.groups
    )
    return hashlib.sha256(json.dumps(memberships).encode()).hexdigest() if memberships else ""


def _render_task_prolog(gpus: tuple[gres.GresGpuSpec, ...]) -> str:
    """Return the prolog that translates a job's device indexes, or "" if `gpus` are of one type and have no MIG.

    Slurm passes a job the indexes of its devices, but CUDA enumerates devices of different types in another order.
    """
    gpu_types = gres.list_gres_types(gpus)
    if len(set(gpu_types)) < 2 and not any(gpu.mig_profiles for gpu in gpus):
        return ""
    devices = [f"{index}/{profile}" for index, gpu in enumerate(gpus) for profile in gpu.mig_profiles or ("",)]
    devices_by_type = sorted(zip(gpu_types, devices, strict=True), key=lambda pair: gpu_types.index(pair[0]))
    return render_template("slurm", "task-prolog.sh", devices=[device for _, device in devices_by_type])
