"""This benchmark compares gpufleet with the stock playbook, with and without Mitogen, on the reference site."""

import difflib
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.reference import ReferenceSite, start_reference_site
from benchmarks.timing import compare_commands, measure_seconds, report_timings

USER_COUNT = 25
SHORT_RUN_ROUND_COUNT = 7


@dataclass(frozen=True)
class ComparisonSites:
    """ComparisonSites holds three identical hosts, one for each way to configure the reference site."""

    gpufleet: ReferenceSite
    plain: ReferenceSite
    mitogen: ReferenceSite
    files_directory: Path

    def build_commands(self, *extra_options: str) -> dict[str, list[str]]:
        return {
            "gpufleet": self.gpufleet.build_playbook_command(*extra_options),
            "stock under Mitogen": self.mitogen.build_stock_command(self.files_directory, *extra_options, mitogen=True),
            "stock": self.plain.build_stock_command(self.files_directory, *extra_options),
        }


@contextmanager
def start_comparison_sites() -> Iterator[ComparisonSites]:
    """Start three bare hosts and yield them as ComparisonSites."""
    with (
        start_reference_site("gpufleet") as gpufleet_site,
        start_reference_site("plain") as plain_site,
        start_reference_site("mitogen") as mitogen_site,
        TemporaryDirectory() as files_directory,
    ):
        yield ComparisonSites(gpufleet_site, plain_site, mitogen_site, Path(files_directory))


def measure_first_run(sites: ComparisonSites) -> dict[str, float]:
    """Time the first run on each of `sites`, and assert that their final states are equal.

    gpufleet starts without lock files, so its time includes solving.
    """
    gpufleet_seconds = measure_seconds(sites.gpufleet.build_playbook_command())
    sites.gpufleet.export_files(sites.files_directory)
    timings = {
        name: gpufleet_seconds if name == "gpufleet" else measure_seconds(command)
        for name, command in sites.build_commands().items()
    }
    expected_state = sites.gpufleet.read_final_state().splitlines()
    for stock_site in (sites.plain, sites.mitogen):
        difference = "\n".join(
            difflib.unified_diff(expected_state, stock_site.read_final_state().splitlines(), lineterm="")
        )
        assert not difference, difference
    return timings


def count_module_calls(site: ReferenceSite) -> int:
    """Return the number of module calls in one run on `site`."""
    output = subprocess.check_output(site.build_playbook_command("-vvv"), stdin=subprocess.DEVNULL, text=True)
    return output.count("Using module file")


def compare_entry_points(site: ReferenceSite, user_count: int) -> None:
    """Time the playbook, the command line and the API on the converged `site` with `user_count` users."""
    site.set_user_count(user_count)
    measure_seconds(site.build_playbook_command())
    commands = {
        "one ping": site.build_ping_command(),
        "playbook": site.build_playbook_command(),
        "playbook --check": site.build_playbook_command("--check"),
        "command line": site.build_cli_command(),
        "API": site.build_api_command(),
    }
    compare_commands(f"converged, {user_count} users", commands, SHORT_RUN_ROUND_COUNT)
    print(f"converged, {user_count} users: {count_module_calls(site)} module calls")


def measure_user_addition(site: ReferenceSite) -> None:
    """Time runs that each add one user to `site`, and the converged run after each."""
    rounds = []
    for added_count in range(1, SHORT_RUN_ROUND_COUNT + 1):
        site.set_user_count(USER_COUNT + added_count)
        rounds.append(
            {
                "that run": measure_seconds(site.build_playbook_command()),
                "the next": measure_seconds(site.build_playbook_command()),
            }
        )
    report_timings("one user added", rounds)


def main(converged_round_count: int = 3, other_round_count: int = 3) -> None:
    """Run the benchmark.

    `converged_round_count` applies to the converged run, and `other_round_count` to the first run and check mode.
    """
    first_run_timings = []
    for _ in range(other_round_count - 1):
        with start_comparison_sites() as sites:
            first_run_timings.append(measure_first_run(sites))
    with start_comparison_sites() as sites:
        report_timings("first run", [*first_run_timings, measure_first_run(sites)])
        compare_commands("converged", sites.build_commands(), converged_round_count)
        compare_commands("--check", sites.build_commands("--check"), other_round_count)
        compare_entry_points(sites.gpufleet, USER_COUNT)
        measure_user_addition(sites.gpufleet)
        compare_entry_points(sites.gpufleet, 10 * USER_COUNT)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
