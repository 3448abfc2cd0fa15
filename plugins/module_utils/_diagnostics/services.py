"""Checks the external services that the host depends on: container registries and Slurm."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from .._resources.slurm.node import SlurmNodeStatus
from .._utils.errors import HostError, RecoverableError
from .._utils.oci_client import RegistryClient
from . import compute
from .checks import CannotCheckError, Check
from .context import DiagnosticContext


def check_logins(context: DiagnosticContext) -> Iterator[Check]:
    """Authenticate once with each distinct registry credential of `context`."""
    settings = context.host.settings
    owners_by_registry: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for credential in context.config.registry_credentials:
        secret: str = settings.secrets[credential.secret_id]
        owners_by_registry[credential.registry][secret, credential.username].append(credential.owner)
    context.host.export_proxy_variables()
    for registry, owners_by_secret in owners_by_registry.items():
        accepted_count = 0
        for (secret, username), owners in owners_by_secret.items():
            try:
                RegistryClient(registry, settings.network, secret, username).verify_credentials()
                accepted_count += 1
            except RecoverableError:
                fix = "Put a current key into the inventory, and run `gpufleet apply`."
                yield Check("failed", f"{registry} refuses the key of {', '.join(owners)}.", fix)
            except HostError as error:  # compute nodes often have no outbound access
                yield Check("unchecked", str(error))
                break
        if accepted_count:
            yield Check("passed", f"{registry} accepts {accepted_count} of {len(owners_by_secret)} key(s).")


def check_slurm(context: DiagnosticContext) -> Iterator[Check]:
    """Check the state and the GPU count of the Slurm node of `context`, or else that the controller responds."""
    node, fix = context.node, "See `scontrol ping`, and `journalctl --unit=slurmctld --unit=slurmd --unit=munge`."
    if isinstance(node, OSError):
        raise CannotCheckError("only root can see how slurmd was started")
    if isinstance(node, HostError):
        yield Check("failed", str(node), fix)
    elif node:
        yield from _check_node_state(node)
        yield _check_gres_count(context, node)
    elif context.config.slurm and context.slurm.is_controller_responding():
        yield Check("passed", "Slurm's controller responds.")
    elif context.config.slurm:
        yield Check("failed", "Slurm's controller does not respond to this host.", fix)


def _check_node_state(node: SlurmNodeStatus) -> Iterator[Check]:
    if node.is_unresponsive:
        fix = "See `journalctl --unit=slurmd`."
        yield Check("failed", f"Slurm's controller gets no response from {node.name}.", fix)
    elif node.is_out_of_service:
        fix = f"After fixing the cause, run `scontrol update NodeName={node.name} State=RESUME`."
        message = f"Slurm gives node {node.name} no jobs: {node.reason or 'no reason is given'}."
        yield Check("failed" if node.is_invalid or node.has_resource_mismatch_reason else "warning", message, fix)


def _check_gres_count(context: DiagnosticContext, node: SlurmNodeStatus) -> Check:
    if context.skip_reason:
        raise CannotCheckError(context.skip_reason)
    configured_count = count_gres_gpus(node.gres)
    gpus = context.gpu_statuses if context.gpu_count else []
    actual_count = sum(len(compute.list_cuda_devices(gpu)) for gpu in gpus)
    if configured_count == actual_count:
        return Check("passed", f"Slurm has this node with {configured_count} GPU(s), as many as there are.")
    fix = "Make the node's Gres and gres.conf match. Where gpufleet runs Slurm, `gpufleet apply` does."
    message = f"Slurm offers {configured_count} GPU(s) on this node, and there are {actual_count}."
    return Check("failed" if configured_count > actual_count else "warning", message, fix)


def count_gres_gpus(gres: str) -> int:
    """Return the number of GPUs in `gres`, such as 10 for `gpu:a100:3(S:0,1),gpu:1g.5gb:7,shard:8`."""
    entries = (entry.split(":") for entry in re.sub(r"\(.*?\)", "", gres).split(","))
    return sum(int(fields[-1]) if fields[-1].isdigit() else 1 for fields in entries if fields[0] == "gpu")
