"""Checks CDI specs, which list the driver's files and the MIG devices for container engines and go stale with both."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._facts.nvidia_smi import GpuState

# It does not survive a reboot. The container toolkit's refresh unit writes the same path.
CDI_SPEC_PATH = Path("/var/run/cdi/nvidia.yaml")
_SPEC_DIRECTORIES = (Path("/etc/cdi"), CDI_SPEC_PATH.parent)


def iter_unmanaged_specs() -> Iterator[tuple[Path, str]]:
    """Yield the path and text of each spec for NVIDIA GPUs that a container engine reads, except CDI_SPEC_PATH."""
    for path in sorted(path for directory in _SPEC_DIRECTORIES for path in directory.glob("*")):
        if path.suffix in (".yaml", ".json") and path.is_file() and path.resolve() != CDI_SPEC_PATH.resolve():
            text = path.read_text(encoding="utf-8", errors="replace")
            if re.search(r"""\bkind["']?:\s*["']?nvidia\.com/gpu(?![\w.-])""", text):
                yield path, text


def is_spec_stale(text: str, driver_version: str, gpus: Sequence[GpuState]) -> bool:
    """Return whether the spec `text` lists a library not of `driver_version`, or a device that `gpus` lack.

    An omitted device does not make it stale, since an admin may omit devices on purpose.
    """
    uuids = {uuid for gpu in gpus for uuid in (gpu.uuid, *gpu.mig_devices)}
    return not (
        set(re.findall(r"lib(?:cuda|nvidia-ml)\.so\.(\d{3}[\d.]+)", text)) <= {driver_version}
        and set(re.findall(r"\b(?:GPU|MIG)-[0-9a-f]{8}-[0-9a-f-]{27}", text)) <= uuids
        and _parse_mig_device_names(text) <= _list_mig_device_names(gpus)
    )


def is_spec_current(text: str, driver_version: str, gpus: Sequence[GpuState]) -> bool:
    """Return whether the spec `text` matches `driver_version` and lists every MIG device of `gpus`."""
    return (
        bool(text)
        and not is_spec_stale(text, driver_version, gpus)
        and _parse_mig_device_names(text) == _list_mig_device_names(gpus)
    )


def _list_mig_device_names(gpus: Sequence[GpuState]) -> set[str]:
    return {f"{gpu.index}:{device_index}" for gpu in gpus for device_index in range(len(gpu.mig_devices))}


def _parse_mig_device_names(text: str) -> set[str]:
    return set(re.findall(r"""\bname["']?:\s*["']?(?:mig)?(\d+:\d+)""", text))
