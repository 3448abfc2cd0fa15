"""Checks the errors that the GPUs have reported: Xids in the kernel log, memory errors, and the NVSwitch fabric."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .checks import CannotCheckError, Check
from .context import DiagnosticContext, format_gpu_indexes

# From NVIDIA's Xid catalogue: those whose immediate action is a reset or a restart of the machine, or leads to one.
_FATAL_XIDS = {
    46: "the GPU stopped processing",
    48: "a double-bit ECC error",
    54: "its auxiliary power is not connected",
    62: "an internal micro-controller halted",
    64: "bad memory could not be remapped",
    74: "an NVLink error",
    79: "it has fallen off the bus",
    95: "an uncontained memory error",
    109: "a context switch timed out",
    110: "a security fault",
    119: "a GSP RPC timed out",
    120: "a GSP error",
    136: "link training failed",
    140: "an unrecovered ECC error",
    143: "it could not be initialised",
    151: "a key rotation failed",
    155: "an NVLink error",
    156: "a resource was retired",
    158: "a fatal timeout",
}
_APPLICATION_XIDS = {13, 31, 43, 45}  # usually a user's program has a bug, or was killed
_XID_PATTERN = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F:.]+)\): (\d+)")
_SWITCH_XID_PATTERN = re.compile(r"SXid \(PCI:([0-9a-fA-F:.]+)\): (\d+), Fatal")
_REBOOT_FIX = "Drain the host and reboot it. If the error recurs, send the vendor the output of nvidia-bug-report.sh."
_FABRIC_MANAGER_SERVICE = "nvidia-fabricmanager"
_HEALTHY_FABRIC_STATES = ("", "Completed, Success")


def check_xid(context: DiagnosticContext) -> Iterator[Check]:
    """Check the kernel log for Xid errors, if `context` has or expects GPUs."""
    if not (context.facts.gpus or context.config.expected_gpu_count):
        return
    # The journal is first, because dmesg's ring buffer may have dropped old messages.
    for command in (("journalctl", "--dmesg", "--quiet", "--output=cat"), ("dmesg",)):
        result = context.run_command(*command)
        if result.exit_status == 0 and result.stdout.strip():
            yield from evaluate_kernel_log(result.stdout)
            return
    raise CannotCheckError("this account cannot read the kernel's log")


def evaluate_kernel_log(log: str) -> Iterator[Check]:
    """Yield a check for each distinct Xid and fatal SXid in `log`, or a passed check if none indicates a defect."""
    events = sorted({(pci_address, int(code)) for pci_address, code in _XID_PATTERN.findall(log)})
    switch_events = sorted(set(_SWITCH_XID_PATTERN.findall(log)))
    for pci_address, code in events:
        if code in _FATAL_XIDS:
            yield Check("failed", f"The GPU at {pci_address} reported Xid {code}: {_FATAL_XIDS[code]}.", _REBOOT_FIX)
        elif code not in _APPLICATION_XIDS:
            fix = "Look it up in NVIDIA's Xid catalogue."
            yield Check("warning", f"The GPU at {pci_address} reported Xid {code}.", fix)
    for pci_address, code in switch_events:
        yield Check("failed", f"The NVSwitch at {pci_address} reported the fatal SXid {code}.", _REBOOT_FIX)
    codes = sorted({code for _, code in events})
    if _APPLICATION_XIDS.issuperset(codes) and not switch_events:
        exceptions = f", except application errors ({', '.join(map(str, codes))})" * bool(codes)
        yield Check("passed", f"The kernel's log has no Xid since the boot{exceptions}.")


def check_ecc(context: DiagnosticContext) -> Iterator[Check]:
    """Check the ECC counters and the memory repair state of each GPU of `context`."""
    if not context.gpu_count:
        return
    healthy_gpus = []
    for gpu in context.gpu_statuses:
        if gpu.has_unrepairable_memory:
            fix = "Take the GPU out of service, and have the vendor replace it."
            yield Check("failed", f"GPU {gpu.index} has memory errors that it cannot repair.", fix)
        elif gpu.uncorrectable_error_count:
            message = f"GPU {gpu.index} has had {gpu.uncorrectable_error_count} uncorrectable ECC error(s)."
            yield Check("failed", message, _REBOOT_FIX)
        elif gpu.has_pending_repair:
            yield Check("warning", f"GPU {gpu.index} has bad memory to retire at its next reset.", _REBOOT_FIX)
        elif gpu.has_ecc and gpu.uncorrectable_error_count is None:
            yield Check("unchecked", f"nvidia-smi cannot read the ECC counters of GPU {gpu.index}.")
        elif gpu.has_ecc:
            healthy_gpus.append(gpu)
    if healthy_gpus:
        yield Check("passed", f"No uncorrectable ECC error on {format_gpu_indexes(healthy_gpus)}.")


def check_fabric(context: DiagnosticContext) -> Iterator[Check]:
    """Check Fabric Manager and the fabric state of each GPU of `context`.

    From Blackwell on, the NVSwitches are not on the host's PCI bus, and only the GPUs report them.
    """
    if not context.gpu_count:
        return
    if context.config.fabric_manager:
        if failure := _find_fabric_manager_failure(context):
            yield failure
            return
    elif context.skip_reason or not any(gpu.fabric_state for gpu in context.gpu_statuses):
        return
    if unregistered_gpus := [gpu for gpu in context.gpu_statuses if gpu.fabric_state not in _HEALTHY_FABRIC_STATES]:
        fix = "Check Fabric Manager and /var/log/fabricmanager.log. Then drain the host and reboot it."
        state = unregistered_gpus[0].fabric_state
        yield Check("failed", f"The fabric's state is `{state}` on {format_gpu_indexes(unregistered_gpus)}.", fix)
    else:
        yield Check("passed", "Fabric Manager runs." if context.config.fabric_manager else "The GPUs are in a fabric.")


def _find_fabric_manager_failure(context: DiagnosticContext) -> Check | None:
    loaded = context.facts.loaded_driver
    release = re.search(r"\d{3}\.\d+(\.\d+)?", context.run_command("nv-fabricmanager", "--version").stdout)
    fix = (
        "With gpufleet_driver declared, `gpufleet apply` installs and starts it. "
        f"See `journalctl --unit={_FABRIC_MANAGER_SERVICE}`."
    )
    if loaded and release and release[0] != loaded.version:
        return Check("failed", f"Fabric Manager is {release[0]}, and must match the driver's {loaded.version}.", fix)
    if context.run_command("systemctl", "is-active", _FABRIC_MANAGER_SERVICE).exit_status != 0:
        return Check("failed", "Fabric Manager does not run, and CUDA needs it with an NVSwitch (error 802).", fix)
    return None
