"""Read-only queries of the GPUs through nvidia-smi."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from .._utils import process
from .._utils.errors import HostError
from . import host_facts

_QUERY_FIELDS = (
    "index,uuid,persistence_mode,mig.mode.current,mig.mode.pending,power.limit,power.min_limit,power.max_limit"
)
_TIMEOUT_SECONDS = 120  # without persistence mode, initializing eight GPUs takes most of a minute
_CORRUPT_INFOROM_STATUS = 14  # nvidia-smi prints its complete output before it exits with this status
# A GPU in the output of `nvidia-smi -L`, with the lines of its MIG instances.
_GPU_LISTING_PATTERN = re.compile(r"(?m)^GPU (\d+):.*((?:\n\s+MIG .*)*)")
_MODE_VALUES = {"Enabled": True, "Disabled": False}


@dataclass(frozen=True)
class GpuState:
    """The settings of one GPU. A field is None if the GPU does not support the feature."""

    index: int
    uuid: str
    is_persistent: bool | None
    mig_mode: bool | None
    pending_mig_mode: bool | None  # takes effect at the next reset
    power_limit_watts: float | None
    min_power_limit_watts: float | None
    max_power_limit_watts: float | None
    mig_devices: tuple[str, ...]  # the UUIDs of the MIG instances


def query_gpu_states() -> tuple[GpuState, ...]:
    """Return the state of each GPU, or () if nvidia-smi is missing or cannot reach the driver."""
    table = _run_nvidia_smi(f"--query-gpu={_QUERY_FIELDS}", "--format=csv,noheader,nounits")
    return tuple(parse_gpu_states(table, _run_nvidia_smi("-L") or "")) if table else ()


def parse_gpu_states(table: str, listing: str) -> Iterator[GpuState]:
    """Yield the GPUs in `table`, the CSV output for _QUERY_FIELDS. `listing` is the output of `nvidia-smi -L`."""
    mig_devices = {
        index: tuple(re.findall(r"UUID: ([^)]+)", lines)) for index, lines in _GPU_LISTING_PATTERN.findall(listing)
    }
    for row in csv.reader(table.splitlines(), skipinitialspace=True):
        if len(row) == len(_QUERY_FIELDS.split(",")):  # an unreachable GPU has an error line instead of a row
            index, uuid, *settings = row
            is_persistent, mig_mode, pending_mig_mode = map(_MODE_VALUES.get, settings[:3])
            limit, min_limit, max_limit = map(_parse_watts, settings[3:])
            yield GpuState(
                int(index),
                uuid,
                is_persistent,
                mig_mode,
                pending_mig_mode,
                limit,
                min_limit,
                max_limit,
                mig_devices.get(index, ()),
            )


def query_mig_layouts(timeout_seconds: int) -> tuple[str, ...] | None:
    """Return the MIG layout of each GPU, or None if no driver is loaded or responds within `timeout_seconds`.

    A probe must neither wait for a hung GPU nor load the driver, which nvidia-smi does when root runs it.
    """
    with suppress(HostError):
        if host_facts.detect_loaded_driver() and (listing := _run_nvidia_smi("-L", timeout_seconds=timeout_seconds)):
            return parse_mig_layouts(listing)
    return None


def parse_mig_layouts(listing: str) -> tuple[str, ...]:
    """Return the sorted, comma-separated MIG profiles of each GPU in `listing`, the output of `nvidia-smi -L`."""
    gpus = _GPU_LISTING_PATTERN.findall(listing)
    return tuple(",".join(sorted(re.findall(r"MIG (\S+)", lines))) for _, lines in gpus)


def list_mig_instances(gpu: GpuState) -> list[str]:
    """Return the profile of each MIG instance on `gpu`."""
    return parse_mig_profiles(_run_nvidia_smi("mig", "-i", str(gpu.index), "-lgi") or "")


def list_mig_profiles(gpu: GpuState) -> list[str]:
    """Return the MIG profiles that `gpu` supports. Older drivers list none until MIG is enabled."""
    return parse_mig_profiles(_run_nvidia_smi("mig", "-i", str(gpu.index), "-lgip") or "")


def parse_mig_profiles(table: str) -> list[str]:
    """Return the profile names in `table`, which is the output of `nvidia-smi mig -lgi` or `-lgip`."""
    return re.findall(r"(?m)^\|\s+\d+\s+MIG (\S+)", table)


def read_default_power_limit(gpu: GpuState) -> float | None:
    """Return the default power limit of `gpu` in watts, or None if it reports none."""
    output = _run_nvidia_smi("-i", str(gpu.index), "--query-gpu=power.default_limit", "--format=csv,noheader,nounits")
    return _parse_watts(output or "")


def is_gpu_busy(gpu: GpuState) -> bool:
    """Return whether `gpu` has compute processes. It counts as busy if the query fails."""
    output = _run_nvidia_smi("-i", str(gpu.index), "--query-compute-apps=pid", "--format=csv,noheader")
    return output is None or bool(output.strip())


def _parse_watts(text: str) -> float | None:
    return float(text) if text[:1].isdigit() else None


def _run_nvidia_smi(*arguments: str, timeout_seconds: int = _TIMEOUT_SECONDS) -> str | None:
    result = process.run_command([host_facts.find_nvidia_smi(), *arguments], timeout_seconds)
    if result.is_timed_out:
        raise HostError(f"nvidia-smi timed out after {timeout_seconds} seconds. Run `gpufleet doctor` for the cause.")
    if result.exit_status not in (0, _CORRUPT_INFOROM_STATUS):
        return None
    return re.sub(r"(?m)^WARNING: .*\n?", "", result.stdout)
