"""Finds the processes that block a change to a GPU or its driver."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Daemons and monitors, which never exit and run no user's workload. The kernel truncates names to 15 characters.
_MONITOR_PROCESS_NAMES = {
    "nvidia-persiste",
    "nv-hostengine",
    "nv-fabricmanage",
    "dcgm-exporter",
    "nvidia-smi",
    "nvidia-cuda-mps",
}


def list_cuda_processes() -> list[str]:
    """Return "name (pid)" for each process that uses CUDA.

    It inspects open files, because nvidia-smi fails once the driver's libraries have been replaced.
    """
    return [
        f"{name} ({process.name})"
        for process, name in _iter_processes()
        if name not in _MONITOR_PROCESS_NAMES and "/dev/nvidia-uvm" in _iter_open_files(process)
    ]


def find_slurmd_process() -> Path | None:
    """Return the /proc directory of this host's slurmd, or None.

    A slurmd in a container, which has a second pid in NSpid, belongs to another node.
    """
    daemons = (process for process, name in _iter_processes() if name == "slurmd" and _is_root_process(process))
    return next(
        (process for process in daemons if not re.search(r"\nNSpid:\t\d+\t", _read_process_status(process))), None
    )


def list_slurm_step_processes() -> list[Path]:
    """Return the /proc directory of each job step's slurmstepd. `slurmstepd infinity` only holds slurmd's cgroup."""
    steps = (process for process, name in _iter_processes() if name == "slurmstepd" and _is_root_process(process))
    return [process for process in steps if b"infinity" not in _read_command_line(process)]


def _read_command_line(process: Path) -> bytes:
    with suppress(OSError):
        return (process / "cmdline").read_bytes()
    return b""


def _iter_processes() -> Iterator[tuple[Path, str]]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited
            yield process, (process / "comm").read_text(errors="replace").strip()


def _iter_open_files(process: Path) -> Iterator[str]:
    with suppress(OSError):
        for descriptor in os.listdir(process / "fd"):
            with suppress(OSError):
                yield os.readlink(process / "fd" / descriptor)


def _is_root_process(process: Path) -> bool:
    """Return whether root runs `process`. Any user can name a program slurmd, and root runs the commands beside it."""
    return "\nUid:\t0\t" in _read_process_status(process)


def _read_process_status(process: Path) -> str:
    with suppress(OSError):
        return (process / "status").read_text(errors="replace")
    return ""
