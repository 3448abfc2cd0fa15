"""Runs the checks of all layers on one host."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .._core.host_context import HostContext
from .._utils.errors import HostError
from .._utils.serialization import serialize
from . import compute, disks, gpu_errors, hardware, network, services, software
from .checks import CannotCheckError, Check, find_first_failure
from .context import DiagnosticConfig, DiagnosticContext

# The name of a layer's function is "check_" and its entry in `checks.LAYERS`.
LayerFunction = Callable[[DiagnosticContext], Iterator[Check]]

_PASSIVE_LAYERS: tuple[LayerFunction, ...] = (
    disks.check_disks,
    hardware.check_bus,
    hardware.check_driver,
    gpu_errors.check_xid,
    gpu_errors.check_ecc,
    gpu_errors.check_fabric,
    network.check_infiniband,
    software.check_cdi,
    services.check_slurm,
    hardware.check_reboot,
)
_WORKLOAD_LAYERS: tuple[LayerFunction, ...] = (
    compute.check_cuda,
    compute.check_nccl,
    network.check_gpudirect,
    software.check_docker,
    software.check_envs,
    software.check_images,
    services.check_logins,
)


def run_diagnostics(host: HostContext, config: DiagnosticConfig) -> dict[str, Any]:
    """Run the checks that `config` selects on `host`, and return the module's result."""
    context = DiagnosticContext(host, config)
    try:
        return _run_checks(context)
    finally:
        if context.is_reserved:
            context.release_node()


def _run_checks(context: DiagnosticContext) -> dict[str, Any]:
    runs_workloads = context.config.runs_workloads
    checks = []
    for layer in (*_PASSIVE_LAYERS, *(_WORKLOAD_LAYERS if runs_workloads else ())):
        layer_name = layer.__name__.removeprefix("check_")
        layer_checks = [replace(check, layer=layer_name) for check in _run_layer(layer, context)]
        if layer is compute.check_cuda and not context.gpu_capabilities and find_first_failure(layer_checks):
            context.skip_reason = context.skip_reason or "no kernel runs"
        checks += layer_checks
    return {
        "checks": [serialize(check) for check in checks],
        "is_hung": context.is_hung,
        "peer": _describe_nccl_peer(context) if runs_workloads and context.gpu_count else None,
    }


def _run_layer(layer: LayerFunction, context: DiagnosticContext) -> Iterator[Check]:
    try:
        yield from layer(context)
    except (CannotCheckError, HostError, OSError, ValueError) as error:
        yield Check("unchecked", f"Not checked: {str(error).rstrip('.')}.")


def _describe_nccl_peer(context: DiagnosticContext) -> dict[str, Any]:
    """Return the properties by which the controller pairs this host with another for the NCCL check."""
    properties = {"has_rdma": network.has_rdma(), "is_node": bool(context.node)}
    try:
        compute.require_idle_non_mig_gpus(context)
        return {**properties, "library": compute.find_nccl_library(context)}
    except (CannotCheckError, OSError) as error:
        return {**properties, "obstacle": str(error)}
