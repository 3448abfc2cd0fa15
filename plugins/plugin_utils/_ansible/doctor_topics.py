"""The topics of the run store that connect the doctor's tasks."""

from dataclasses import dataclass
from typing import Any

from ...module_utils._diagnostics.checks import Check
from .._diagnostics.pairing import NcclPeer
from .run_store import Topic


@dataclass(frozen=True)
class HostDiagnostics:
    checks: tuple[Check, ...]
    peer: NcclPeer | None = None  # for a host that can take part in the NCCL check between hosts
    is_paired: bool = False


HOST_DIAGNOSTICS = Topic("diagnostics", HostDiagnostics)
NCCL_OFFER = Topic("nccl-offer", dict[str, Any])
"""The result of the module `rendezvous` on the host that offers the all-reduce."""
