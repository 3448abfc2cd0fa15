"""Determines which hosts use each prefix. All of them report their usage before files are removed from it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from .._feature_api.fleet_context import FleetContext
from .._feature_registry import Declaration


@dataclass(frozen=True)
class WrittenPrefix:
    """A prefix that a host writes, with the sources of its usage reports."""

    path: str
    hosts: tuple[str, ...]  # the writer first
    slurm_host: str  # the host that queries Slurm, if any
    job_states: str  # of the Slurm jobs that no host reports as processes


@dataclass(frozen=True)
class PrefixRelations:
    """The prefixes that one host uses and writes."""

    writers: tuple[str, ...] = ()  # of each prefix that it uses
    written_prefix: WrittenPrefix | None = None
    scans_network_homes: bool = False  # true for one host in each class of equivalent hosts


@dataclass(frozen=True)
class _PrefixHostIndex:
    hosts_by_writer: dict[str, dict[str, None]]
    writers_by_host: dict[str, list[str]]
    writers_with_unlisted_targets: set[str]
    class_representatives: set[str]


def get_prefix_relations(host_name: str, fleet: FleetContext[Declaration], prefix: str) -> PrefixRelations:
    """Return the relations of `host_name` to the prefixes of `fleet`. `prefix` is the path of its own prefix."""
    index, written_prefix = _build_index(fleet), None
    if hosts := tuple(index.hosts_by_writer.get(host_name, ())):
        has_unlisted_targets = host_name in index.writers_with_unlisted_targets
        slurm_hosts = (name for name in hosts if fleet.declarations[name].slurm)
        slurm_host = next(slurm_hosts, host_name if has_unlisted_targets else "")
        job_states = "PENDING,CONFIGURING" + (",RUNNING,SUSPENDED" if has_unlisted_targets else "")
        written_prefix = WrittenPrefix(prefix, hosts, slurm_host, job_states)
    writers = tuple(index.writers_by_host[host_name])
    return PrefixRelations(writers, written_prefix, host_name in index.class_representatives)


@lru_cache(maxsize=1)
def _build_index(fleet: FleetContext[Declaration]) -> _PrefixHostIndex:
    """Index the hosts of each prefix: its writer, its readers and their targets, including unprobed hosts."""
    index = _PrefixHostIndex({}, defaultdict(list), set(), set())
    expanded_targets: set[tuple[str, str | None]] = set()
    for name, declaration in fleet.declarations.items():
        writer = declaration.shared.writer if declaration.shared else name
        hosts = index.hosts_by_writer.setdefault(writer, {writer: None})
        hosts[name] = None
        for group in (target.group for target in declaration.targets):
            if (writer, group) in expanded_targets:
                continue
            expanded_targets.add((writer, group))
            members = fleet.groups.get(group or "", ())
            hosts |= dict.fromkeys(member for member in members if member in fleet.declarations)
            if not members or any(member not in fleet.declarations for member in members):
                index.writers_with_unlisted_targets.add(writer)
    for writer, hosts in index.hosts_by_writer.items():
        for name in hosts:
            index.writers_by_host[name].append(writer)
    index.class_representatives.update(
        {host_class: name for name, host_class in reversed(list(fleet.host_classes.items()))}.values()
    )
    return index
