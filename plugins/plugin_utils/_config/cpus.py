"""Parses a CPU level, or a CPU model as printed by `gcc -march=native -Q --help=target`."""

from typing import Annotated

from pydantic import AfterValidator

from ...module_utils._facts.cpu import CPU_LEVELS
from .issues import format_suggestion

_MODELS_BY_LEVEL = {
    "x86-64": "nocona core2 k8 amdfam10",
    "x86-64-v2": "nehalem westmere sandybridge ivybridge silvermont goldmont bdver1 bdver2 bdver3",
    "x86-64-v3": "haswell broadwell skylake alderlake raptorlake sierraforest bdver4 znver1 znver2 znver3",
    "x86-64-v4": "skylake-avx512 cascadelake cooperlake icelake-server sapphirerapids emeraldrapids graniterapids "
    "znver4 znver5",
    "armv8.2-a": "armv8.3-a armv8.4-a armv8.5-a armv8.6-a armv9-a neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2",
}
_LEVEL_BY_NAME = {level: level for levels in CPU_LEVELS.values() for level in levels} | {
    model: level for level, models in _MODELS_BY_LEVEL.items() for model in models.split()
}


def _parse_cpu_level(text: str) -> str:
    name = text.strip().lower().removeprefix("-march=").replace("_", "-")
    if name not in _LEVEL_BY_NAME:
        raise ValueError(f"{text!r} is not a known CPU level or model. {format_suggestion(name, _LEVEL_BY_NAME)}")
    return _LEVEL_BY_NAME[name]


CpuLevel = Annotated[str, AfterValidator(_parse_cpu_level)]
