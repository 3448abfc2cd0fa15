"""Resolves `gpufleet_gpu` into the settings of each GPU."""

from collections.abc import Iterator
from contextlib import suppress

from ....module_utils._resources.gpu.original_settings import GpuSpec
from ....module_utils._utils.errors import HostError
from .config import GpuConfig, GpuSettings, parse_mig_profile


def get_mig_layouts(config: GpuConfig, gpu_count: int) -> dict[int, tuple[str, ...]]:
    """Return the MIG layouts that `config` declares for `gpu_count` GPUs, by index."""
    with suppress(HostError):  # `plan_resources` reports an index that is out of range
        gpus = list_gpu_settings(config.gpu or GpuSettings(), gpu_count)
        return {gpu.index: gpu.mig_layout for gpu in gpus if gpu.mig_layout is not None}
    return {}


def list_gpu_settings(settings: GpuSettings, gpu_count: int) -> Iterator[GpuSpec]:
    """Yield the spec of each of `gpu_count` GPUs for which `settings` has a MIG layout or a power limit."""
    overrides = {index: override for override in settings.cards for index in override.index}
    if (max_index := max(overrides, default=0)) >= gpu_count:
        raise HostError(
            f"gpufleet_gpu names GPU {max_index}, and this host's last is {gpu_count - 1}. Correct the index."
        )
    for index in range(gpu_count):
        override = overrides.get(index, settings)
        layout = settings.mig if override.mig is None else override.mig
        power_limit = override.power_limit or settings.power_limit
        if layout is not None or power_limit:
            yield GpuSpec(index, None if layout is None else _list_mig_instances(layout), power_limit)


def _list_mig_instances(layout: dict[str, int]) -> tuple[str, ...]:
    """Return the instances of `layout`, largest first: a small one could occupy the only placement of a large one."""
    profiles = sorted(layout, key=parse_mig_profile, reverse=True)
    return tuple(profile for profile in profiles for _ in range(layout[profile]))
