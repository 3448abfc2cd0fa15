"""Builds a node's gres.conf, which maps the GPUs in slurm.conf to the device files of the current boot."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._core.host_context import HostContext
from ..._facts import host_facts, node_resources
from ..._utils import filesystem
from ..._utils.serialization import store_as

_PROC_GPUS_DIRECTORY = Path("/proc/driver/nvidia/gpus")
_MIG_MINORS_PATH = Path("/proc/driver/nvidia-caps/mig-minors")


@dataclass(frozen=True)
class GresGpuSpec:
    """One GPU in a node's line of slurm.conf."""

    type: str
    """The GRES type of the GPU in Slurm."""
    mig_profiles: tuple[str, ...] = field(default=(), metadata=store_as("mig"))
    """The profile of each MIG instance."""


@dataclass(frozen=True)
class GresDevice:
    """A device that Slurm allocates to jobs: a whole GPU or one MIG instance. Its string is a line of gres.conf."""

    type: str
    files: tuple[str, ...]
    cores: str
    gpu_index: int
    mig_profile: str = ""

    def __str__(self) -> str:
        files = f"{'MultipleFiles' if self.mig_profile else 'File'}={','.join(self.files)}"
        return f"Name=gpu Type={self.type} {files}{self.cores and f' Cores={self.cores}'} Flags=nvidia_gpu_env"


def to_gres_type(name: str) -> str:
    """Return the GRES type for `name`, which is a MIG profile or a GPU type."""
    return name.replace("+", "_")


def list_gres_types(gpus: Sequence[GresGpuSpec]) -> list[str]:
    """Return the GRES type of each device of `gpus`. slurm.conf and gres.conf order types by their first index here."""
    return [to_gres_type(name) for gpu in gpus for name in gpu.mig_profiles or (gpu.type,)]


def detect_gres_devices(host: HostContext, gpus: Sequence[GresGpuSpec]) -> list[GresDevice] | None:
    """Return the devices of `gpus`, or None if `host` has fewer GPUs or different MIG instances."""
    sysfs_paths = host_facts.list_gpu_sysfs_paths() if gpus else []
    if len(sysfs_paths) < len(gpus):
        return None
    topology = node_resources.read_cpu_topology()
    devices: list[GresDevice] = []
    for index, (gpu, sysfs_path) in enumerate(zip(gpus, sysfs_paths)):
        minor = _read_device_minor(sysfs_path.name, default=index)
        device_file = f"/dev/nvidia{minor}"
        cores = topology.format_core_affinity(filesystem.read_regular_file(sysfs_path / "local_cpulist"))
        instances = _list_mig_instances(host, index, minor) if _MIG_MINORS_PATH.exists() else []
        if sorted(profile for profile, _ in instances) != sorted(gpu.mig_profiles):
            return None
        for profile, capability_files in instances:
            devices.append(GresDevice(to_gres_type(profile), (device_file, *capability_files), cores, index, profile))
        if not instances:
            devices.append(GresDevice(gpu.type, (device_file,), cores, index))
    gres_types = list_gres_types(gpus)
    return sorted(devices, key=lambda device: gres_types.index(device.type))


def _read_device_minor(pci_address: str, default: int) -> int:
    information = filesystem.read_regular_file(_PROC_GPUS_DIRECTORY / pci_address / "information")
    match = re.search(r"Device Minor:\s*(\d+)", information)
    return int(match[1]) if match else default


def _list_mig_instances(host: HostContext, gpu_index: int, gpu_minor: int) -> list[tuple[str, tuple[str, ...]]]:
    instance_table = host.get_command_output("nvidia-smi", "mig", "-i", str(gpu_index), "-lgi") or ""
    return list(parse_mig_instances(instance_table, filesystem.read_regular_file(_MIG_MINORS_PATH), gpu_minor))


def parse_mig_instances(instance_table: str, mig_minors: str, gpu_minor: int) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the profile and the capability files of each GPU instance in `instance_table`, by instance id.

    `instance_table` is the output of `nvidia-smi mig -lgi` for the GPU `gpu_minor`, and `mig_minors` is the text of
    the driver's mig-minors file. The two files give access to the GPU instance and to its only compute instance.
    """
    capability_minors = dict(re.findall(r"(\S+)/access (\d+)", mig_minors))
    rows = re.findall(r"(?m)^\|\s+\d+\s+MIG (\S+)\s+\d+\s+(\d+)", instance_table)
    for profile, instance_id in sorted(rows, key=lambda row: int(row[1])):
        capabilities = (f"gpu{gpu_minor}/gi{instance_id}", f"gpu{gpu_minor}/gi{instance_id}/ci0")
        yield profile, tuple(f"/dev/nvidia-caps/nvidia-cap{capability_minors[name]}" for name in capabilities)
