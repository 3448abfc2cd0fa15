"""Defines `gpufleet_gpu`: the MIG layouts, power limits and monitoring of a host's GPUs."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ..._config.base import BaseConfig
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany

_MIG_PROFILE_PATTERN = re.compile(r"(?P<slices>[1-7])g\.(?P<memory>\d{1,3})gb([+-][a-z.]{1,10})?")
_MAX_MIG_SLICES = 7


def parse_mig_profile(profile: str) -> tuple[int, int]:
    """Return the number of compute slices and the gigabytes of memory of the MIG `profile`."""
    if not (match := _MIG_PROFILE_PATTERN.fullmatch(profile)):
        raise ValueError(f"{profile!r} is not a MIG profile. Write it like 1g.10gb; `nvidia-smi mig -lgip` lists them.")
    return int(match["slices"]), int(match["memory"])


def _normalize_mig_layout(value: Any) -> Any:
    if value is not False and not isinstance(value, dict):
        raise ValueError("Give the number of instances of each profile, like {3g.40gb: 2}, or false for no MIG.")
    return value or {}


def _validate_slice_count(layout: dict[str, int]) -> dict[str, int]:
    slice_count = sum(parse_mig_profile(profile)[0] * count for profile, count in layout.items())
    if slice_count > _MAX_MIG_SLICES:
        raise ValueError(f"These need {slice_count} slices, and no GPU has more than {_MAX_MIG_SLICES}. Declare fewer.")
    return layout


NonNegativeInt = Annotated[int, Field(ge=0)]
MigLayout = Annotated[
    dict[str, NonNegativeInt], BeforeValidator(_normalize_mig_layout), AfterValidator(_validate_slice_count)
]
Watts = Annotated[int, Field(ge=10)]


class GpuOverrideConfig(ConfigModel):
    """Declares the settings of individual GPUs."""

    index: OneOrMany[NonNegativeInt]
    """The indexes of the GPUs, as `nvidia-smi` lists them."""
    mig: MigLayout | None = None
    """Their MIG layout, which overrides the host's."""
    power_limit: Watts | None = None
    """Their power limit, which overrides the host's."""


def _validate_unique_indexes(overrides: tuple[GpuOverrideConfig, ...]) -> tuple[GpuOverrideConfig, ...]:
    indexes = [*override.index for override in overrides]
    if duplicates := [index for index in indexes if indexes.count(index) > 1]:
        raise ValueError(f"GPU {duplicates[0]} is named twice. Give each GPU one entry.")
    return overrides


class GpuSettings(ConfigModel):
    """Declares the settings of all GPUs of a host."""

    mig: MigLayout | None = None
    """The number of MIG instances of each profile per GPU, like `{3g.40gb: 1, 1g.10gb: 4}`. `false` disables MIG."""
    power_limit: Watts | None = None
    """The power limit of each GPU, in watts."""
    cards: Annotated[OneOrMany[GpuOverrideConfig], AfterValidator(_validate_unique_indexes)] = ()
    """Overrides for individual GPUs."""
    dcgm: bool = False
    """Runs NVIDIA's Data Center GPU Manager."""
    exporter: bool = False
    """Runs DCGM's exporter for Prometheus."""


class GpuConfig(BaseConfig):
    """Defines the variables of the role gpu."""

    gpu: GpuSettings | None = None
    """MIG layouts, power limits and monitoring, on hosts that have a GPU."""
