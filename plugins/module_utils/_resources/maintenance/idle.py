"""Waits until a host has no workloads. It takes no lock, so a wait that outlives a cancelled run blocks nothing."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._core.host_context import PROGRESS_FILE, HostContext
from ..._facts import processes
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from ..slurm.node import SlurmClient, SlurmNodeStatus
from .resource import find_slurm_node

_MAX_POLL_INTERVAL_SECONDS = 15


@dataclass(frozen=True)
class IdleWaitOptions:
    """The options of the module `idle`."""

    timeout_seconds: int = field(metadata=store_as("seconds"))
    """The timeout in seconds."""
    slurm_node: str = ""
    """The node name of the host in Slurm. It is detected if omitted."""


def wait_until_idle(host: HostContext, options: IdleWaitOptions) -> dict[str, Any]:
    """Wait until `host` runs no Slurm job and no CUDA process.

    Raises HostError after the timeout in `options`, or if the host is a Slurm node that is not drained.
    """
    slurm = SlurmClient(host)
    node = find_slurm_node(host, slurm, options.slurm_node)
    start_time = time.monotonic()
    try:
        while workloads := ", ".join(_list_workloads(slurm, node)):
            elapsed_seconds = time.monotonic() - start_time
            if elapsed_seconds >= options.timeout_seconds:
                raise HostError(
                    f"Still running after {options.timeout_seconds / 60:.3g} minutes: {workloads}. "
                    f"Nothing was stopped{', and the node stays drained' if node else ''}. "
                    "Run the upgrade again, or increase its timeout."
                )
            host.start_step(f"wait for {workloads}")
            time.sleep(min(1 + elapsed_seconds / 10, _MAX_POLL_INTERVAL_SECONDS))
    finally:
        Path(host.settings.prefix, PROGRESS_FILE).unlink(missing_ok=True)
    if node and not (slurm.find_node(node.name) or node).is_out_of_service:
        raise HostError(f"Slurm node {node.name} is no longer drained, so jobs may start. Run the upgrade again.")
    return {}


def _list_workloads(slurm: SlurmClient, node: SlurmNodeStatus | None) -> list[str]:
    """Return the jobs on `node`, or the CUDA processes if it has none."""
    job_ids = slurm.list_node_jobs(node) if node else []
    return [f"job {job_id}" for job_id in job_ids] or processes.list_cuda_processes()
