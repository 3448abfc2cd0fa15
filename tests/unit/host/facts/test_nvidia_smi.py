"""nvidia-smi's output for MIG, unsupported features and failures, in the formats of NVIDIA's documentation."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import nvidia_smi
from ansible_collections.gpufleet.stack.plugins.module_utils._facts.nvidia_smi import GpuState
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.facts.fake_hardware import add_hanging_command, add_recorded_h100

GPU_LISTING = """\
GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-a)
  MIG 3g.20gb     Device  0: (UUID: MIG-a0)
  MIG 1g.5gb      Device  1: (UUID: MIG-a1)
GPU 1: NVIDIA GeForce GTX 1070 (UUID: GPU-b)
"""
GPU_TABLE = """\
0, GPU-a, Enabled, Enabled, Disabled, 400.00, 100.00, 400.00
1, GPU-b, Disabled, [N/A], [N/A], [N/A], [N/A], [N/A]
Unable to determine the device handle for GPU0000:03:00.0: Unknown Error
"""
MIG_GPU = GpuState(0, "GPU-a", True, True, False, 400, 100, 400, ("MIG-a0", "MIG-a1"))
CONSUMER_GPU = GpuState(1, "GPU-b", False, None, None, None, None, None, ())


@pytest.mark.parametrize(("status", "expected"), [(0, (MIG_GPU, CONSUMER_GPU)), (14, (MIG_GPU, CONSUMER_GPU)), (9, ())])
def test_query_gpu_states_tolerates_only_corrupt_inforom_status(fake_host, status, expected):
    warning = "WARNING: infoROM is corrupted at gpu 0000:01:00.0\n"
    fake_host.add_command("nvidia-smi --query-gpu", GPU_TABLE + warning, status=status)
    fake_host.add_command("nvidia-smi -L", GPU_LISTING + warning, status=status)
    assert nvidia_smi.query_gpu_states() == expected


def test_query_gpu_states_is_empty_without_nvidia_smi(fake_host):
    assert nvidia_smi.query_gpu_states() == ()


def test_query_gpu_states_finds_wsl_nvidia_smi_outside_path(fake_host):
    fake_host.write_files({"/usr/lib/wsl/lib/nvidia-smi": ""})
    fake_host.add_command("/usr/lib/wsl/lib/nvidia-smi --query-gpu", GPU_TABLE)
    assert [gpu.uuid for gpu in nvidia_smi.query_gpu_states()] == ["GPU-a", "GPU-b"]


def test_hung_nvidia_smi_fails_query_but_not_probe(fake_host):
    add_recorded_h100(fake_host)
    add_hanging_command(fake_host, "nvidia-smi")
    assert nvidia_smi.query_mig_layouts(5) is None
    with pytest.raises(HostError, match="nvidia-smi timed out after 120 seconds"):
        nvidia_smi.query_gpu_states()


def test_query_mig_layouts_does_not_load_driver(fake_host):
    assert (nvidia_smi.query_mig_layouts(5), fake_host.commands) == (None, [])


def test_parse_mig_layouts_sorts_profiles():
    assert nvidia_smi.parse_mig_layouts(GPU_LISTING) == ("1g.5gb,3g.20gb", "")


@pytest.mark.parametrize(("output", "expected"), [("400.00\n", 400), ("[N/A]\n", None)])
def test_read_default_power_limit_parses_watts(fake_host, output, expected):
    fake_host.add_command("nvidia-smi -i 1 --query-gpu=power.default_limit", output)
    assert nvidia_smi.read_default_power_limit(CONSUMER_GPU) == expected


@pytest.mark.parametrize(("output", "status"), [("725\n", 0), ("", 255)])
def test_is_gpu_busy_is_true_for_process_or_failed_query(fake_host, output, status):
    fake_host.add_command("nvidia-smi -i 1 --query-compute-apps", output, status=status)
    assert nvidia_smi.is_gpu_busy(CONSUMER_GPU)
