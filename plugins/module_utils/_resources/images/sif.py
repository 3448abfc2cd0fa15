"""Validates the header of a SIF file, the image format of Apptainer and Singularity."""

from __future__ import annotations

import os
import struct
from pathlib import Path

from ..._utils.errors import HostError

# Follows the 32-byte launch script. Unpacks the magic number, the architecture, and the offset and size of the data.
_HEADER = struct.Struct("<32x10s3x3s16x48xqq")
_MAGIC = b"SIF_MAGIC\0"
_ARCHITECTURES = {b"00\0": "", b"02\0": "x86_64", b"04\0": "aarch64"}


def validate_sif(path: str | Path, arch: str) -> None:
    """Raise `HostError` unless `path` is a complete SIF file for `arch`. An empty `arch` accepts any."""
    with open(path, "rb") as file:
        magic, arch_code, data_offset, data_size = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        file_size = os.fstat(file.fileno()).st_size
    if magic != _MAGIC:
        raise HostError(f"{path} is not a SIF. Convert it with `apptainer build`.")
    if file_size < data_offset + data_size:
        raise HostError(
            f"{path} is truncated: expected {data_offset + data_size} bytes, got {file_size}. Copy it again."
        )
    if arch and (actual_arch := _ARCHITECTURES.get(arch_code, "another CPU")) not in ("", arch):
        raise HostError(
            f"{path} is built for {actual_arch}, not for {arch}. Give the image targets, or a source for each."
        )
