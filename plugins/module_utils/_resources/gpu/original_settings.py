"""Records each GPU's original MIG layout and power limit, so that a setting that is no longer declared is restored.

A layout is stored as comma-separated profiles, or as "" if MIG is off. The boot script reads the original layout.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Optional

from ..._core.original_values import SettingPlan, SettingStore
from ..._facts import nvidia_smi
from ..._facts.nvidia_smi import GpuState
from ..._utils.serialization import store_as

SETTING_SCOPE = "GPU"
_LAYOUT_KEY = "{}/mig"  # formatted with the index of the GPU
_POWER_LIMIT_KEY = "{}/power_limit"


@dataclass(frozen=True)
class GpuSpec:
    """The declared settings of one GPU."""

    index: int
    """The index of the GPU in C(nvidia-smi)."""
    mig_layout: Optional[tuple[str, ...]] = field(default=None, metadata=store_as("mig"))
    """The profile of each MIG instance. An empty list disables MIG. If it is omitted, MIG is not managed."""
    power_limit: Optional[int] = None
    """The power limit in watts."""


def load_store() -> SettingStore:
    """Return the store of the original GPU settings."""
    return SettingStore(SETTING_SCOPE, 0o644)  # the probe reads it without root


def list_original_layouts(layouts: Sequence[str]) -> tuple[str, ...]:
    """Return the layout that each GPU would have if restored, given the current `layouts` from the probe."""
    store, original_layouts = load_store(), []
    for index, layout in enumerate(layouts):
        key = _LAYOUT_KEY.format(index)
        current_layout = _format_layout(parse_layout(layout))
        if key in store.entries and not current_layout:  # a reboot destroys the instances
            current_layout = store.entries[key]["applied"][-1]
        original_layouts.append(store.get_original(key, current_layout))
    return tuple(original_layouts)


def plan_layout(store: SettingStore, spec: GpuSpec, gpu: GpuState) -> SettingPlan:
    """Plan to give `gpu` the MIG layout in `spec`, or its original layout from `store` if `spec` has none."""
    key = _LAYOUT_KEY.format(gpu.index)
    current_layout = _read_layout(gpu)
    # A new MIG mode may be pending, and a reboot keeps the mode but destroys the instances. Neither is a manual change.
    if key in store.entries and (gpu.mig_mode != gpu.pending_mig_mode or (gpu.mig_mode and not current_layout)):
        current_layout = store.entries[key]["applied"][-1]
    return store.plan_setting(key, current_layout, None if spec.mig_layout is None else _format_layout(spec.mig_layout))


def plan_power_limit(store: SettingStore, spec: GpuSpec, gpu: GpuState) -> SettingPlan:
    """Plan to give `gpu` the power limit in `spec`, or its original limit from `store` if `spec` has none."""
    return store.plan_setting(_POWER_LIMIT_KEY.format(gpu.index), gpu.power_limit_watts, spec.power_limit or None)


def is_layout_recorded(store: SettingStore, gpu: GpuState) -> bool:
    """Return whether `store` has the original MIG layout of `gpu`."""
    return _LAYOUT_KEY.format(gpu.index) in store.entries


def infer_factory_originals(store: SettingStore, spec: GpuSpec, gpu: GpuState) -> None:
    """Assume factory defaults as the originals of the settings in `spec` that `gpu` has and `store` lacks.

    The boot script and gpufleet 0.2 apply settings without recording their original values.
    """
    layout = _format_layout(spec.mig_layout or ())
    if layout and not is_layout_recorded(store, gpu) and _read_layout(gpu) == layout:
        store.assume_applied(_LAYOUT_KEY.format(gpu.index), layout, "")
    key = _POWER_LIMIT_KEY.format(gpu.index)
    if spec.power_limit and spec.power_limit == gpu.power_limit_watts and key not in store.entries:
        store.assume_applied(key, spec.power_limit, nvidia_smi.read_default_power_limit(gpu))


def parse_layout(text: str) -> tuple[str, ...]:
    """Return the MIG profiles in the comma-separated `text`."""
    return tuple(filter(None, text.split(",")))


def _read_layout(gpu: GpuState) -> str:
    return _format_layout(nvidia_smi.list_mig_instances(gpu) if gpu.mig_mode else ())


def _format_layout(profiles: Sequence[str]) -> str:
    """Join `profiles` with the largest first, which is the order in which the instances must be created."""
    return ",".join(sorted(profiles, reverse=True))
