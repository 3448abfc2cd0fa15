"""Defines `gpufleet_hardware`."""

from typing import Literal

from . import scalars
from .cpus import CpuLevel
from .model import ConfigModel
from .scalars import OneOrMany


class HardwareConfig(ConfigModel):
    """Declared hardware values that override the probed ones."""

    gpus: OneOrMany[scalars.GpuName] | None = None
    """The name or PCI id of each GPU."""
    arch: Literal["x86_64", "aarch64"] | None = None
    """The CPU architecture."""
    os: scalars.OsName | None = None
    """The distribution and release, such as `debian-13`."""
    driver: scalars.DriverRelease | None = None
    """The installed driver release."""
    cpu: CpuLevel | None = None
    """The CPU level or model, such as `x86-64-v3` or `haswell`. Source builds are compiled for it."""
