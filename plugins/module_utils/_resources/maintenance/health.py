"""Compares the running driver and GPUs with the plan, to decide on an upgrade and to verify its result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..._core.host_context import HostContext
from ..._facts import host_facts, nvidia_smi
from ..._facts.host_facts import DriverInfo, HostFacts
from ..._facts.nvidia_smi import GpuState
from ..._utils import filesystem, process
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from ..._utils.versions import matches_version_prefix
from ..gpu.resource import BOOT_UNIT, GpuSettingsSpec, find_mig_layout_mismatches
from .resource import is_upgrade_in_progress

_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")
_BOOT_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class HealthQuery:
    """The driver, services and GPU settings that a host is expected to run."""

    version: str = ""
    """The expected driver branch or release. The default is the installed driver."""
    kernel_modules: Literal["", "open", "proprietary"] = ""
    """The expected type of kernel modules."""
    services: tuple[str, ...] = ()
    """The systemd units that must be running, such as Fabric Manager."""
    gpu_settings: GpuSettingsSpec = field(default_factory=GpuSettingsSpec, metadata=store_as("gpu"))
    """The desired GPU settings. Only the MIG layouts and C(absent) are checked."""
    controller_boot_id: str = field(default="", metadata=store_as("controller"))
    """The boot id of the Ansible controller. It equals this host's if Ansible runs here, even in a container."""
    fail_on_error: bool = field(default=False, metadata=store_as("required"))
    """Whether the module fails if it detects any fault."""


def check_host_health(host: HostContext, query: HealthQuery) -> dict[str, Any]:
    """Wait until `host` has booted, compare it with `query`, and return the result of the module `health`."""
    _wait_for_boot(host)
    facts = host_facts.gather_host_facts()
    gpus = nvidia_smi.query_gpu_states() if facts.loaded_driver else ()
    upgrade_reasons = [
        *find_driver_mismatches(query, facts.loaded_driver, facts.installed_driver),
        *(f"GPU {gpu.index} lacks its MIG layout" for _, gpu in find_mig_layout_mismatches(query.gpu_settings, gpus)),
    ]
    errors = [*upgrade_reasons, *(() if query.gpu_settings.absent else _find_health_errors(host, query, facts, gpus))]
    if errors and query.fail_on_error:
        raise HostError(f"This host failed its health check: {'; '.join(errors)}. Fix that, and run the upgrade again.")
    is_unfinished = is_upgrade_in_progress(host)
    is_controller = query.controller_boot_id == filesystem.read_regular_file(_BOOT_ID_PATH).strip()
    if is_controller and (upgrade_reasons or (errors and is_unfinished)):
        host.notices.append("gpufleet runs on this host, and will not reboot it. Reboot it, and run the upgrade again.")
    return {
        "waiting": upgrade_reasons,
        "faults": errors,
        "is_unfinished": is_unfinished,
        "is_controller": is_controller,
        "mig_mode_is_pending": any(gpu.mig_mode != gpu.pending_mig_mode for gpu in gpus),
    }


def find_driver_mismatches(
    query: HealthQuery, loaded_driver: DriverInfo | None, installed_driver: DriverInfo | None
) -> Iterator[str]:
    """Yield a message if `loaded_driver` differs from the driver in `query`, by default `installed_driver`."""
    if query.gpu_settings.absent:
        if loaded_driver:
            yield f"{_describe_driver(loaded_driver)} is still loaded"
        return
    desired_driver = DriverInfo(query.version, query.kernel_modules) if query.version else installed_driver
    if not desired_driver:
        return
    if not loaded_driver:
        yield f"{_describe_driver(desired_driver)} is not loaded"
    elif not _matches_desired_driver(loaded_driver, desired_driver):
        yield f"{_describe_driver(loaded_driver)} is loaded in place of {_describe_driver(desired_driver)}"


def _matches_desired_driver(actual: DriverInfo, desired: DriverInfo) -> bool:
    has_desired_type = desired.kernel_module_type in ("", actual.kernel_module_type)
    return has_desired_type and matches_version_prefix(actual.version, desired.version)


def _describe_driver(driver: DriverInfo) -> str:
    return " ".join(filter(None, (driver.kernel_module_type, "driver", driver.version)))


def _find_health_errors(
    host: HostContext, query: HealthQuery, facts: HostFacts, gpus: Sequence[GpuState]
) -> Iterator[str]:
    expected_count = len(facts.gpus) - host_facts.count_passthrough_gpus()
    if len(gpus) < expected_count:
        yield f"nvidia-smi sees {len(gpus)} of {expected_count} GPUs"
    for service in query.services:
        if not host.get_command_output("systemctl", "is-active", service):
            yield f"{service} is not running"
    if host.get_command_output("systemctl", "is-failed", BOOT_UNIT.name):
        yield f"{BOOT_UNIT.name} failed"


def _wait_for_boot(host: HostContext) -> None:
    """Wait until systemd has finished starting, since sshd accepts connections long before the GPUs are ready."""
    argv = ("systemctl", "show", "--property=SystemState", "--value")
    process.wait_until(
        lambda: host.get_command_output(*argv) not in ("initializing\n", "starting\n"), _BOOT_TIMEOUT_SECONDS
    )
