"""Keeps Slurm jobs off a node while the doctor computes on it. The reservation expires if the doctor is killed."""

from __future__ import annotations

import math

from .._resources.slurm.node import SlurmClient, SlurmNodeStatus
from .checks import CannotCheckError

_MARGIN_SECONDS = 60  # covers the time between two programs


def reserve_node(slurm: SlurmClient, node: SlurmNodeStatus, seconds: int) -> None:
    """Reserve `node` for at least `seconds` from now. Slurm refuses if it has a job or another reservation."""
    name = _get_reservation_name(node)
    end_time = f"EndTime=now+{math.ceil((seconds + _MARGIN_SECONDS) / 60)}minutes"
    if slurm.run_scontrol("update", name, end_time).exit_status == 0:
        return
    result = slurm.run_scontrol(
        "create", "reservation", name, "StartTime=now", end_time, f"Nodes={node.name}", "Users=root"
    )
    if result.exit_status != 0:
        raise CannotCheckError(f"Slurm does not reserve {node.name}, so a job could start: {result.stderr_tail}")


def release_node(slurm: SlurmClient, node: SlurmNodeStatus) -> None:
    """Delete the doctor's reservation of `node` through `slurm`, if it exists."""
    slurm.run_scontrol("delete", _get_reservation_name(node))


def _get_reservation_name(node: SlurmNodeStatus) -> str:
    return f"ReservationName=gpufleet-doctor-{node.name}"
