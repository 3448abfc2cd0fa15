"""This module times commands in interleaved rounds and reports the medians."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

Command = Sequence[str | Path]


def measure_seconds(command: Command, expected_status: int = 0) -> float:
    """Run `command`, assert `expected_status`, and return the elapsed seconds."""
    with tempfile.TemporaryFile("w+") as log:  # SSH's master connection would keep a pipe open
        start = time.perf_counter()
        process = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=False)
        elapsed_seconds = time.perf_counter() - start
        log.seek(0)
        assert process.returncode == expected_status, f"{command}\n{log.read()[-4000:]}"
    return elapsed_seconds


def compare_commands(title: str, commands: Mapping[str, Command], round_count: int) -> None:
    """Time each of `commands` in `round_count` interleaved rounds, and print the medians under `title`."""
    report_timings(
        title, [{name: measure_seconds(command) for name, command in commands.items()} for _ in range(round_count)]
    )


def report_timings(title: str, rounds: Sequence[Mapping[str, float]]) -> None:
    """Print the median and range of each command's seconds in `rounds`, under `title`."""
    for name in rounds[0]:
        samples = [timings[name] for timings in rounds]
        spread = f"{min(samples):.2f} to {max(samples):.2f} in {len(samples)}"
        print(f"{title}: {name}: {statistics.median(samples):.2f} s ({spread})", flush=True)


def measure_peak_megabytes(command: Command) -> float:
    """Return the peak proportional set size of `command` and its descendants, in MB.

    Shared pages count once. The sampling slows the command down.
    """
    devnull = subprocess.DEVNULL
    peak_kilobytes = 0
    with subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull) as process:
        while process.poll() is None:
            peak_kilobytes = max(peak_kilobytes, sum(_iter_pss_kilobytes(str(process.pid))))
            time.sleep(0.05)
    assert process.returncode == 0, command
    return peak_kilobytes / 1024


def _iter_pss_kilobytes(pid: str) -> Iterator[int]:
    with suppress(OSError):  # the process has exited
        lines = Path("/proc", pid, "smaps_rollup").read_text().splitlines()
        yield from (int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        for children_path in Path("/proc", pid, "task").glob("*/children"):
            for child in children_path.read_text().split():
                yield from _iter_pss_kilobytes(child)
