"""Makes the decisions of a cluster-wide Slurm change, from the state that each host reported in this run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

type RolloutOutcome = Literal["commit", "rollback"]


@dataclass(frozen=True)
class HostRollout:
    """Records the progress of one host. A host without one is not in the run, or failed before it was prepared.

    The stage `restored` means that its activation failed, and that it has its previous files.
    """

    stage: Literal["converged", "prepared", "activating", "activated", "restored", "finished"]
    wait_reason: str = ""
    is_configured: bool = True  # False before the host's first slurm.conf
    # Only on the controller:
    config: str | None = None  # the slurm.conf that slurmctld runs after activation
    changes_cluster: bool = False  # slurmctld was restarted with a change that the other hosts must follow
    outcome: RolloutOutcome | None = None
    failed_hosts: tuple[str, ...] = ()


type PeerRollouts = Mapping[str, HostRollout | None]


def find_absent_hosts(rollouts: PeerRollouts) -> list[str]:
    """Return the hosts in `rollouts` that are not in the run, or failed before they were prepared."""
    return [host for host, rollout in rollouts.items() if not rollout]


def get_peer_wait_reason(rollouts: PeerRollouts) -> str:
    """Return the first reason in `rollouts` for which the change must wait, or "" if there is none."""
    return next((rollout.wait_reason for rollout in rollouts.values() if rollout and rollout.wait_reason), "")


def find_failed_hosts(rollouts: PeerRollouts) -> list[str]:
    """Return the hosts in `rollouts` whose failure causes a rollback. A new host has no slurm.conf to differ."""
    return [
        host
        for host, rollout in rollouts.items()
        if rollout and rollout.is_configured and rollout.stage in ("prepared", "activating", "restored")
    ]


def find_stale_hosts(rollouts: PeerRollouts, outcome: RolloutOutcome) -> list[str]:
    """Return the hosts in `rollouts` whose slurm.conf may differ from the controller's after `outcome`."""
    unfinished_hosts = [
        host for host, rollout in rollouts.items() if rollout and rollout.stage in ("activating", "activated")
    ]
    return [*unfinished_hosts, *find_absent_hosts(rollouts)] if outcome == "commit" else unfinished_hosts
