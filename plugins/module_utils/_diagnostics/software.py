"""Checks the CDI specs, Docker, and each environment and image, which it loads as a user would."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from .._facts import nvidia_smi
from .._facts.host_facts import GPU_RUNTIME_HOOK
from .._resources.gpu import cdi
from .._utils import filesystem
from .._utils.process import CommandResult
from . import compute, framework_program
from .checks import CannotCheckError, Check
from .context import DiagnosticContext

_NO_PYTHON_STATUS = 99
_EXEC_PYTHON_SCRIPT = f'p=$(command -v python || command -v python3) || exit {_NO_PYTHON_STATUS}; exec "$p" - "$@"'
# Loads a module as a login shell would. The profile scripts must not consume stdin, which is the Python script.
_LOAD_MODULE_SCRIPT = (
    '{ source /etc/profile; source "$1/init.sh" && module load "$2"; } </dev/null >&2 || exit; shift 2; exec "$@"'
)
_REPAIR_FIX = "`gpufleet plan` shows any drift or incompatibility, and `gpufleet apply` repairs it."


def check_cdi(context: DiagnosticContext) -> Iterator[Check]:
    """Check that each CDI spec matches the loaded driver and the GPUs of `context`."""
    specs = dict(cdi.iter_unmanaged_specs())
    if cdi.CDI_SPEC_PATH.exists():
        specs[cdi.CDI_SPEC_PATH] = filesystem.read_regular_file(cdi.CDI_SPEC_PATH)
    loaded = context.facts.loaded_driver
    if not specs:
        return
    if context.skip_reason or not loaded:
        raise CannotCheckError(context.skip_reason or "no driver is loaded")
    gpus = nvidia_smi.query_gpu_states()
    for path, text in specs.items():
        if cdi.is_spec_stale(text, loaded.version, gpus):
            fix = f"Run `gpufleet apply`, or `nvidia-ctk cdi generate --output={path}`."
            yield Check("failed", f"{path} names a library or a device that is gone, so containers fail.", fix)
        else:
            yield Check("passed", f"{path} matches the driver and the GPUs.")


def check_docker(context: DiagnosticContext) -> Iterator[Check]:
    """Check that the Docker daemon responds, and compute in each Docker image of `context`."""
    if not context.config.docker:
        return
    fix = "See `journalctl --unit=docker`, and run `gpufleet apply`."
    service_state, socket_state = (
        context.run_command("systemctl", "is-active", unit).stdout.strip() for unit in ("docker", "docker.socket")
    )
    if (service_state, socket_state) == ("inactive", "active"):
        raise CannotCheckError("the Docker daemon is stopped, and a request would start it")
    if service_state == "failed":
        yield Check("failed", "The Docker daemon has failed.", fix)
        return
    result = context.run_command("docker", "version", "--format={{.Server.Version}}")
    if result.exit_status != 0:
        yield Check("failed", f"The Docker daemon does not respond: {result.stderr_tail}", fix)
        return
    yield Check("passed", f"Docker {result.stdout.strip()} responds.")
    for image in context.config.docker_images:
        device, skip_reason = _select_idle_device(context)
        if device and GPU_RUNTIME_HOOK not in context.facts.executables:
            device, skip_reason = "", "Docker lacks NVIDIA's Container Toolkit"
        options = ["--rm", "--interactive", "--pull=never", "--network=none", "--entrypoint=sh"]
        if device:
            options.append(f"--gpus=device={device}")
        argv = ["docker", "run", *options, image, "-c", _EXEC_PYTHON_SCRIPT, "sh"]
        result = _run_framework_program(context, argv, device, as_root=True)
        yield from _evaluate_program_output(image, result, skip_reason)


def check_envs(context: DiagnosticContext) -> Iterator[Check]:
    """Load each environment of `context`, and compute with its frameworks."""
    for name in context.config.envs:
        device, skip_reason = _select_idle_device(context)
        argv = _build_module_command(context, name, "python", "-")
        yield from _evaluate_program_output(name, _run_framework_program(context, argv, device), skip_reason)


def check_images(context: DiagnosticContext) -> Iterator[Check]:
    """Load each image module of `context`, and compute with its frameworks."""
    for image in context.config.images:
        device, skip_reason = _select_idle_device(context) if image.uses_gpu else ("", "")
        argv = _build_module_command(context, image.name, image.executable, "sh", "-c", _EXEC_PYTHON_SCRIPT, "sh")
        yield from _evaluate_program_output(image.name, _run_framework_program(context, argv, device), skip_reason)


def _build_module_command(context: DiagnosticContext, name: str, *command: str) -> list[str]:
    return ["bash", "-c", _LOAD_MODULE_SCRIPT, "bash", context.config.prefix, name, *command]


def _select_idle_device(context: DiagnosticContext) -> tuple[str, str]:
    """Return an idle device and "", or "" and the reason why none can be used. Both are "" without GPUs."""
    if not context.gpu_count:
        return "", ""
    try:
        idle_devices = (device for gpu in context.acquire_idle_gpus() for device in compute.list_cuda_devices(gpu))
        return next(((device, "") for device in idle_devices), ("", "no GPU has a MIG instance"))
    except CannotCheckError as reason:
        return "", str(reason)


def _run_framework_program(
    context: DiagnosticContext, argv: Sequence[str], device: str, as_root: bool = False
) -> CommandResult:
    arguments = (device or "cpu", str(context.workload_timeout_seconds))
    source = inspect.getsource(framework_program)
    return context.run_workload([*argv, *arguments], source, as_root, CUDA_VISIBLE_DEVICES=device)


def _evaluate_program_output(name: str, command_result: CommandResult, skip_reason: str) -> Iterator[Check]:
    *results, summary = compute.parse_program_results(command_result) or [{}]
    if command_result.exit_status == _NO_PYTHON_STATUS:
        yield Check("unchecked", f"{name} starts, and has no Python to compute with.")
    elif "python" not in summary:
        yield Check("failed", f"{name} does not run: {command_result.stderr_tail}", _REPAIR_FIX)
    elif not (results or summary["needs_gpu"]):
        yield Check("passed", f"{name}: Python {summary['python']} runs. There is no framework to compute with.")
    else:
        yield from (_evaluate_framework_result(f"{name}: {result['name']}", result) for result in results)
        if summary["needs_gpu"] and (skip_reason or not results):
            reason = skip_reason or "none is available to it"
            yield Check("unchecked", f"{name} was not tested on a GPU: {reason}.")


def _evaluate_framework_result(subject: str, result: dict[str, Any]) -> Check:
    device_type = "GPU" if result["on_gpu"] else "CPU"
    if result.get("is_cpu_only"):
        return Check("warning", f"{subject} was built without CUDA.", "Declare a build for the GPU.")
    if error := result.get("error"):
        return Check("failed", f"{subject} cannot compute on the {device_type}: {error}", _REPAIR_FIX)
    return Check("passed", f"{subject} computed on the {device_type}.")
