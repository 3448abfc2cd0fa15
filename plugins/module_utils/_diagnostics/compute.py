"""Checks that compute on the GPUs: a CUDA kernel on each, and an NCCL all-reduce across them."""

from __future__ import annotations

import inspect
import json
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._facts import nvidia_smi
from .._utils.process import SYSTEM_PATH, CommandResult
from . import cuda_program
from .checks import CannotCheckError, Check
from .context import DiagnosticContext, format_gpu_indexes
from .gpu_status import GpuStatus

_UVM_DEVICE_PATH = Path("/dev/nvidia-uvm")
_NCCL_SONAME = "libnccl.so.2"
_NCCL_DIRECTORY_PATTERNS = ("cuda/*/lib*", "envs/*/lib", "envs/*/lib/python3*/site-packages/nvidia/nccl/lib")
_FIXES_BY_ERROR = {  # by a substring of the error message
    "libcuda.so.1": "Install the driver's CUDA library, and run ldconfig.",
    "error 34 ": "A toolkit's libcuda stub shadows the driver's. Remove its directory from /etc/ld.so.conf.d.",
    "error 46 ": "The GPU's compute mode forbids it. See `nvidia-smi --query --display=COMPUTE`.",
    "error 100 ": "Unprivileged users cannot access the GPU. Check the modes of /dev/nvidia*.",
    "error 221 ": "Install the driver's PTX compiler, libnvidia-ptxjitcompiler.",
    "error 802 ": "Start Fabric Manager, at the driver's own release.",
    "error 803 ": "libcuda does not match the loaded driver's release. Reboot, or remove the mismatched library.",
    "error 804 ": "A forward-compatibility library shadows the driver's. Remove the package cuda-compat.",
    "error 999 ": "Load the UVM module and create its device nodes: `nvidia-modprobe -c=0 -u`.",
}
_DEFAULT_FIX = "Check for an Xid. Drain the host and reboot it; if the error persists, have the vendor test the GPU."


def parse_program_results(result: CommandResult) -> list[dict[str, Any]]:
    """Return the JSON objects that a diagnostic program printed in `result`, ignoring the output of libraries."""
    prefix = cuda_program.RESULT_PREFIX
    return [json.loads(line.removeprefix(prefix)) for line in result.stdout.splitlines() if line.startswith(prefix)]


def list_cuda_devices(gpu: GpuStatus) -> tuple[str, ...]:
    """Return the CUDA_VISIBLE_DEVICES values for `gpu`: its UUID, or the UUIDs of its MIG instances."""
    if not gpu.has_mig:
        return (gpu.uuid,)
    return next((state.mig_devices for state in nvidia_smi.query_gpu_states() if state.uuid == gpu.uuid), ())


def check_cuda(context: DiagnosticContext) -> Iterator[Check]:
    """Run a kernel on each idle GPU of `context`."""
    if not context.gpu_count:
        return
    gpus, working_gpus = context.acquire_gpus(), []
    if Path("/dev/nvidiactl").exists() and not _UVM_DEVICE_PATH.exists():
        fix = "Run `nvidia-modprobe -c=0 -u` at each boot. With gpufleet_gpu declared, gpufleet does."
        yield Check("warning", f"{_UVM_DEVICE_PATH} was missing, and unprivileged containers cannot create it.", fix)
    for gpu in gpus:
        if problems := list(_check_kernel_launch(context, gpu)):
            yield problems[0]
        else:
            working_gpus.append(gpu)
    if working_gpus:
        yield Check("passed", f"A kernel ran and gave the expected result on {format_gpu_indexes(working_gpus)}.")


def _check_kernel_launch(context: DiagnosticContext, gpu: GpuStatus) -> Iterator[Check]:
    if gpu.uuid not in (current.uuid for current in context.acquire_gpus() if not current.is_busy):
        yield Check("unchecked", f"GPU {gpu.index} is in use, and was skipped.")
        return
    if not (devices := list_cuda_devices(gpu)):
        yield Check("failed", f"GPU {gpu.index} has MIG on and no instance.", "Give it a layout in gpufleet_gpu.")
    for device in devices:
        result = run_cuda_program(context, [device], "launch")
        if error := result.get("error"):
            fix = next((fix for substring, fix in _FIXES_BY_ERROR.items() if substring in error), _DEFAULT_FIX)
            yield Check("failed", f"No kernel runs on GPU {gpu.index}: {error}.", fix)
            return
        context.gpu_capabilities = result


def check_nccl(context: DiagnosticContext) -> Iterator[Check]:
    """Run an NCCL all-reduce across the idle GPUs of `context`, if it has several."""
    if context.gpu_count < 2:
        return
    gpus, library = require_idle_non_mig_gpus(context), find_nccl_library(context)
    if len(gpus) < 2:
        raise CannotCheckError("NCCL requires two idle GPUs without MIG")
    if error := run_cuda_program(context, [gpu.uuid for gpu in gpus], "reduce", library).get("error"):
        fix = "Disable PCIe ACS and the IOMMU, and free space in /dev/shm. Set NCCL_DEBUG=INFO in a job for details."
        yield Check("failed", f"NCCL cannot sum across {format_gpu_indexes(gpus)}: {error}.", fix)
        return
    yield Check("passed", f"NCCL summed across {format_gpu_indexes(gpus)}.")
    tested_uuids = {gpu.uuid for gpu in gpus}
    if busy_gpus := [gpu for gpu in context.gpu_statuses if gpu.uuid not in tested_uuids and not gpu.has_mig]:
        yield Check("unchecked", f"NCCL skipped {format_gpu_indexes(busy_gpus)}, in use.")


def require_idle_non_mig_gpus(context: DiagnosticContext) -> list[GpuStatus]:
    """Return the idle GPUs of `context` without MIG, or raise CannotCheckError. MIG instances cannot communicate."""
    if gpus := [gpu for gpu in context.acquire_idle_gpus() if not gpu.has_mig]:
        return gpus
    raise CannotCheckError("NCCL does not work across MIG instances")


def find_nccl_library(context: DiagnosticContext) -> str:
    """Return the NCCL library in the prefix of `context`, or else the system's, or raise CannotCheckError."""
    arch_prefix = Path(context.config.prefix, context.facts.arch)
    for pattern in _NCCL_DIRECTORY_PATTERNS:
        if paths := sorted(arch_prefix.glob(f"{pattern}/{_NCCL_SONAME}")):
            return str(paths[0])
    if _NCCL_SONAME in context.run_command("ldconfig", "--print-cache").stdout:
        return _NCCL_SONAME
    raise CannotCheckError("no toolkit or environment here has NCCL; set `nccl: auto` on a toolkit in gpufleet_cuda")


def run_cuda_program(context: DiagnosticContext, devices: Sequence[str], *arguments: str) -> dict[str, Any]:
    """Run `cuda_program` with `arguments` on `devices`, and return its result, with NCCL's output as `log`."""
    argv = [shutil.which("python3", path=SYSTEM_PATH) or sys.executable, "-I", "-", *arguments]
    source = inspect.getsource(cuda_program)
    result = context.run_workload(argv, source, CUDA_VISIBLE_DEVICES=",".join(devices), NCCL_DEBUG="INFO")
    report = next(iter(parse_program_results(result)), {"error": result.stderr_tail})
    if "error" in report and (warning := re.search(r"NCCL WARN (.*)", result.stdout)):
        report["error"] += f", after: {warning[1][:200]}"
    return {**report, "log": result.stdout}
