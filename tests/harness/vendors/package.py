"""This module defines a fake package, independent of its format, and builds the contents of such packages."""

import functools
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.harness.commands import run_command

_MODULE_LICENSES = {"open": "Dual MIT/GPL", "proprietary": "NVIDIA"}
_BUILT_MODULE_GLOB = "/lib/modules/*/updates/dkms/nvidia.ko"

# This replaces DKMS and the compiler: the source package contains the prebuilt module.
FAKE_DKMS_SCRIPT = b"""#!/bin/sh
set -e
kernel=$3
test -e "/lib/modules/$kernel/build/Makefile" || { echo "Your kernel headers for $kernel cannot be found."; exit 1; }
install -D -m 644 /usr/src/nvidia-*/nvidia.ko "/lib/modules/$kernel/updates/dkms/nvidia.ko"
depmod "$kernel"
"""

# This replaces mokutil and the firmware. A test enrols the key by renaming mok.staged.
FAKE_MOKUTIL_SCRIPT = b"""#!/bin/sh
test -s "$2" || exit 1
if [ "$1" = --import ]; then cat > /var/lib/mok.staged
elif [ -e /var/lib/mok.enrolled ]; then echo "$2 is already enrolled"
elif [ -e /var/lib/mok.staged ]; then echo "$2 is already in the enrollment request"
else echo "$2 is not enrolled"; fi
"""


@dataclass(frozen=True)
class FakePackage:
    """A FakePackage can be built as a .deb or an RPM."""

    name: str
    version: str  # [EPOCH:]VERSION-REVISION
    dependencies: Sequence[str] = ()  # such as "dkms" or "nvidia-kmod = 3:580.95.05"
    conflicts: Sequence[str] = ()
    provides: Sequence[str] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    post_install_script: str = ""
    post_remove_script: str = ""


@functools.cache
def build_fake_kernel_module(release: str, module_type: str) -> bytes:
    """Return an object file for which modinfo reports `release` and NVIDIA's licence for `module_type`."""
    modinfo = rf"version={release}\0license={_MODULE_LICENSES[module_type]}\0name=nvidia"
    with tempfile.TemporaryDirectory() as directory:
        source, module = Path(directory, "nvidia.s"), Path(directory, "nvidia.ko")
        source.write_text(f'.section .modinfo,"a"\n.globl facts\nfacts: .asciz "{modinfo}"\n')
        run_command("as", "-o", module, source)
        return module.read_bytes()


def build_dkms_contents(release: str, module_type: str) -> dict:
    """Return the FakePackage fields of a DKMS package for driver `release`."""
    return {
        "files": {f"/usr/src/nvidia-{release}/nvidia.ko": build_fake_kernel_module(release, module_type)},
        "post_install_script": 'dkms autoinstall --kernelver "$(uname -r)" || true',
        "post_remove_script": f"ls /usr/src/nvidia-*/nvidia.ko || rm -f {_BUILT_MODULE_GLOB}; depmod $(uname -r)",
    }


def build_precompiled_module_contents(release: str, module_type: str, kernel: str) -> dict:
    """Return the FakePackage fields of a package whose module is precompiled for `kernel`."""
    files = {f"/usr/lib/modules/{kernel}/extra/nvidia.ko": build_fake_kernel_module(release, module_type)}
    return {"files": files, "post_install_script": f"depmod {kernel}", "post_remove_script": f"depmod {kernel}"}


def build_kernel_header_contents(kernel: str) -> dict:
    """Return the FakePackage fields of the header package for `kernel`."""
    return {"files": {f"/usr/lib/modules/{kernel}/build/Makefile": b""}}


def build_service_contents(name: str) -> dict:
    """Return the FakePackage fields of a package with the idle systemd service `name`."""
    unit = b"[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
    return {"files": {f"/usr/lib/systemd/system/{name}.service": unit}}


def build_executable_contents(*names: str) -> dict:
    """Return the FakePackage fields of a package with an empty executable for each of `names`."""
    return {"files": {f"/usr/bin/{name}": b"#!/bin/sh\n" for name in names}}
