"""Finds the kernels that need the driver's module, and builds that module with DKMS."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ..._core.host_context import HostContext
from ..._facts import host_facts
from ..._utils.errors import HostError

_KERNEL_IMAGE_PACKAGE_PATTERN = re.compile(r"linux-image-([a-z][\w.-]*)")
_COMPILER_ERROR_PATTERN = re.compile(r"\berror: |^ERROR: ")
_MAX_ERROR_LINES = 5
_BUILD_FAILURE_HINT = (
    "Declare another driver (`source: nvidia` has the newest), or boot an older kernel and remove this one."
)


def list_target_kernels() -> list[str]:
    """Return the running kernel and the newest installed one, which boot loaders select by default."""
    image_names = [path.name.removeprefix("vmlinuz-") for path in Path("/boot").glob("vmlinuz-*")]
    installed_kernels = [name for name in image_names if Path("/lib/modules", name).is_dir()]  # excludes rescue images
    running_kernel = host_facts.get_running_kernel()
    newest_kernel = max(installed_kernels, key=host_facts.get_numeric_version_key, default=running_kernel)
    return list(dict.fromkeys([running_kernel, newest_kernel]))


def has_headers(kernel: str) -> bool:
    """Return whether the headers of the release `kernel` are installed."""
    return Path("/lib/modules", kernel, "build/Makefile").exists()


def list_kernel_series(package_names: Iterable[str]) -> list[str]:
    """Return the suffix of each kernel metapackage in `package_names`, such as cloud-amd64 or generic-hwe-24.04."""
    return [match[1] for match in map(_KERNEL_IMAGE_PACKAGE_PATTERN.fullmatch, package_names) if match]


def build_dkms_modules(host: HostContext, kernel: str) -> None:
    """Build and install all DKMS modules for `kernel`. Raise HostError with the compiler's errors if that fails."""
    try:
        host.run_command(["dkms", "autoinstall", "--kernelver", kernel])
        host.run_command(["depmod", kernel])
    except HostError as error:
        raise HostError(describe_dkms_build_errors() or error) from error


def describe_dkms_build_errors(since: float = 0) -> str:
    """Return a message with the errors of the latest failed driver build after the timestamp `since`, or ""."""
    log_paths = [path for path in Path("/var/lib/dkms").glob("nvidia*/*/build/make.log") if _get_mtime(path) >= since]
    for log_path in sorted(log_paths, key=_get_mtime, reverse=True):
        log = log_path.read_text(errors="replace")
        if errors := list(dict.fromkeys(filter(_COMPILER_ERROR_PATTERN.search, log.splitlines()))):
            kernel = re.search(r"for (kernel \S+)", log)
            heading = f"Driver {log_path.parents[1].name} does not build for {kernel[1] if kernel else 'this kernel'}:"
            return "\n".join([heading, *errors[:_MAX_ERROR_LINES], _BUILD_FAILURE_HINT])
    return ""


def _get_mtime(path: Path) -> float:
    return path.stat().st_mtime
