"""This module compiles fakes of NVIDIA's libraries. The C sources document their behaviour."""

import subprocess
from pathlib import Path

from tests.harness.hardware import FILES_DIRECTORY

SONAMES_BY_SOURCE = {"libcuda.c": "libcuda.so.1", "libnccl.c": "libnccl.so.2"}


def compile_fake_libraries(directory: Path) -> list[Path]:
    """Compile the fake libcuda and libnccl into `directory` and return their paths."""
    for source, soname in SONAMES_BY_SOURCE.items():
        subprocess.run(
            ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", directory / soname, FILES_DIRECTORY / source],
            check=True,
        )
    return [directory / soname for soname in SONAMES_BY_SOURCE.values()]
