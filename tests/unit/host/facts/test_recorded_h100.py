"""The probes, against the recorded output of a real H100. fake_hardware.py describes the recording."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import host_facts, nvidia_smi
from tests.unit.host.facts.fake_hardware import H100_UUID, add_recorded_h100


@pytest.fixture(autouse=True)
def h100(fake_host):
    add_recorded_h100(fake_host)


def test_detect_loaded_driver_reads_recorded_banner():
    assert host_facts.detect_loaded_driver() == host_facts.DriverInfo("580.178.04", "open")


def test_query_gpu_states_parses_recorded_output():
    (gpu,) = nvidia_smi.query_gpu_states()
    assert gpu == nvidia_smi.GpuState(0, H100_UUID, True, False, False, 700, 200, 700, ())
    assert not nvidia_smi.is_gpu_busy(gpu)


def test_mig_queries_find_profiles_but_no_instances():
    (gpu,) = nvidia_smi.query_gpu_states()
    assert nvidia_smi.list_mig_profiles(gpu)[:4] == ["1g.10gb", "1g.10gb+me", "1g.20gb", "2g.20gb"]
    assert nvidia_smi.list_mig_instances(gpu) == []
    assert nvidia_smi.query_mig_layouts(60) == ("",)
