"""Tests the detection of a CPU's microarchitecture level."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import cpu

V2_FLAGS = "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3"
V3_FLAGS = f"{V2_FLAGS} abm avx avx2 bmi1 bmi2 f16c fma movbe xsave"


@pytest.mark.parametrize(
    ("arch", "cpuinfo", "expected_level"),
    [
        ("x86_64", "flags\t\t: fpu sse2", "x86-64"),
        ("x86_64", f"flags\t\t: {V2_FLAGS} avx", "x86-64-v2"),
        ("x86_64", f"vmx flags\t: ept\nflags\t\t: {V3_FLAGS} avx512f avx512cd", "x86-64-v3"),
        ("aarch64", "Features\t: fp asimd crc32 atomics asimdrdm dcpop sve2", "armv8.2-a"),
        ("ppc64le", "", ""),
    ],
)
def test_detect_cpu_level_returns_highest_supported_level(arch, cpuinfo, expected_level):
    assert cpu.detect_cpu_level(arch, cpuinfo) == expected_level
