"""Pairs hosts for the multi-node NCCL check, and evaluates the result."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._diagnostics.checks import Check, CheckState
from ...module_utils._utils.serialization import store_as

_LAYER = "nccl-nodes"


@dataclass(frozen=True)
class NcclPeer:
    """A host with GPUs that is a candidate for the multi-node NCCL check."""

    kind: str  # equal for hosts with the same groups and GPUs, which one job can span
    has_rdma: bool
    is_slurm_node: bool = field(metadata=store_as("is_node"))
    library: str = ""
    skip_reason: str = field(default="", metadata=store_as("obstacle"))
    owner: str = ""

    @property
    def is_clustered(self) -> bool:
        """Return whether the host is a cluster node. A workstation is not expected to reach other hosts."""
        return self.has_rdma or self.is_slurm_node


def assign_nccl_partners(peers: Mapping[str, NcclPeer]) -> dict[str, list[str]]:
    """Return the listening hosts of each connecting host in `peers`: one, or two if a group has an odd size."""
    compatible_hosts = defaultdict(list)
    for name, peer in peers.items():
        if not peer.skip_reason:
            compatible_hosts[peer.kind, peer.library].append(name)
    partners: dict[str, list[str]] = {}
    for names in compatible_hosts.values():
        partners |= {client: [server] for client, server in zip(names[::2], names[1::2], strict=False)}
        if len(names) > 1 and len(names) % 2:
            partners[names[-3]].append(names[-1])
    return partners


def report_unpaired_peer(peer: NcclPeer) -> Iterator[Check]:
    """Yield a skipped check for `peer`, which has no partner, if it is a cluster node."""
    if peer.is_clustered:
        yield build_skipped_check(
            peer.skip_reason or "the run has no other idle host with the same groups, GPUs and NCCL"
        )


def build_skipped_check(reason: str) -> Check:
    """Return the check that reports that the multi-node NCCL test was skipped for `reason`."""
    return Check("unchecked", f"Not checked: {reason}.", layer=_LAYER)


def evaluate_nccl_result(hosts: Mapping[str, NcclPeer], result: Mapping[str, Any]) -> Check:
    """Return the check for the NCCL all-reduce between `hosts`.

    `result` comes from the connecting host, or from the listening host if the test ended before the connection.
    """
    pair_description = f"between {' and '.join(hosts)}"
    if reason := result.get("spared"):
        return build_skipped_check(f"{pair_description}, {reason}")
    if error_message := result.get("error"):
        fix = "Open the firewall between them, and set NCCL_SOCKET_IFNAME in /etc/nccl.conf to an interface they share."
        state: CheckState = "failed" if any(peer.is_clustered for peer in hosts.values()) else "warning"
        return Check(state, f"NCCL cannot sum {pair_description}: {error_message}.", fix, _LAYER)
    network = result["network"] or "the network"
    if network == "Socket" and all(peer.has_rdma for peer in hosts.values()):
        fix = "Install libibverbs and its providers, and remove users' limit on locked memory."
        return Check("warning", f"NCCL summed {pair_description} over TCP, though both have RDMA.", fix, _LAYER)
    return Check(
        "passed",
        f"NCCL summed {pair_description}, over {network}{' with GPUDirect' * result['gpudirect']}.",
        "",
        _LAYER,
    )
