"""Detects a CPU's level: the newest instruction set baseline that it fully supports, by its `-march` name."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Each level with the flags of /proc/cpuinfo that it adds to the previous level.
CPU_LEVELS = {
    "x86_64": {
        "x86-64": "",
        "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
        "x86-64-v3": "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
        "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
    },
    "aarch64": {
        "armv8-a": "",
        "armv8.1-a": "asimdrdm atomics crc32",
        "armv8.2-a": "dcpop",
    },
}


def detect_cpu_level(arch: str, cpuinfo: str) -> str:
    """Return the highest level of `arch` whose flags are all in `cpuinfo`, or "" if `arch` is not in CPU_LEVELS."""
    flags_match = re.search(r"(?m)^(?:flags|Features)\s*:(.*)$", cpuinfo)
    flags, highest_level = set(flags_match[1].split() if flags_match else ()), ""
    for level, added_flags in CPU_LEVELS.get(arch, {}).items():
        if not flags.issuperset(added_flags.split()):
            break
        highest_level = level
    return highest_level


def get_lowest_cpu_level(arch: str, levels: Iterable[str | None]) -> str:
    """Return the lowest of `levels`. A level that is unknown for `arch` counts as its baseline."""
    known_levels = list(CPU_LEVELS[arch])
    return known_levels[min(known_levels.index(level) if level in known_levels else 0 for level in levels)]
