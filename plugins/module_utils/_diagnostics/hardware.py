"""Checks the GPUs on the PCI bus, the driver that is bound to them, and whether a reboot is pending."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .._facts import host_facts
from .._resources.driver import kernels
from .._resources.maintenance import health
from .checks import CannotCheckError, Check
from .context import DiagnosticContext, format_gpu_indexes

PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")

_ABSENT_DEVICE_CONFIG = b"\xff" * 12  # the configuration space of a device that does not respond
_CONFLICTING_DRIVERS = ("nouveau", "nova", "nova_core", "NovaCore")
_REBOOT_REQUIRED_PATH = Path("/run/reboot-required")
_UPGRADE_FIX = "`gpufleet upgrade` drains and reboots it."
_POWER_CYCLE_FIX = "Drain the host and cycle its power. If that does not help, reseat the GPU and its power cables."


def check_bus(context: DiagnosticContext) -> Iterator[Check]:
    """Check that the PCI bus has the GPUs that `context` expects, and that no conflicting driver is bound to them."""
    actual_count, expected_count = len(context.facts.gpus), context.config.expected_gpu_count
    failures = []
    if actual_count < expected_count:
        fix = f"{_POWER_CYCLE_FIX} {context.config.gpu_removal_fix}"
        failures.append(Check("failed", f"The PCI bus has {actual_count} of this host's {expected_count} GPUs.", fix))
    for pci_address, driver in host_facts.get_bound_drivers().items():
        if driver in _CONFLICTING_DRIVERS:
            fix = "Declare gpufleet_driver and run `gpufleet apply`, which blocks it. Then `gpufleet upgrade`."
            failures.append(Check("failed", f"{driver} has the GPU at {pci_address}, so NVIDIA's driver cannot.", fix))
        elif driver == "nvidia" and _is_device_unresponsive(pci_address):
            failures.append(Check("failed", f"The GPU at {pci_address} has fallen off the bus.", _POWER_CYCLE_FIX))
    if actual_count and not failures:
        passthrough_note = f", {actual_count - context.gpu_count} of them passed through to guests" * (
            actual_count > context.gpu_count
        )
        yield Check("passed", f"The PCI bus has {actual_count} GPU(s){passthrough_note}.")
    yield from failures


def _is_device_unresponsive(pci_address: str) -> bool:
    with suppress(OSError), (PCI_DEVICES_DIRECTORY / pci_address / "config").open("rb", buffering=0) as config:
        return config.read(len(_ABSENT_DEVICE_CONFIG)) == _ABSENT_DEVICE_CONFIG
    return False


def check_driver(context: DiagnosticContext) -> Iterator[Check]:
    """Check that the driver is loaded and reports every GPU. A failure makes `context` skip the GPU workloads."""
    if not context.gpu_count:
        return
    loaded = context.facts.loaded_driver
    failures = list(_check_loaded_driver(context) if loaded else _check_unloaded_driver(context))
    if failures:
        context.skip_reason = context.skip_reason or "the driver is broken"
    elif loaded:
        yield Check("passed", f"Driver {loaded.version} is loaded, and nvidia-smi sees every GPU.")
        output = context.nvidia_smi_result.stdout + context.nvidia_smi_result.stderr
        for pci_address in re.findall(r"infoROM is corrupted at gpu (\S+)", output):
            fix = "Cycle the host's power. If the warning persists, have the vendor replace the GPU."
            yield Check("warning", f"The GPU at {pci_address} has a corrupt infoROM, which stores its error log.", fix)
    yield from failures


def _check_unloaded_driver(context: DiagnosticContext) -> Iterator[Check]:
    facts = context.facts
    if not facts.installed_driver and facts.driver_packages:
        message = f"The driver's packages are installed, but kernel {facts.kernel} has no module from them."
        yield Check("failed", message, "With gpufleet_driver declared, `gpufleet apply` builds it. See `dkms status`.")
    elif not facts.installed_driver:
        yield Check("failed", "No driver is installed.", "Declare gpufleet_driver, and run `gpufleet apply`.")
    else:
        secure_boot_hint = " Secure Boot is on, so the module's key must be enrolled." * facts.secure_boot
        fix = (
            f"It needs a reboot: {_UPGRADE_FIX} If that fails, see `journalctl --dmesg --grep=NVRM`.{secure_boot_hint}"
        )
        yield Check("failed", f"Driver {facts.installed_driver.version} is installed, but not loaded.", fix)


def _check_loaded_driver(context: DiagnosticContext) -> Iterator[Check]:
    result, mismatches = context.nvidia_smi_result, _list_driver_mismatches(context)
    if result.is_timed_out:
        fix = "A GPU or the driver is hung; check for an Xid. Drain the host and reboot it, or cycle its power."
        yield Check("failed", f"nvidia-smi hangs: {result.stderr}.", fix)
    elif mismatches:
        yield Check("failed", f"The {mismatches[0]}, which is installed.", f"The host needs a reboot: {_UPGRADE_FIX}")
    elif result.is_command_missing:
        yield Check("failed", "The driver is loaded, but there is no nvidia-smi.", "Install the driver's utilities.")
    elif "</nvidia_smi_log>" not in result.stdout:
        fix = "See `journalctl --dmesg --grep=NVRM`. If the libraries do not match the loaded release, reboot."
        yield Check("failed", f"nvidia-smi fails: {result.stderr_tail}", fix)
    elif len(context.gpu_statuses) < context.gpu_count:
        yield Check(
            "failed", f"nvidia-smi sees {len(context.gpu_statuses)} of {context.gpu_count} GPUs.", _POWER_CYCLE_FIX
        )
    else:
        for gpu in context.gpu_statuses:
            if gpu.recovery_action:
                message = f"The driver asks for a recovery of GPU {gpu.index}: {gpu.recovery_action}."
                yield Check("failed", message, "Drain the host, and reboot it.")


def _list_driver_mismatches(context: DiagnosticContext) -> list[str]:
    facts = context.facts
    return list(health.find_driver_mismatches(health.HealthQuery(), facts.loaded_driver, facts.installed_driver))


def check_reboot(context: DiagnosticContext) -> Iterator[Check]:
    """Yield a warning for each reason why the host of `context` needs a reboot."""
    reasons = [f"the {mismatch}" for mismatch in _list_driver_mismatches(context)] if context.gpu_count else []
    reasons += [f"kernel {kernel} is installed but not running" for kernel in kernels.list_target_kernels()[1:]]
    if not reasons and _REBOOT_REQUIRED_PATH.exists():
        reasons.append("updated packages require it")
    with suppress(CannotCheckError):  # `check_driver` reports it
        if pending_gpus := [gpu for gpu in context.gpu_statuses if gpu.has_pending_mig_mode]:
            reasons.append(f"a new MIG mode waits on {format_gpu_indexes(pending_gpus)}")
        if pending_gpus := [gpu for gpu in context.gpu_statuses if gpu.has_pending_repair]:
            reasons.append(f"a repair of memory waits on {format_gpu_indexes(pending_gpus)}")
    fix = "Drain the host and reboot it. `gpufleet upgrade` does that for a driver or a MIG layout."
    yield from (Check("warning", f"A reboot is pending: {reason}.", fix) for reason in reasons)
