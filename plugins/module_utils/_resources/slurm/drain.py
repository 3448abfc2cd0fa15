"""Drains and resumes the nodes and partitions that a configuration change affects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from ..._core.change import Change
from . import config_text
from .config_text import DisruptionScope
from .node import SlurmClient, SlurmNodeStatus
from .record import SlurmRecord

CLUSTER_DRAIN_REASON = "gpufleet reconfiguration"  # the controller resumes the node
NODE_DRAIN_REASON = "gpufleet reconfiguration: apply to this node"  # the node resumes itself once its files are current


def plan_node_drains(slurm: SlurmClient, nodes: Iterable[SlurmNodeStatus], reason: str) -> Iterator[Change]:
    """Drain each of `nodes` with `reason`, except those that an admin or a health check took out of service."""
    for node in nodes:
        if node.is_drainable:
            yield Change(f"drain Slurm node {node.name}", partial(slurm.drain_node, node, reason))


def plan_node_resumes(slurm: SlurmClient, nodes: Iterable[SlurmNodeStatus], reason: str) -> Iterator[Change]:
    """Resume each of `nodes` that is drained for `reason`. Slurm refuses that for an invalid registration."""
    for node in nodes:
        if node.is_drained_for(reason) and not node.is_invalid:
            yield Change(f"resume Slurm node {node.name}", partial(slurm.update_node, node, "State=RESUME"))


def plan_partition_drains(slurm: SlurmClient, record: SlurmRecord, scope: DisruptionScope) -> Iterator[Change]:
    """Make the partitions in `scope` reject new jobs. Draining their nodes would block the pending jobs too."""
    for name, line in slurm.list_partitions().items():
        if scope.includes_partition(name) and config_text.get_value(line, "State") == "UP":
            yield Change(f"drain Slurm partition {name}", partial(_drain_partition, slurm, record, name))


def plan_partition_resumes(slurm: SlurmClient, record: SlurmRecord, scope: DisruptionScope) -> Iterator[Change]:
    """Resume the partitions that `record` lists as drained and that are no longer in `scope`."""
    for name in record.get("drained_partitions", ()):
        if not scope.includes_partition(name):
            yield Change(f"resume Slurm partition {name}", partial(_resume_partition, slurm, record, name))


def get_manual_partition_states(slurm: SlurmClient, record: SlurmRecord, config_texts: Iterable[str]) -> dict[str, str]:
    """Return the partition states that an admin set with scontrol, which a restart of slurmctld would reset to UP.

    A state that one of `config_texts` declares is omitted, and so is a drain that `record` lists.
    """
    declared_names = {
        key.removeprefix(config_text.PARTITION_LINE_PREFIX)
        for text in config_texts
        for key, line in config_text.index_lines(text).items()
        if config_text.get_value(line, "State")
    }
    skipped_names = {*declared_names, *record.get("drained_partitions", ())}
    states = {name: config_text.get_value(line, "State") for name, line in slurm.list_partitions().items()}
    return {name: state for name, state in states.items() if state != "UP" and name not in skipped_names}


def restore_partition_states(slurm: SlurmClient, states: Mapping[str, str]) -> None:
    """Set each partition that still exists to its value in `states`."""
    for name in slurm.list_partitions() if states else ():
        if name in states:
            slurm.update_partition(name, f"State={states[name]}")


def _drain_partition(slurm: SlurmClient, record: SlurmRecord, name: str) -> None:
    record.update(drained_partitions=sorted({*record.get("drained_partitions", ()), name}))
    slurm.update_partition(name, "State=DRAIN")


def _resume_partition(slurm: SlurmClient, record: SlurmRecord, name: str) -> None:
    if config_text.get_value(slurm.list_partitions().get(name, ""), "State") == "DRAIN":
        slurm.update_partition(name, "State=UP")
    remaining_names = [partition for partition in record.get("drained_partitions") if partition != name]
    record.update(drained_partitions=remaining_names or None)
