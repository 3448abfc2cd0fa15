"""The commands `gpufleet doctor` and `gpufleet report`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

import gpufleet

from .display import print_message
from .run_options import InventoryOption, SharedOptions, add_shared_options, run_and_exit

_COLORS = {
    **dict.fromkeys(("broken", "unreachable", "failed"), "red"),
    **dict.fromkeys(("warns", "warning"), "yellow"),
    **dict.fromkeys(("healthy", "passed"), "green"),
}


@add_shared_options()
def doctor(
    shared_options: SharedOptions,
    inventory: InventoryOption = None,
    exercise: Annotated[bool, typer.Option(help="Run workloads on idle GPUs and test credentials.")] = True,
    patience: Annotated[int, typer.Option(min=1, help="The timeout for each program, in seconds.")] = 60,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Also list the checks that passed.")] = False,
) -> None:
    """Exercise the stack on each host, and name the first broken layer with its cause and fix."""
    run = partial(gpufleet.doctor, inventory, exercise=exercise, patience=patience)
    run_and_exit(
        run, shared_options, is_quiet=True, print_summary=partial(_print_diagnosis, exercised=exercise, verbose=verbose)
    )


@add_shared_options()
def report(
    shared_options: SharedOptions,
    inventory: InventoryOption = None,
    output: Annotated[str, typer.Option("--output", "-o", help="The file to write.")] = "report.html",
    exercise: Annotated[bool, typer.Option(help="Also run workloads on idle GPUs, as doctor does.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Contact nothing; use the locks.")] = False,
) -> None:
    """Write the fleet's stacks, drift, pending reboots, ends of life and findings as one HTML page."""
    run = partial(gpufleet.report, inventory, output, exercise=exercise, offline=offline)
    run_and_exit(run, shared_options, is_quiet=True, print_summary=partial(_print_report_summary, output=output))


def _print_diagnosis(diagnosis: gpufleet.Diagnosis, exercised: bool, verbose: bool) -> None:
    if diagnosis.status == "invalid":
        return
    hosts_by_output: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = defaultdict(list)
    for name, host in diagnosis.hosts.items():
        hosts_by_output[host.condition, tuple(_format_check_lines(host, verbose))].append(name)
    for (condition, lines), names in hosts_by_output.items():
        failed_check = diagnosis.hosts[names[0]].broken if condition == "broken" else None
        print_message(
            f"{', '.join(names)}: {condition}{f' at {failed_check.layer}' if failed_check else ''}",
            _COLORS.get(condition),
        )
        for state, text in lines:
            print_message(f"  {state:<9} {text}", _COLORS.get(state))
    print_message(f"\n{_format_condition_counts(diagnosis)}{'' if exercised else ' Nothing was exercised.'}")


def _format_check_lines(host: gpufleet.HostDiagnosis, verbose: bool) -> Iterator[tuple[str, str]]:
    visible_checks = [check for check in host.checks if verbose or check.state != "passed"]
    for check in visible_checks:
        yield check.state, f"{check.layer}: {check.message}"
        if check.fix:
            yield "", f"fix: {check.fix}"
    layers = dict.fromkeys(check.layer for check in host.checks)
    if passed_layers := [layer for layer in layers if all(check.layer != layer for check in visible_checks)]:
        yield "passed", ", ".join(passed_layers)


def _print_report_summary(diagnosis: gpufleet.Diagnosis, output: str) -> None:
    if diagnosis.status not in ("invalid", "cancelled"):
        print_message(f"Wrote {output}. {_format_condition_counts(diagnosis)}")


def _format_condition_counts(diagnosis: gpufleet.Diagnosis) -> str:
    counts = Counter(host.condition for host in diagnosis.hosts.values())
    summary = ", ".join(f"{count} {condition}" for condition, count in counts.most_common())
    return f"{counts.total()} host(s): {summary}." if counts else "No host has a gpufleet_* variable."
