"""Predicts the hardware of an EC2 instance that cannot be probed yet."""

from contextlib import suppress

from ..._compatibility import CompatibilityTables, UnknownGpuError, load_tables
from ..._lock import HardwareRecord
from ..._platforms.systems import ARCHITECTURES, get_operating_system
from .config import Ec2Config

_NVSWITCH_GPUS = ("A100", "H100", "H200")  # an instance has NVSwitches only with the complete board of eight


def get_expected_hardware(config: Ec2Config, cached_hardware: HardwareRecord | None) -> HardwareRecord | None:
    """Return `cached_hardware`, unless `config` declares an instance with another architecture, OS or GPUs."""
    if not (ec2 := config.ec2):
        return cached_hardware
    tables = load_tables(config.tables)
    instance_type = tables.find_instance_type(ec2.type)
    declared_hardware = HardwareRecord(
        arch=get_instance_architecture(config),
        os=ec2.os,
        glibc=get_operating_system(ec2.os).glibc,
        gpus=(instance_type.type,) * instance_type.count if instance_type else (),
        has_nvswitch=bool(instance_type and instance_type.gpu in _NVSWITCH_GPUS and instance_type.count == 8),
    )
    if cached_hardware and _get_hardware_key(cached_hardware, tables) == _get_hardware_key(declared_hardware, tables):
        return cached_hardware
    return declared_hardware


def get_instance_architecture(config: Ec2Config) -> str:
    """Return the CPU architecture of the instance type in `config`, else the declared or the default one."""
    instance_type = load_tables(config.tables).find_instance_type(config.ec2.type) if config.ec2 else None
    return (instance_type and instance_type.arch) or config.hardware.arch or ARCHITECTURES[0]


def _get_hardware_key(hardware: HardwareRecord, tables: CompatibilityTables) -> object:
    """Return a value that is equal for two records of `hardware` that differ only in how they name the OS and GPUs."""
    with suppress(UnknownGpuError):
        gpu_names = [tables.get_gpu(name).name for name in hardware.gpus]
        return hardware.arch, get_operating_system(hardware.os).name, gpu_names
    return hardware
