"""Applies the settings of running GPUs. Each change calls the boot script, so a run and a boot have the same effect."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.original_values import SettingPlan, SettingStore, has_unrecorded_changes
from ..._core.resource_type import ResourceType
from ..._facts import host_facts, nvidia_smi, processes
from ..._facts.nvidia_smi import GpuState
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from . import cdi, original_settings
from .original_settings import GpuSpec

BOOT_SCRIPT = Path("/usr/local/sbin/gpufleet-gpu")
BOOT_UNIT = Path("/etc/systemd/system/gpufleet-gpu.service")
BOOT_LINK = BOOT_UNIT.parent / "multi-user.target.wants" / BOOT_UNIT.name
_UVM_NODES = (Path("/dev/nvidia-uvm"), Path("/dev/nvidia-uvm-tools"))


@dataclass(frozen=True)
class GpuSettingsSpec:
    """The desired settings of all GPUs of one host."""

    gpus: tuple[GpuSpec, ...] = field(default=(), metadata=store_as("cards"))
    """The GPUs that have declared settings."""
    cdi: bool = False
    """Whether to plan a CDI spec even if C(nvidia-ctk) is not installed yet."""
    absent: bool = False
    """Whether to remove the boot unit and the CDI spec once no driver is loaded."""
    restore_originals: bool = field(default=False, metadata=store_as("restore"))
    """Whether to restore the original value of each setting that an earlier run applied and C(cards) omits."""


def plan_gpu_changes(host: HostContext, spec: GpuSettingsSpec) -> Iterator[Change]:
    """Yield the changes that give the GPUs of `host` the settings in `spec`, and that update the CDI spec."""
    loaded_driver = host_facts.detect_loaded_driver()
    if spec.absent:
        if not loaded_driver:
            yield from _plan_file_removals()
        return
    gpus = nvidia_smi.query_gpu_states() if loaded_driver else ()
    if not (loaded_driver and gpus):
        if spec.gpus:
            host.notices.append("The GPU settings are deferred until the host boots with a working driver.")
        return
    if not all(node.exists() for node in _UVM_NODES) or any(gpu.is_persistent is False for gpu in gpus):
        yield Change("make the UVM nodes and turn persistence on", partial(_run_boot_script, host, "devices"))
    layout_changes, other_changes = _plan_gpu_settings(host, spec, gpus)
    yield from layout_changes
    yield from other_changes
    for path, text in cdi.iter_unmanaged_specs():
        if layout_changes or cdi.is_spec_stale(text, loaded_driver.version, gpus):
            yield _plan_stale_spec_rename(path)
    is_cdi_current = not layout_changes and cdi.is_spec_current(
        filesystem.read_regular_file(cdi.CDI_SPEC_PATH), loaded_driver.version, gpus
    )
    if not is_cdi_current and (spec.cdi or host.get_command_output("nvidia-ctk", "--version")):
        yield Change(f"write the CDI spec {cdi.CDI_SPEC_PATH}", partial(_run_boot_script, host, "cdi"))


def find_mig_layout_mismatches(
    spec: GpuSettingsSpec, gpus: Sequence[GpuState]
) -> Iterator[tuple[tuple[str, ...], GpuState]]:
    """Yield (desired layout, GPU) for each of `gpus` that lacks its layout in `spec`, or its original to restore."""
    store = original_settings.load_store()
    for gpu_spec, gpu in _join_specs_with_states(spec, gpus):
        if gpu_spec.mig_layout and gpu.mig_mode is None:
            raise HostError(f"GPU {gpu.index} does not have MIG support. Remove its layout from gpufleet_gpu.")
        layout = gpu_spec.mig_layout
        if layout is None and spec.restore_originals and original_settings.is_layout_recorded(store, gpu):
            plan = original_settings.plan_layout(store, gpu_spec, gpu)
            layout = original_settings.parse_layout(plan.target) if plan.needs_update else None
        if layout is not None and not _has_layout(gpu, layout):
            yield layout, gpu


def _join_specs_with_states(spec: GpuSettingsSpec, gpus: Sequence[GpuState]) -> Iterator[tuple[GpuSpec, GpuState]]:
    specs_by_index = {gpu_spec.index: gpu_spec for gpu_spec in spec.gpus}
    return ((specs_by_index.get(gpu.index, GpuSpec(gpu.index)), gpu) for gpu in gpus)


def _plan_gpu_settings(
    host: HostContext, spec: GpuSettingsSpec, gpus: Sequence[GpuState]
) -> tuple[list[Change], list[Change]]:
    """Return the changes of MIG layouts, and separately those of power limits and of the record."""
    store = original_settings.load_store()
    if spec.gpus and (
        has_unrecorded_changes(host, store) or host.get_command_output("systemctl", "is-active", BOOT_UNIT.name)
    ):
        for gpu_spec, gpu in _join_specs_with_states(spec, gpus):
            original_settings.infer_factory_originals(store, gpu_spec, gpu)
    layout_changes_by_index = dict(_plan_mig_layouts(host, spec, gpus))
    layout_changes, power_changes, unapplied_plans = [], [], []
    for gpu_spec, gpu in _join_specs_with_states(spec, gpus):
        restores_layout = spec.restore_originals and original_settings.is_layout_recorded(store, gpu)
        if gpu_spec.mig_layout is not None or restores_layout:
            plan = original_settings.plan_layout(store, gpu_spec, gpu)
            if change := layout_changes_by_index.get(gpu.index):
                layout_changes.append(_add_record_update(change, store, plan))
            else:
                unapplied_plans.append(plan)
        if gpu_spec.power_limit or spec.restore_originals:
            plan = original_settings.plan_power_limit(store, gpu_spec, gpu)
            if plan.needs_update and plan.target:
                power_changes.append(_add_record_update(_plan_power_change(host, gpu, plan.target), store, plan))
            else:
                unapplied_plans.append(plan)
    return layout_changes, [*power_changes, *store.plan_record_update(unapplied_plans)]


def _add_record_update(change: Change, store: SettingStore, plan: SettingPlan) -> Change:
    return replace(change, apply=partial(store.apply_plans, [plan], change.apply))


def _has_layout(gpu: GpuState, layout: tuple[str, ...]) -> bool:
    if not (layout and gpu.mig_mode):
        return not (layout or gpu.mig_mode or gpu.pending_mig_mode)
    return len(gpu.mig_devices) == len(layout) and sorted(nvidia_smi.list_mig_instances(gpu)) == sorted(layout)


def _plan_mig_layouts(
    host: HostContext, spec: GpuSettingsSpec, gpus: Sequence[GpuState]
) -> Iterator[tuple[int, Change]]:
    """Yield (GPU index, change) for each of `gpus` that needs another layout and can be repartitioned now."""
    for layout, gpu in find_mig_layout_mismatches(spec, gpus):
        supported_profiles = nvidia_smi.list_mig_profiles(gpu)
        for profile in layout:
            if supported_profiles and profile not in supported_profiles:
                raise HostError(f"GPU {gpu.index} has no MIG profile {profile}. Use {', '.join(supported_profiles)}.")
        if skip_reason := _get_skip_reason(gpu, layout):
            _report_pending_layout(host, gpu, skip_reason)
        else:
            instances = ", ".join(f"{count} x {profile}" for profile, count in Counter(layout).items())
            summary = f"partition GPU {gpu.index} into {instances}" if layout else f"turn MIG off on GPU {gpu.index}"
            yield gpu.index, Change(summary, partial(_apply_mig_layout, host, gpu, layout))


def _get_skip_reason(gpu: GpuState, layout: tuple[str, ...]) -> str:
    if gpu.mig_mode != gpu.pending_mig_mode == bool(layout):
        return "its new MIG mode needs a reboot"
    if nvidia_smi.is_gpu_busy(gpu):
        return "it is in use"
    # A job may have been allocated a GPU that it has not opened yet, and slurmd counts devices only when it starts.
    return "Slurm allocates it to jobs" if processes.find_slurmd_process() else ""


def _report_pending_layout(host: HostContext, gpu: GpuState, skip_reason: str) -> None:
    host.notices.append(f"The MIG layout of GPU {gpu.index} waits, since {skip_reason}. Run `gpufleet upgrade`.")


def _apply_mig_layout(host: HostContext, gpu: GpuState, layout: tuple[str, ...]) -> bool:
    """Repartition `gpu` into `layout`. Return False if its new MIG mode is pending until a reboot."""
    if nvidia_smi.is_gpu_busy(gpu):
        raise HostError(f"A process opened GPU {gpu.index} after this change was planned. Run `gpufleet upgrade`.")
    mig_command = ["nvidia-smi", "mig", "-i", str(gpu.index)]
    # Compute instances must be destroyed before the GPU instances that contain them.
    if gpu.mig_devices:
        host.run_command([*mig_command, "-dci"])
    if nvidia_smi.list_mig_instances(gpu):
        host.run_command([*mig_command, "-dgi"])
    _run_boot_script(host, "mig", str(gpu.index), ",".join(layout))
    for updated_gpu in nvidia_smi.query_gpu_states():
        if updated_gpu.index != gpu.index:
            continue
        if updated_gpu.mig_mode != updated_gpu.pending_mig_mode:
            _report_pending_layout(host, updated_gpu, _get_skip_reason(updated_gpu, layout))
            return False
        if not _has_layout(updated_gpu, layout):
            raise HostError(
                f"GPU {gpu.index} still does not have that layout. See `nvidia-smi mig -i {gpu.index} -lgi`."
            )
    return True


def _plan_power_change(host: HostContext, gpu: GpuState, watts: float) -> Change:
    min_watts, max_watts = gpu.min_power_limit_watts, gpu.max_power_limit_watts
    if min_watts is None or max_watts is None:
        raise HostError(f"GPU {gpu.index} does not support a power limit. Remove its power_limit from gpufleet_gpu.")
    if not min_watts <= watts <= max_watts:
        raise HostError(
            f"GPU {gpu.index} takes {min_watts:g} to {max_watts:g} W, not {watts:g}. Change its power_limit."
        )
    set_limit = partial(_run_boot_script, host, "power", str(gpu.index), f"{watts:g}")
    return Change(f"limit GPU {gpu.index} to {watts:g} W", set_limit)


def _run_boot_script(host: HostContext, *arguments: str) -> None:
    host.run_command([BOOT_SCRIPT, *arguments])


def _plan_stale_spec_rename(path: Path) -> Change:
    """Return a change that keeps the unmanaged spec at `path` under a name that no container engine reads."""
    backup_path = path.with_name(f"{path.name}.stale")
    return Change(f"rename the stale CDI spec {path} to {backup_path.name}", partial(path.replace, backup_path))


def _plan_file_removals() -> Iterator[Change]:
    for path in filter(os.path.lexists, (BOOT_LINK, BOOT_UNIT, BOOT_SCRIPT, cdi.CDI_SPEC_PATH)):
        yield Change(f"remove {path}", path.unlink)
    yield from (_plan_stale_spec_rename(path) for path, _ in cdi.iter_unmanaged_specs())


GPU = ResourceType("gpu", GpuSettingsSpec, plan_gpu_changes)
"""Set device nodes, MIG layouts, power limits and the CDI spec.

Runs the boot script that the role C(gpufleet.stack.gpu) installs, and only while a driver is loaded.

Never repartitions a GPU that is in use, or that Slurm allocates to jobs. It returns a notice instead.

Examples:
    - name: Partition the first GPU into two instances
      gpufleet.stack.gpu:
        site: {prefix: /opt/gpufleet}
        gpu:
          cards: [{index: 0, mig: [3g.20gb, 3g.20gb], power_limit: 250}]
"""
