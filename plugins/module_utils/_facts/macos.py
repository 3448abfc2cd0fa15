"""Read-only probes of a macOS host."""

from __future__ import annotations

import plistlib
import re
from pathlib import Path
from typing import Any

from .._utils import process

_SYSTEM_VERSION_PATH = Path("/System/Library/CoreServices/SystemVersion.plist")


def detect_macos_release() -> tuple[str, str] | None:
    """Return the version and build of macOS, such as ("10.13.5", "17F77"), or None on another system."""
    properties = read_property_list(_SYSTEM_VERSION_PATH)
    return (properties["ProductVersion"], properties["ProductBuildVersion"]) if properties else None


def list_macos_gpus() -> tuple[str, ...]:
    """Return the PCI id of each NVIDIA GPU that system_profiler lists."""
    result = process.capture_output(["/usr/sbin/system_profiler", "SPDisplaysDataType"])
    device_ids = re.findall(r"Vendor: [^\n]*(?:NVIDIA|0x10de)[^\n]*\s+Device ID: 0x([0-9a-f]{4})", result.stdout)
    return tuple(f"10de:{device_id}" for device_id in device_ids)


def read_property_list(path: Path) -> dict[str, Any]:
    """Return the property list at `path`, or {} if the file does not exist."""
    return plistlib.loads(path.read_bytes()) if path.is_file() else {}
