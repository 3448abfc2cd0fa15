"""Takes a host out of service for an upgrade, and returns it. A host record marks an upgrade that is in progress."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ..._core import host_records
from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils.errors import HostError
from ..slurm.node import SlurmClient, SlurmNodeStatus

DRAIN_REASON = "gpufleet upgrade"
_UPGRADE_RECORD = "upgrade.json"
_REGISTRATION_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class MaintenanceSpec:
    """The desired maintenance state of one host."""

    active: bool
    """Whether the host must be out of service."""
    slurm_node: str = ""
    """The node name of the host in Slurm. It is detected if omitted."""


def plan_maintenance_changes(host: HostContext, spec: MaintenanceSpec) -> Iterator[Change]:
    """Yield the changes that take `host` out of service if `spec` is active, and that otherwise return it."""
    slurm = SlurmClient(host)
    node = find_slurm_node(host, slurm, spec.slurm_node)
    if spec.active:
        if not is_upgrade_in_progress(host):
            yield Change("begin the upgrade", partial(_record_upgrade_start, host, node))
        if node and not node.is_out_of_service:
            drain = partial(slurm.drain_node, node, DRAIN_REASON)
            yield Change(f"drain Slurm node {node.name} until it is verified", drain)
        return
    if node and is_drained_for_upgrade(node):
        yield Change(f"resume Slurm node {node.name}", partial(_resume_node, host, slurm, node))
    elif node and node.is_out_of_service:
        _report_external_drain_reason(host, node)
    if is_upgrade_in_progress(host):
        remove_record = partial(host_records.remove_host_record, host.settings.prefix, _UPGRADE_RECORD)
        yield Change("finish the upgrade", remove_record)


def find_slurm_node(host: HostContext, slurm: SlurmClient, name: str) -> SlurmNodeStatus | None:
    """Return the node `name`, or else the node of `host`, or None if it is not a node.

    The name that was recorded at the start of the upgrade identifies the node even if its slurmd has not restarted.
    """
    return slurm.find_node(name or host_records.read_host_record(host.settings.prefix, _UPGRADE_RECORD).get("node", ""))


def is_upgrade_in_progress(host: HostContext) -> bool:
    """Return whether an upgrade of `host` has started and not finished."""
    return bool(host_records.list_record_paths(host.settings.prefix, _UPGRADE_RECORD))


def _record_upgrade_start(host: HostContext, node: SlurmNodeStatus | None) -> None:
    host_records.write_host_record(host.settings.prefix, _UPGRADE_RECORD, node=node.name if node else "")


def is_drained_for_upgrade(node: SlurmNodeStatus) -> bool:
    """Return whether an upgrade is the only reason why `node` is out of service."""
    return node.is_drained_for(DRAIN_REASON)


def _report_external_drain_reason(host: HostContext, node: SlurmNodeStatus) -> None:
    host.notices.append(
        f"Slurm node {node.name} stays out of service, for a reason that gpufleet did not set: {node.reason}"
    )


def _resume_node(host: HostContext, slurm: SlurmClient, node: SlurmNodeStatus) -> None:
    """Resume `node` after its slurmd has registered, since Slurm marks a rebooted node as down at registration."""
    deadline = time.monotonic() + _REGISTRATION_TIMEOUT_SECONDS
    while not slurm.has_current_slurmd_registered(node):
        if time.monotonic() > deadline:
            raise HostError(
                f"slurmd did not register with the controller within {_REGISTRATION_TIMEOUT_SECONDS} seconds. "
                "See `journalctl --unit=slurmd`."
            )
        time.sleep(1)
        node = slurm.find_node(node.name) or node
    if is_drained_for_upgrade(node):
        slurm.update_node(node, "State=RESUME")
    else:
        _report_external_drain_reason(host, node)


MAINTENANCE = ResourceType("maintenance", MaintenanceSpec, plan_maintenance_changes)
"""Take a host out of service for an upgrade, or return it to service.

Records on the host that an upgrade has started, so that the next run completes an interrupted upgrade.

Drains a Slurm node that is in service. Resumes it only if it still has the drain reason that gpufleet set.

Examples:
    - name: Drain this node
      gpufleet.stack.maintenance:
        site: {prefix: /opt/gpufleet}
        maintenance: {active: true}
"""
