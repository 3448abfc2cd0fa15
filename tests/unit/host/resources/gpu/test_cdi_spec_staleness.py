"""Tests the comparison of a CDI spec with the driver and the MIG layout."""

import json

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts.nvidia_smi import GpuState
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.cdi import is_spec_current, is_spec_stale

A100_UUID, T4_UUID = "GPU-e86cb44c-6756-fd30-cd4a-1e6da3caf9b0", "GPU-00000000-6756-fd30-cd4a-1e6da3caf9b0"
MIG_UUID, DELETED_MIG_UUID = "MIG-c7384736-a75d-5afc-978f-d2f1294409fd", "MIG-a28ad590-3fda-56dd-84fc-0a0b96edc58d"
GPUS = [
    GpuState(0, A100_UUID, True, True, False, 250, 100, 400, (MIG_UUID,)),
    GpuState(1, T4_UUID, False, None, None, None, None, None, ()),
]


@pytest.mark.parametrize(
    ("device_names", "release", "is_stale", "is_current"),
    [
        (["0:0", MIG_UUID, "1", T4_UUID], "580.95.05", False, True),
        (["1"], "580.95.05", False, False),
        (["0:0"], "580.82.07", True, False),
        (["0:0", "0:1"], "580.95.05", True, False),
        (["0:0", DELETED_MIG_UUID], "580.95.05", True, False),
    ],
)
def test_cdi_spec_is_stale_after_driver_or_layout_changes(device_names, release, is_stale, is_current):
    paths = ["/usr/lib/libcuda.so.1", f"/usr/lib/libcuda.so.{release}"]
    yaml_lines = [*(f"- name: {name}\n" for name in device_names), *(f"- hostPath: {path}\n" for path in paths)]
    json_text = json.dumps({"devices": [{"name": name} for name in device_names], "mounts": paths})
    for text in ("".join(yaml_lines), json_text):
        assert is_spec_stale(text, "580.95.05", GPUS) == is_stale
        assert is_spec_current(text, "580.95.05", GPUS) == is_current
