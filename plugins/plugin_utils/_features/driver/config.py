"""Defines `gpufleet_driver`: NVIDIA's driver on a host."""

from typing import Literal

from ..._config import scalars
from ..._config.model import ConfigModel
from ..._config.scalars import AUTO
from ..cuda.config import CudaConfig
from ..gpu.config import GpuConfig


class DriverSettings(ConfigModel):
    """Declares the desired driver."""

    version: scalars.DriverVersion = AUTO
    """A branch or a release. `auto` keeps an installed driver, or selects the best one available."""
    kernel_modules: Literal["auto", "open", "proprietary"] = "auto"
    """The type of the kernel modules."""
    source: Literal["auto", "distro", "nvidia"] = "auto"
    """The source of the packages. `auto` uses NVIDIA's only if the distribution has no compatible driver."""
    fabric_manager: bool | None = None
    """Installs Fabric Manager at the driver's release. Defaults to true on hosts with an NVSwitch on the PCI bus."""
    managed: bool = True
    """With `false`, gpufleet never changes the driver. It checks it, and reports any difference from these keys."""
    state: Literal["present", "absent"] = "present"
    """With `absent`, `gpufleet upgrade` removes the driver."""


class DriverConfig(CudaConfig, GpuConfig):
    """Defines the variables of the role driver."""

    driver: DriverSettings | None = None
    """NVIDIA's driver, on hosts that have a GPU."""
