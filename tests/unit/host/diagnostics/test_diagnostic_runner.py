"""A whole diagnostic run: which layers run, and how one layer's failure affects the others."""

import shutil

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import Check, find_first_failure
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.context import DiagnosticConfig
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.runner import run_diagnostics
from tests.unit.host.facts.fake_hardware import add_hanging_command


@pytest.fixture
def diagnose_host(gpu_host, fake_host):
    fake_host.add_command("df", "Type 1B-blocks Avail Inodes IFree Mounted on\next4 1000 900 1000 900 /\n")
    return lambda **config: run_diagnostics(fake_host.context, DiagnosticConfig(**config))


def list_layers(result, state):
    return [check["layer"] for check in result["checks"] if check["state"] == state]


def list_commands(host, text):
    return [command for command in host.commands if text in command]


def test_run_diagnostics_passes_healthy_host(diagnose_host):
    result = diagnose_host()
    assert list_layers(result, "passed") == ["disks", "bus", "driver", "xid", "cuda", "nccl"]
    assert len(result["checks"]) == 6
    assert (result["is_hung"], result["peer"]) == (
        False,
        {"has_rdma": False, "is_node": False, "library": "libnccl.so.2"},
    )


def test_run_diagnostics_starts_no_workload_in_passive_mode(diagnose_host, fake_host):
    result = diagnose_host(runs_workloads=False)
    assert (list_layers(result, "passed"), result["peer"]) == (["disks", "bus", "driver", "xid"], None)
    assert list_commands(fake_host, "python3") == []


def test_run_diagnostics_checks_only_disks_without_gpus(diagnose_host):
    shutil.rmtree("/sys/bus/pci/devices")
    result = diagnose_host()
    assert ([check["layer"] for check in result["checks"]], result["peer"]) == (["disks"], None)


def test_run_diagnostics_skips_nccl_if_no_kernel_runs(diagnose_host, gpu_host):
    gpu_host.add_program(".* launch", {"error": "cuInit gives error 802"})
    result = diagnose_host()
    assert (list_layers(result, "failed"), list_layers(result, "unchecked")) == (["cuda", "cuda"], ["nccl"])
    assert result["peer"]["obstacle"] == "no kernel runs"


@pytest.mark.parametrize(("command", "expected_layer"), [("nvidia-smi", "driver"), ("/usr/bin/python3", "cuda")])
def test_run_diagnostics_does_not_retry_hung_gpu(diagnose_host, fake_host, command, expected_layer):
    add_hanging_command(fake_host, command)
    result = diagnose_host()
    assert (result["is_hung"], list_layers(result, "failed")) == (True, [expected_layer])
    assert {"cuda", "nccl"} <= set(list_layers(result, "unchecked"))
    assert len(list_commands(fake_host, command)) == 1


def test_run_diagnostics_reserves_slurm_node_around_workloads(diagnose_host, gpu_host, fake_host):
    gpu_host.add_slurm_node()
    assert "cuda" in list_layers(diagnose_host(), "passed")
    name = "ReservationName=gpufleet-doctor-node1"
    create_command = f"scontrol create reservation {name} StartTime=now EndTime=now+6minutes Nodes=node1 Users=root"
    assert fake_host.commands.index(create_command) < fake_host.commands.index("/usr/bin/python3 -I - launch")
    assert fake_host.commands[-1] == f"scontrol delete {name}"


@pytest.mark.parametrize("failing_command", ["scontrol create", "env -i scontrol", "env -i squeue"])
def test_run_diagnostics_starts_no_workload_if_slurm_could_run_job(diagnose_host, gpu_host, fake_host, failing_command):
    gpu_host.add_slurm_node()
    fake_host.add_command(failing_command, status=1)
    assert list_layers(diagnose_host(), "unchecked") == ["cuda", "nccl"]
    assert list_commands(fake_host, "python3") == []


def test_find_first_failure_returns_lowest_layer():
    checks = [
        Check("failed", "a", layer="cuda"),
        Check("failed", "b", "Fix.", "driver"),
        Check("warning", "c", layer="bus"),
    ]
    assert str(find_first_failure(checks)) == "driver: b Fix."
    assert find_first_failure(checks[2:]) is None
