"""Detects hosts that have fewer GPUs than the lock file records."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...module_utils._facts.host_facts import HostFacts
from .._compatibility.tables.lookups import PCI_ID
from .._feature_registry import Declaration
from .._features.ec2.instance_types import get_expected_hardware
from .._findings import GPU_MISSING_CODE, Finding
from .._lock import HOST_UPDATE_PREFIX, HardwareRecord, LockStore


@dataclass(frozen=True)
class GpuLoss:
    """The GPUs that the lock file records for a host, and the finding that reports the missing ones."""

    locked_gpus: tuple[str, ...]
    finding: Finding


def detect_gpu_losses(
    declarations: Mapping[str, Declaration], facts_by_host: Mapping[str, HostFacts], locks: LockStore
) -> Iterator[tuple[str, GpuLoss]]:
    """Yield each host in `facts_by_host` that lacks a GPU in `locks`, unless the admin has accepted the new count."""
    for host, declaration in declarations.items():
        if locks.consume_host_update(host) or not (facts := facts_by_host.get(host)):
            continue
        locked_gpus = get_locked_gpus(declaration, locks.hardware.get(host))
        if len(facts.gpus) < len(locked_gpus) and not _is_count_declared(declaration, facts):
            message = f"The PCI bus has {len(facts.gpus)} of the {len(locked_gpus)} GPUs that the lock file records."
            fix = f"Drain the host and cycle its power. {format_removal_fix(host, declaration, facts)}"
            yield host, GpuLoss(locked_gpus, Finding("error", GPU_MISSING_CODE, message, fix))


def get_locked_gpus(declaration: Declaration, locked: HardwareRecord | None) -> tuple[str, ...]:
    """Return the probed GPUs in `locked`. GPU names from `declaration` or from an EC2 type were not probed."""
    hardware = None if GPU_MISSING_CODE in declaration.accept else get_expected_hardware(declaration, locked)
    return tuple(filter(PCI_ID.fullmatch, hardware.gpus)) if hardware else ()


def format_removal_fix(host: str, declaration: Declaration, facts: HostFacts) -> str:
    """Return the instruction that accepts the GPUs that `host` has now, according to `facts`."""
    if declaration.hardware.gpus is None:
        instruction = f"run `gpufleet lock --update {shlex.quote(HOST_UPDATE_PREFIX + host)}`"
    else:
        instruction = f"set `gpus: {json.dumps(facts.gpus)}` in this host's gpufleet_hardware"
    return f"If the GPU was removed on purpose, {instruction}."


def _is_count_declared(declaration: Declaration, facts: HostFacts) -> bool:
    return declaration.hardware.gpus is not None and len(declaration.hardware.gpus) <= len(facts.gpus)
