"""Tests the parsing of nvidia-smi's output for MIG GPUs. The samples have the format of NVIDIA's MIG guide."""

from ansible_collections.gpufleet.stack.plugins.module_utils._facts.nvidia_smi import (
    GpuState,
    parse_gpu_states,
    parse_mig_layouts,
    parse_mig_profiles,
)

A100_UUID, T4_UUID = "GPU-e86cb44c-6756-fd30-cd4a-1e6da3caf9b0", "GPU-00000000-6756-fd30-cd4a-1e6da3caf9b0"
MIG_UUID = "MIG-c7384736-a75d-5afc-978f-d2f1294409fd"


def test_parse_gpu_states_skips_warnings():
    query_output = f"""0, {A100_UUID}, Enabled, Enabled, Disabled, 250.00, 100.00, 400.00
1, {T4_UUID}, Disabled, [N/A], [N/A], [N/A], [N/A], [N/A]
WARNING: infoROM is corrupted at gpu 0000:03:00.0
"""
    listing = f"""GPU 0: A100-SXM4-40GB (UUID: {A100_UUID})
  MIG 3g.20gb     Device  0: (UUID: {MIG_UUID})
GPU 1: Tesla T4 (UUID: {T4_UUID})
"""
    assert list(parse_gpu_states(query_output, listing)) == [
        GpuState(0, A100_UUID, True, True, False, 250, 100, 400, (MIG_UUID,)),
        GpuState(1, T4_UUID, False, None, None, None, None, None, ()),
    ]


def test_parse_mig_profiles_reads_profile_and_instance_rows():
    table = """| GPU   Name             ID    Instances   Memory     P2P    SM    DEC   ENC  |
|   0  MIG 1g.5gb+me     20     1/1        4.75       No     14     1     0   |
|                                                             1     1     1   |
|   0  MIG 3g.20gb       9        1          4:4     |"""
    assert parse_mig_profiles(table) == ["1g.5gb+me", "3g.20gb"]


def test_parse_mig_layouts_returns_sorted_layout_of_each_gpu():
    listing = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-5d5ba0d6)
  MIG 3g.20gb     Device  0: (UUID: MIG-c6d4f1ef)
  MIG 1g.5gb      Device  1: (UUID: MIG-cba663e8)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-4cf8db2d)
"""
    assert parse_mig_layouts(listing) == ("1g.5gb,3g.20gb", "")
