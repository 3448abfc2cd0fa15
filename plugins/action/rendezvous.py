"""Runs one side of an NCCL all-reduce between two hosts. Both sides are tasks of the host that joins."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..module_utils._utils.serialization import store_as
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.doctor_topics import HOST_DIAGNOSTICS, NCCL_OFFER
from ..plugin_utils._diagnostics.pairing import NcclPeer, evaluate_nccl_result


@dataclass(frozen=True)
class RendezvousOptions:
    partner: str
    """The other host."""
    side: Literal["offer", "join", "release"]
    """Delegate V(offer) to the partner, and after V(join) also V(release), which ends its Slurm reservation."""
    timeout_seconds: int = field(default=60, metadata=store_as("patience"))
    """As for M(gpufleet.stack.doctor)."""


class ActionModule(GpufleetAction):
    options_type = RendezvousOptions

    def run_action(self) -> dict[str, Any]:
        options = self.parse_options(RendezvousOptions)
        partner = options.partner
        diagnostics_by_host = {name: HOST_DIAGNOSTICS.require_value(name) for name in (self.host_name, partner)}
        peers = {name: diagnostics.peer for name, diagnostics in diagnostics_by_host.items() if diagnostics.peer}
        if options.side == "offer":
            NCCL_OFFER.save_value(partner, self._run_rendezvous(peers[partner], options.timeout_seconds))
            return {"changed": False}
        if options.side == "release":
            if peers[partner].is_slurm_node:
                rendezvous = {"library": "", "release": True}
                self.call_module("gpufleet.stack.rendezvous", {"site": {"prefix": ""}, "rendezvous": rendezvous})
            return {"changed": False}
        outcome = NCCL_OFFER.load_value(partner) or {"spared": f"{partner} could not be reached"}
        if "token" in outcome:
            outcome = self._run_rendezvous(peers[self.host_name], options.timeout_seconds, outcome["token"])
        check = evaluate_nccl_result(peers, outcome)
        for name, diagnostics in diagnostics_by_host.items():
            HOST_DIAGNOSTICS.save_value(name, replace(diagnostics, checks=(*diagnostics.checks, check), is_paired=True))
        return {"changed": False}

    def _run_rendezvous(self, peer: NcclPeer, timeout_seconds: int, token: str = "") -> dict[str, Any]:
        rendezvous = {"library": peer.library, "token": token, "patience": timeout_seconds, "owner": peer.owner}
        result = self.call_module("gpufleet.stack.rendezvous", {"site": {"prefix": ""}, "rendezvous": rendezvous})
        return {"spared": str(result["msg"])} if result.get("failed") else dict(result["answer"])
