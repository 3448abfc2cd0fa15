"""Tests the decisions of a cluster-wide Slurm change."""

from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.slurm.rollout import (
    HostRollout,
    find_failed_hosts,
    find_stale_hosts,
    get_peer_wait_reason,
)

ROLLOUTS = {
    "absent": None,
    "converged": HostRollout("converged"),
    "failed": HostRollout("activating"),
    "restored": HostRollout("restored"),
    "failed_new": HostRollout("activating", is_configured=False),
    "unreachable_after_activation": HostRollout("activated"),
    "finished": HostRollout("finished"),
}


def test_find_failed_hosts_ignores_unconfigured_host():
    assert find_failed_hosts(ROLLOUTS) == ["failed", "restored"]


def test_find_stale_hosts_includes_absent_host_only_after_commit():
    unfinished_hosts = ["failed", "failed_new", "unreachable_after_activation"]
    assert find_stale_hosts(ROLLOUTS, "rollback") == unfinished_hosts
    assert find_stale_hosts(ROLLOUTS, "commit") == [*unfinished_hosts, "absent"]


def test_get_peer_wait_reason_returns_reason_of_any_waiting_host():
    assert get_peer_wait_reason(ROLLOUTS) == ""
    assert get_peer_wait_reason(ROLLOUTS | {"busy": HostRollout("prepared", "job 7")}) == "job 7"
