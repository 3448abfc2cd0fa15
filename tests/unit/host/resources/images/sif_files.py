"""Builds the headers of SIF files for tests."""

import struct

X86_64_CODE, AARCH64_CODE = b"02", b"04"


def build_sif(arch_code, declared_size=128):
    """Return a 128-byte SIF header for `arch_code` that gives `declared_size` as the size of the file."""
    return struct.pack("<32x10s3x3s16x48xqq", b"SIF_MAGIC", arch_code, 100, declared_size - 100)
