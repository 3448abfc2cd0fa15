"""The checks of registry credentials and Slurm."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import services
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.context import DiagnosticCredential
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError, RecoverableError

MATCHING_GRES = ("passed", "with 2 GPU(s)")


@pytest.mark.parametrize(
    ("gres", "expected"), [("(null)", 0), ("gpu:2", 2), ("gpu:a100:3(S:0,1),gpu:1g.5gb:7,shard:8", 10), ("gpu:h100", 1)]
)
def test_count_gres_gpus_sums_gpu_entries(gres, expected):
    assert services.count_gres_gpus(gres) == expected


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({}, [MATCHING_GRES]),
        ({"gres": "gpu:4"}, [("failed", "offers 4 GPU(s) on this node, and there are 2")]),
        ({"gres": "gpu:1"}, [("warning", "offers 1 GPU(s)")]),
        ({"state": "DOWN+NOT_RESPONDING"}, [("failed", "no response from node1"), MATCHING_GRES]),
        ({"state": "IDLE+DRAIN", "reason": "bad fan"}, [("warning", "no jobs: bad fan"), MATCHING_GRES]),
        ({"state": "IDLE+DRAIN", "reason": "Low RealMemory"}, [("failed", "Low RealMemory"), MATCHING_GRES]),
    ],
)
def test_check_slurm_evaluates_node(gpu_host, node, expected):
    gpu_host.add_slurm_node(**node)
    gpu_host.assert_checks(services.check_slurm, expected)


def test_check_slurm_fails_if_node_cannot_be_queried(gpu_host, fake_host):
    gpu_host.add_slurm_node()
    fake_host.add_command("env -i scontrol", status=1)
    gpu_host.assert_checks(services.check_slurm, [("failed", "scontrol ping")])


@pytest.mark.parametrize(("controller_state", "expected_state"), [("UP", "passed"), ("DOWN", "failed")])
def test_check_slurm_pings_controller_from_login_host(gpu_host, fake_host, controller_state, expected_state):
    fake_host.add_command("timeout .* scontrol ping", f"Slurmctld(primary) at head is {controller_state}\n")
    gpu_host.assert_checks(services.check_slurm, [(expected_state, "Slurm's controller")], slurm=True)


def test_check_logins_verifies_each_distinct_credential_once(gpu_host, fake_host, monkeypatch):
    attempts = []

    class FakeRegistryClient:
        def __init__(self, registry, network, secret, username):
            self.registry, self.secret = registry, secret

        def verify_credentials(self):
            attempts.append((self.registry, self.secret))
            if self.registry == "offline":
                raise HostError("offline cannot be reached")
            if self.secret == "expired":
                raise RecoverableError

    monkeypatch.setattr(services, "RegistryClient", FakeRegistryClient)
    fake_host.context = HostContext(
        HostSettings("/sw", secrets={"user1": "valid", "user2": "expired", "user3": "expired"})
    )
    credentials = tuple(
        DiagnosticCredential(user, registry, secret_id=user)
        for registry in ("online", "offline")
        for user in ("user1", "user2", "user3")
    )
    expected = [("failed", "refuses the key of user2, user3"), ("passed", "1 of 2"), ("unchecked", "cannot be reached")]
    gpu_host.assert_checks(services.check_logins, expected, registry_credentials=credentials)
    assert attempts == [("online", "valid"), ("online", "expired"), ("offline", "valid")]
