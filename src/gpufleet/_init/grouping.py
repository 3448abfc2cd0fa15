"""Groups equivalent hosts, and names each group after the properties that distinguish it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import count

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.host_inventory import HostInventory
from ansible_collections.gpufleet.stack.plugins.module_utils._facts.host_facts import DriverInfo
from ansible_collections.gpufleet.stack.plugins.plugin_utils._compatibility import load_tables

type _GroupKey = tuple[str, ...]


def get_effective_driver(host: HostInventory) -> DriverInfo | None:
    """Return the driver of `host`, or None if it has no GPU, since the planner then ignores the driver."""
    return host.facts.driver if host.facts.gpus else None


def group_hosts(hosts: Mapping[str, HostInventory]) -> dict[str, tuple[str, ...]]:
    """Return the names of `hosts` by group name. A group name starts with the GPUs, and is never a host name."""
    hosts_by_key: dict[_GroupKey, list[str]] = defaultdict(list)
    for name, host in hosts.items():
        hosts_by_key[_get_group_key(host)].append(name)
    groups: dict[str, tuple[str, ...]] = {}
    for group_key, names in sorted(hosts_by_key.items()):
        same_gpu_keys = [key for key in hosts_by_key if key[0] == group_key[0]]
        name_parts = (
            value
            for index, value in enumerate(group_key)
            if index == 0 or any(key[index] != value for key in same_gpu_keys)
        )
        stem = re.sub(r"[^a-z0-9]+", "_", " ".join(name_parts).lower()).strip("_")
        candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        groups[next(name for name in candidates if name not in groups and name not in hosts)] = tuple(sorted(names))
    return groups


def _get_group_key(host: HostInventory) -> _GroupKey:
    facts, driver = host.facts, get_effective_driver(host)
    gpu_counts = Counter(load_tables().get_gpu_name(gpu).replace("10de:", "gpu ") for gpu in facts.gpus)
    return (
        " ".join(f"{name} x{gpu_count}" for name, gpu_count in sorted(gpu_counts.items())) or "no gpu",
        facts.os,
        facts.arch,
        f"driver {driver.version}" if driver else "no driver",
        driver.kernel_module_type if driver else "",
        "" if host.can_become else "no root",
    )
