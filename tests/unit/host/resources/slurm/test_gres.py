"""Tests the devices that a node lists in gres.conf."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm import gres
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.gres import GresGpuSpec

INSTANCE_TABLE = """
| GPU   Name             Profile  Instance   Placement  |
|   0  MIG 1g.5gb          19       13          6:1     |
|   0  MIG 3g.20gb          9        2          0:4     |
"""
MIG_MINORS = """config 1
gpu0/gi2/access 21
gpu1/gi2/access 156
gpu1/gi2/ci0/access 157
gpu1/gi13/access 255
gpu1/gi13/ci0/access 256
"""
PARTITIONED_GPU, WHOLE_GPU = GresGpuSpec("a100", ("1g.5gb", "3g.20gb")), GresGpuSpec("a100")


@pytest.fixture
def two_gpus(fake_host, system):
    """Create two GPUs whose device minors are in reverse PCI order. The first has MIG instances."""
    files = {"/sys/devices/system/cpu/online": "0-1\n", "/proc/driver/nvidia-caps/mig-minors": MIG_MINORS}
    for index in range(2):
        directory = system.add_pci_gpu(index)
        files[directory / "local_cpulist"] = f"{index}\n"
        files[f"/sys/devices/system/cpu/cpu{index}/topology/physical_package_id"] = f"{index}\n"
        files[f"/proc/driver/nvidia/gpus/{directory.name}/information"] = f"Device Minor: \t {1 - index}\n"
    fake_host.write_files(files)
    fake_host.add_command("nvidia-smi mig -i 0 -lgi", INSTANCE_TABLE)
    fake_host.add_command("nvidia-smi mig -i 1 -lgi", "No GPU instances found: Not Found\n", status=6)


def test_parse_mig_instances_selects_capability_files_by_gpu_minor_and_instance_id():
    assert list(gres.parse_mig_instances(INSTANCE_TABLE, MIG_MINORS, 1)) == [
        ("3g.20gb", ("/dev/nvidia-caps/nvidia-cap156", "/dev/nvidia-caps/nvidia-cap157")),
        ("1g.5gb", ("/dev/nvidia-caps/nvidia-cap255", "/dev/nvidia-caps/nvidia-cap256")),
    ]


def test_list_gres_types_returns_one_type_per_device():
    assert gres.list_gres_types([GresGpuSpec("a100", ("1g.5gb+me", "1g.5gb")), WHOLE_GPU]) == [
        "1g.5gb_me",
        "1g.5gb",
        "a100",
    ]


@pytest.mark.usefixtures("two_gpus")
def test_detect_gres_devices_uses_device_minors_and_declared_type_order(fake_host):
    prefix = "/dev/nvidia-caps/nvidia-cap"
    assert list(map(str, gres.detect_gres_devices(fake_host.context, [PARTITIONED_GPU, WHOLE_GPU]))) == [
        f"Name=gpu Type=1g.5gb MultipleFiles=/dev/nvidia1,{prefix}255,{prefix}256 Cores=0-0 Flags=nvidia_gpu_env",
        f"Name=gpu Type=3g.20gb MultipleFiles=/dev/nvidia1,{prefix}156,{prefix}157 Cores=0-0 Flags=nvidia_gpu_env",
        "Name=gpu Type=a100 File=/dev/nvidia0 Cores=1-1 Flags=nvidia_gpu_env",
    ]


@pytest.mark.parametrize(
    "gpus", [[WHOLE_GPU, WHOLE_GPU], [PARTITIONED_GPU, PARTITIONED_GPU], [PARTITIONED_GPU, WHOLE_GPU, WHOLE_GPU]]
)
@pytest.mark.usefixtures("two_gpus")
def test_detect_gres_devices_returns_none_when_hardware_differs(fake_host, gpus):
    assert gres.detect_gres_devices(fake_host.context, gpus) is None
