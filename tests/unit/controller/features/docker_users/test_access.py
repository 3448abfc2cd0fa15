"""Tests the findings and the revocations that follow from users' Docker access."""

import pytest

from tests.unit.builders import get_spec, list_finding_codes


def test_list_findings_notes_that_docker_group_equals_root(plan_docker_host):
    plan = plan_docker_host(
        users=[{"name": "user1", "docker": "group"}, {"directory_group": "staff", "docker": "group"}]
    )
    [message] = (finding.message for finding in plan.findings if finding.code == "docker-equals-root")
    assert message == "The docker group equals root, and 1 declared user(s) and all of staff are in it."
    assert "docker-equals-root" not in {finding.code for finding in plan_docker_host().findings}


@pytest.mark.parametrize(("compute_nodes", "is_rejected"), [(["node"], True), ([], False)])
def test_list_findings_rejects_rootless_docker_on_compute_node(plan_docker_host, compute_nodes, is_rejected):
    slurm = {"cluster": "lab", "managed": False, "partitions": [{"name": "gpu", "group": "nodes"}]}
    plan = plan_docker_host(slurm=slurm, groups={"nodes": compute_nodes})
    assert ("rootless-on-compute-node" in list_finding_codes(plan)) == is_rejected


@pytest.mark.parametrize("is_shared", [False, True])
def test_list_findings_warns_if_proxy_password_is_not_shared(plan_docker_host, is_shared):
    network = {"proxy": "http://site:SECRET@proxy.example.org:3128", "share_proxy_password": is_shared}
    plan = plan_docker_host(network=network)
    assert ("proxy-not-shared" in list_finding_codes(plan, "warning")) != is_shared
    assert plan.execution_plan.settings.network.has_private_proxy == (not is_shared)


def test_plan_revokes_rootless_daemon_only_if_declared(plan_docker_host):
    users = [{"name": "user1"}, {"name": "user2", "docker": "none"}, {"name": "user3", "state": "locked"}]
    assert get_spec(plan_docker_host(users=users), "docker_users", "docker_users").revoked.users == ("user2", "user3")
