"""Checks InfiniBand, GPUDirect RDMA, and NCCL between two hosts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._core.host_context import HostContext
from .._utils import filesystem
from .._utils.serialization import store_as
from . import compute, hardware
from .checks import CannotCheckError, Check
from .context import DiagnosticConfig, DiagnosticContext

RDMA_DEVICES_DIRECTORY = Path("/sys/class/infiniband")
PEER_MEMORY_PATHS = (  # the paths that NCCL checks
    Path("/sys/module/nvidia_peermem/version"),
    Path("/sys/kernel/mm/memory_peers/nv_mem/version"),
    Path("/sys/kernel/mm/memory_peers/nv_mem_nc/version"),
)

_INFINIBAND_CLASS = "0x0207"
_RENDEZVOUS_TIMEOUT_FACTOR = 10  # multiplies timeout_seconds: the joining host may test another peer first


@dataclass(frozen=True)
class RdmaPort:
    """One port of an RDMA adapter."""

    name: str
    is_infiniband: bool  # otherwise RDMA over Ethernet
    state: str  # ACTIVE, ARMED, INIT or DOWN
    is_disabled: bool
    rate: str


@dataclass(frozen=True)
class NcclRendezvous:
    """One host's part in a two-host NCCL all-reduce."""

    library: str
    token: str = ""  # the NCCL unique id to join; if empty, this host starts the all-reduce and returns its id
    timeout_seconds: int = field(default=60, metadata=store_as("patience"))
    owner: str = ""
    # Only delete the Slurm reservation that the starting host still has.
    is_release_only: bool = field(default=False, metadata=store_as("release"))


def list_rdma_ports() -> list[RdmaPort]:
    """Return the ports of all RDMA adapters."""
    return [_read_rdma_port(directory) for directory in sorted(RDMA_DEVICES_DIRECTORY.glob("*/ports/*"))]


def _read_rdma_port(directory: Path) -> RdmaPort:
    def read_attribute(name: str) -> str:
        return filesystem.read_regular_file(directory / name).strip().rpartition(": ")[2]  # such as "4: ACTIVE"

    state = read_attribute("state")
    return RdmaPort(
        name=f"{directory.parents[1].name}/{directory.name}",
        is_infiniband=read_attribute("link_layer") == "InfiniBand",
        state=state,
        is_disabled=read_attribute("phys_state") == "Disabled",
        rate=read_attribute("rate") if state == "ACTIVE" else "",  # some drivers fail the read in other states
    )


def has_rdma() -> bool:
    """Return whether any RDMA port is active."""
    return any(port.state == "ACTIVE" for port in list_rdma_ports())


def check_infiniband(context: DiagnosticContext) -> Iterator[Check]:
    """Check that each InfiniBand adapter has a driver, and that its ports are active."""
    ports = [port for port in list_rdma_ports() if port.is_infiniband]
    if not ports and any(
        filesystem.read_regular_file(class_path).startswith(_INFINIBAND_CLASS)
        for class_path in hardware.PCI_DEVICES_DIRECTORY.glob("*/class")
    ):
        fix = "Install rdma-core, and load mlx5_ib and ib_uverbs."
        yield Check("failed", "There is an InfiniBand adapter, and no driver exposes its ports.", fix)
    active_ports = [port for port in ports if port.state == "ACTIVE"]
    for port in ports:
        if port.state in ("INIT", "ARMED"):
            fix = "Start a subnet manager, on a switch or as opensm."
            yield Check("failed", f"Port {port.name} has a link, and no subnet manager has configured it.", fix)
        elif port not in active_ports and not (active_ports and port.is_disabled):
            fix = "Check its cable and the switch. Disable a port that is meant to be unused."
            yield Check("warning" if active_ports else "failed", f"Port {port.name} is down.", fix)
    if active_ports:
        yield Check("passed", f"Active: {', '.join(f'{port.name} at {port.rate}' for port in active_ports)}.")


def check_gpudirect(context: DiagnosticContext) -> Iterator[Check]:
    """Check that RDMA adapters can access GPU memory, using the capabilities that `check_cuda` stored in `context`."""
    if not (context.gpu_count and has_rdma()):
        return
    if not context.gpu_capabilities:
        raise CannotCheckError("no kernel has run, so the GPU's capabilities are unknown")
    if context.gpu_capabilities["dma_buf"]:
        yield Check("passed", "CUDA exposes GPU memory to the adapters, through DMA-BUF.")
    elif any(path.exists() for path in PEER_MEMORY_PATHS):
        yield Check("passed", "The peer-memory module exposes GPU memory to the adapters.")
    else:
        fix = "On data-centre GPUs, use the open kernel modules, or load nvidia-peermem."
        yield Check("warning", "There is no GPUDirect RDMA, so traffic between nodes is copied through the CPU.", fix)


def run_nccl_rendezvous(host: HostContext, rendezvous: NcclRendezvous) -> dict[str, Any]:
    """Start or join the two-host all-reduce `rendezvous` on `host`, and return the module's result."""
    config = DiagnosticConfig(timeout_seconds=rendezvous.timeout_seconds, owner=rendezvous.owner)
    context = DiagnosticContext(host, config)
    result: dict[str, Any] = {}
    try:
        if not rendezvous.is_release_only:
            result = _run_collective(context, rendezvous)
    except CannotCheckError as reason:
        result = {"spared": str(reason)}
    finally:
        if "token" not in result:  # the starting host's process keeps running after this module returns
            context.release_node()
    return {"answer": result}


def _run_collective(context: DiagnosticContext, rendezvous: NcclRendezvous) -> dict[str, Any]:
    wait_seconds = rendezvous.timeout_seconds * _RENDEZVOUS_TIMEOUT_FACTOR
    command, argument = ("join", rendezvous.token) if rendezvous.token else ("offer", str(wait_seconds))
    gpu = compute.require_idle_non_mig_gpus(context)[0]
    result = compute.run_cuda_program(context, [gpu.uuid], command, rendezvous.library, argument)
    if "token" in result:
        context.reserve_node(wait_seconds)
    log = result.pop("log")
    network_match = re.search(r"NCCL INFO Using network (\S+)", log)
    return {**result, "network": network_match[1] if network_match else "", "gpudirect": "/GDRDMA" in log}
