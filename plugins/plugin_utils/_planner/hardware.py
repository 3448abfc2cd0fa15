"""Determines a host's hardware from its declaration, its probed facts and its lock record."""

from ...module_utils._facts.host_facts import HostFacts
from .._config.hardware import HardwareConfig
from .._lock import HardwareRecord
from .._platforms.systems import ARCHITECTURES, get_operating_system


def resolve_hardware(
    config: HardwareConfig, facts: HostFacts | None, locked: HardwareRecord | None
) -> HardwareRecord | None:
    """Return the hardware in `facts`, or else `locked`, with the fields that `config` sets overridden.

    Return None if none of the three describes the host.
    """
    declared_fields = config.model_dump(exclude_none=True)
    hardware = locked
    if facts:
        driver = facts.driver
        hardware = HardwareRecord(
            arch=facts.arch,
            os=facts.os,
            glibc=facts.glibc,
            gpus=facts.gpus,
            driver=driver and driver.version,
            kernel_modules=(driver and driver.kernel_module_type) or None,
            has_nvswitch=facts.has_nvswitch,
            cpu=facts.cpu_level or None,
        )
    elif declared_fields and not hardware:
        hardware = HardwareRecord(arch=ARCHITECTURES[0], glibc=get_operating_system(config.os).glibc)
    return hardware and hardware.model_copy(update=declared_fields)
