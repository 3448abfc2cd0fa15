"""The checks of InfiniBand and GPUDirect, and one host's part in the two-host NCCL check."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import network
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import CannotCheckError
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.network import NcclRendezvous
from tests.unit.host.facts.fake_hardware import add_pci_device

ACTIVE, POLLING, DISABLED = ("4: ACTIVE", "5: LinkUp"), ("1: DOWN", "2: Polling"), ("1: DOWN", "3: Disabled")
FIRST_PORT_PASSED = ("passed", "Active: mlx5_0/1 at 200 Gb/sec (4X HDR).")
DELETE_RESERVATION = "scontrol delete ReservationName=gpufleet-doctor-node1"


@pytest.mark.parametrize(
    ("ports", "expected"),
    [
        ([], []),
        ([(*POLLING, "Ethernet")], []),
        ([ACTIVE, DISABLED], [FIRST_PORT_PASSED]),
        ([ACTIVE, POLLING], [("warning", "mlx5_1/1 is down"), FIRST_PORT_PASSED]),
        ([DISABLED], [("failed", "mlx5_0/1 is down")]),
        ([("2: INIT", "5: LinkUp")], [("failed", "no subnet manager")]),
    ],
)
def test_check_infiniband_evaluates_port_states(gpu_host, ports, expected):
    for index, port in enumerate(ports):
        gpu_host.add_rdma_port(f"mlx5_{index}", *port)
    gpu_host.assert_checks(network.check_infiniband, expected)


def test_check_infiniband_detects_adapter_without_driver(gpu_host, fake_host):
    add_pci_device(fake_host, "0000:41:00.0", "15b3:101b", "020700")
    gpu_host.assert_checks(network.check_infiniband, [("failed", "Install rdma-core")])


@pytest.mark.parametrize(
    ("has_dma_buf", "paths", "expected_state"),
    [(True, [], "passed"), (False, ["/sys/module/nvidia_peermem/version"], "passed"), (False, [], "warning")],
)
def test_check_gpudirect_accepts_dma_buf_or_peer_memory(gpu_host, fake_host, has_dma_buf, paths, expected_state):
    gpu_host.add_rdma_port("mlx5_0")
    fake_host.write_files(dict.fromkeys(paths, "580.178.04"))
    context = gpu_host.create_context()
    with pytest.raises(CannotCheckError, match="no kernel has run"):
        list(network.check_gpudirect(context))
    context.gpu_capabilities = {"dma_buf": has_dma_buf}
    assert [check.state for check in network.check_gpudirect(context)] == [expected_state]


def test_run_nccl_rendezvous_keeps_reservation_while_waiting_for_peer(gpu_host, fake_host):
    gpu_host.add_slurm_node()
    gpu_host.add_program(".* offer libnccl.so.2 600$", {"token": "abcd"})
    assert network.run_nccl_rendezvous(fake_host.context, NcclRendezvous("libnccl.so.2"))["answer"]["token"] == "abcd"
    assert "EndTime=now+11minutes" in fake_host.commands[-1]
    network.run_nccl_rendezvous(fake_host.context, NcclRendezvous("libnccl.so.2", is_release_only=True))
    assert fake_host.commands[-1] == DELETE_RESERVATION


def test_run_nccl_rendezvous_reports_transport_after_joining(gpu_host, fake_host):
    gpu_host.add_slurm_node()
    log = "NCCL INFO Using network IB\nNCCL INFO Channel 00/0 : 0[0] -> 1[0] [receive] via NET/IB/0/GDRDMA"
    gpu_host.add_program(".* join libnccl.so.2 abcd$", {}, log=log)
    result = network.run_nccl_rendezvous(fake_host.context, NcclRendezvous("libnccl.so.2", "abcd"))
    assert result == {"answer": {"network": "IB", "gpudirect": True}}
    assert fake_host.commands[-1] == DELETE_RESERVATION


def test_run_nccl_rendezvous_skips_node_with_jobs(gpu_host, fake_host):
    gpu_host.add_slurm_node(job_ids="42\n")
    result = network.run_nccl_rendezvous(fake_host.context, NcclRendezvous("libnccl.so.2"))
    assert result == {"answer": {"spared": "Slurm has jobs here, which may hold any GPU"}}
