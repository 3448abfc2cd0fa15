"""Parses `nvidia-smi -q -x`. Unlike --query-gpu, that command does not fail for a field that the driver lacks."""

from __future__ import annotations

import re
from dataclasses import dataclass
from xml.etree import ElementTree

_UNAVAILABLE_VALUES = ("N/A", "None", "Not Supported")
_PENDING_REPAIR_PATHS = (
    "remapped_rows/remapped_row_pending",
    "retired_pages/pending_retirement",
    "ecc_errors/channel_repair_pending",
    "ecc_errors/tpc_repair_pending",
)
_UNREPAIRABLE_MEMORY_PATHS = (
    "remapped_rows/remapped_row_failure",
    "ecc_errors/aggregate/sram_threshold_exceeded",
    "ecc_errors/unrepairable_memory",
)


@dataclass(frozen=True)
class GpuStatus:
    """The health and the usage of one GPU."""

    index: int
    uuid: str
    is_busy: bool  # graphics-only processes do not count
    has_ecc: bool
    uncorrectable_error_count: int | None  # since the driver was loaded; None if no counter can be read
    has_pending_repair: bool
    has_unrepairable_memory: bool
    recovery_action: str  # the action that the driver requests, such as Reset
    fabric_state: str  # the state of its registration with Fabric Manager; empty before Hopper
    has_mig: bool
    has_pending_mig_mode: bool


def parse_gpu_statuses(output: str) -> list[GpuStatus]:
    """Return the GPUs in nvidia-smi's `output`, ignoring the warnings and errors before and after the XML."""
    xml_match = re.search(r"(?s)<nvidia_smi_log>.*</nvidia_smi_log>", output)
    gpus = ElementTree.fromstring(xml_match[0] if xml_match else "").findall("gpu")
    return [_parse_gpu_element(index, gpu) for index, gpu in enumerate(gpus)]


def _parse_gpu_element(index: int, gpu: ElementTree.Element) -> GpuStatus:
    def get_text(path: str) -> str:
        value = gpu.findtext(path, "").strip().strip("[]")
        return "" if value in _UNAVAILABLE_VALUES else value

    count_texts = [
        counter.text or "" for counter in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in counter.tag
    ]
    count_texts.append(get_text("ecc_errors/volatile/double_bit/total"))  # before Turing
    error_counts = [int(count) for count in count_texts if count.isdigit()]
    needs_reset = get_text("gpu_reset_status/reset_required") == "Yes"
    fabric_state = get_text("fabric/state")
    return GpuStatus(
        index=index,
        uuid=get_text("uuid"),
        is_busy=any(process.findtext("type") != "G" for process in gpu.findall("processes/process_info")),
        has_ecc=get_text("ecc_mode/current_ecc") == "Enabled",
        uncorrectable_error_count=sum(error_counts) if error_counts else None,
        has_pending_repair="Yes" in map(get_text, _PENDING_REPAIR_PATHS),
        has_unrepairable_memory="Yes" in map(get_text, _UNREPAIRABLE_MEMORY_PATHS),
        recovery_action=get_text("gpu_recovery_action") or ("Reset" if needs_reset else ""),
        fabric_state=fabric_state and ", ".join(filter(None, (fabric_state, get_text("fabric/status")))),
        has_mig=get_text("mig_mode/current_mig") == "Enabled",
        has_pending_mig_mode=get_text("mig_mode/current_mig") != get_text("mig_mode/pending_mig"),
    )
