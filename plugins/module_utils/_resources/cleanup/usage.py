"""Finds what uses the files in a prefix: processes, queued Slurm jobs, and users' venvs.

Each host of a prefix reports references by path. The controller merges them into the writer's `PrefixUsage`.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._core.host_context import HostContext, get_last_lines
from ..._utils.formatting import format_truncated_list
from ..._utils.process import SYSTEM_PATH
from ..._utils.serialization import serialize
from . import home_scan

_PATH_IN_PREFIX_PATTERN = r"/[^/\0\s]+/(?:generations|images|programs|envs|cuda)/[^\0\s:;,\"']+"
_GENERATION_PATTERN = re.compile(r".*?/generations/.*?-[0-9a-f]{12}(?=/|$)")
_SQUEUE_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class PathReference:
    """A reference from a process, job or file to a path in a prefix."""

    holder: str
    """The process, job or file that holds the reference, like V(process 4242 on node1)."""
    path: str = ""
    """The path in the prefix. Empty for a Slurm job, whose files are unknown."""
    start_time: int = 0
    """The start time of the process or job, in Unix seconds. V(0) for a file in a home directory."""


@dataclass(frozen=True)
class PrefixUsage:
    """The merged usage reports of all hosts of a prefix."""

    references: tuple[PathReference, ...] = ()
    """The references to files in the prefix."""
    missing_hosts: tuple[str, ...] = ()
    """The hosts of the prefix that did not report, and so may use any file."""

    def add_local_processes(self, prefix: str) -> PrefixUsage:
        """Return a copy that includes the references to `prefix` of the processes that run on this host now."""
        return replace(self, references=(*self.references, *deduplicate_references(_find_process_references([prefix]))))

    def get_keep_reason(self, paths: Sequence[Path], *, link: Path | None, retired_time: float) -> str | None:
        """Return why `paths` must not be removed, or None if nothing uses them.

        `link` pointed to them until `retired_time`, so a process that started earlier through it still uses them.
        """
        holders = []
        for reference in self.references:
            is_earlier = 0 < reference.start_time <= retired_time
            candidates = [*paths, link] if link and is_earlier else paths
            is_match = any(f"{reference.path}/".startswith(f"{path}/") for path in candidates)
            if is_match or (is_earlier and not reference.path):
                holders.append(reference.holder)
        if holders:
            return f"it is in use by {format_truncated_list(list(dict.fromkeys(holders)), 10)}"
        if self.missing_hosts:
            hosts = format_truncated_list(self.missing_hosts)
            return f"{hosts} may use it and did not report. Run again with all hosts of the prefix"
        return None


@dataclass(frozen=True)
class UsageQuery:
    """The prefixes to find references to, and the sources to search besides processes."""

    prefixes: tuple[str, ...]
    local_homes: bool = False
    network_homes: bool = False
    job_states: str = ""  # for squeue's --states; Slurm is not queried if empty


def find_usage(host: HostContext, query: UsageQuery) -> dict[str, Any]:
    """Return the references on this host to the prefixes in `query`, as the module's result."""
    references = [*_find_process_references(query.prefixes), *_find_job_references(query.job_states)]
    if query.local_homes:
        matcher = _PathMatcher(query.prefixes)
        for holder, text in home_scan.find_dependent_files(include_network_homes=query.network_homes):
            references += (PathReference(holder, path) for path in matcher.find_paths(text))
    return {"references": list(map(serialize, deduplicate_references(references)))}


def deduplicate_references(references: Iterable[PathReference]) -> list[PathReference]:
    """Reduce `references` to the oldest process for each path, the oldest job, and every file in a home directory."""
    unique: dict[tuple[str, str], PathReference] = {}
    for reference in sorted(references, key=lambda reference: reference.start_time):
        unique.setdefault((reference.path, "" if reference.start_time else reference.holder), reference)
    return list(unique.values())


class _PathMatcher:
    """Finds paths below `prefixes` in a text. The kernel reports real paths, which are mapped back to the prefix."""

    def __init__(self, prefixes: Sequence[str]) -> None:
        self._prefixes = {alias: prefix for prefix in prefixes for alias in (os.path.realpath(prefix), prefix)}
        self._pattern = re.compile(f"({'|'.join(map(re.escape, self._prefixes))})({_PATH_IN_PREFIX_PATTERN})")

    def find_paths(self, text: str) -> set[str]:
        """Return the prefix paths in `text`. A path inside a generation is reduced to that generation."""
        paths = set()
        for alias, suffix in set(self._pattern.findall(text)):
            generation = _GENERATION_PATTERN.match(suffix)
            paths.add(os.path.normpath(self._prefixes[alias] + (generation[0] if generation else suffix)))
        return paths


def _find_process_references(prefixes: Sequence[str]) -> Iterator[PathReference]:
    matcher = _PathMatcher(prefixes)
    boot_time = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    for process in Path("/proc").glob("[0-9]*"):
        if paths := matcher.find_paths("\0".join(_read_process(process))):
            with suppress(FileNotFoundError, ProcessLookupError):  # it has exited
                start_ticks = int((process / "stat").read_bytes().rpartition(b")")[2].split()[19])
                start_time = int(boot_time + start_ticks / os.sysconf("SC_CLK_TCK"))
                yield from (PathReference(f"process {process.name}", path, start_time) for path in sorted(paths))


def _read_process(process: Path) -> Iterator[str]:
    """Yield the readable arguments, environment, mapped files, working directory and open files of `process`."""
    for name in ("cmdline", "environ", "maps"):
        with suppress(OSError):
            yield (process / name).read_bytes().decode(errors="replace")
    links = [process / "cwd"]
    with suppress(OSError):
        links += (process / "fd").iterdir()
    for link in links:
        with suppress(OSError):
            yield os.readlink(bytes(link)).decode(errors="replace")


def _find_job_references(job_states: str) -> Iterator[PathReference]:
    """Yield a reference without a path for each Slurm job in `job_states`.

    A job inherits the paths of the modules that were loaded at its submission, and Slurm does not show them.
    """
    squeue = shutil.which("squeue", path=f"{os.environ.get('PATH', SYSTEM_PATH)}:{SYSTEM_PATH}")
    if not (job_states and squeue):
        return
    argv = [squeue, "--noheader", "--all", f"--states={job_states}", "--format=%i %V"]
    argv += [f"--user={os.geteuid()}"] if os.geteuid() else []
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        result = subprocess.run(
            argv,
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            capture_output=True,
            text=True,
            timeout=_SQUEUE_TIMEOUT_SECONDS,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        cause = get_last_lines(str(error.stderr or error), 1)
        yield PathReference(f"unknown Slurm jobs (squeue failed: {cause})", start_time=1)  # older than any retirement
        return
    for job_id, submit_time in map(str.split, result.stdout.splitlines()):
        yield PathReference(f"Slurm job {job_id} (submitted before the retirement)", start_time=int(submit_time))
