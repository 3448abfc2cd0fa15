"""Implements `doctor`, which tests the stack on each host and reports the failures."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Unpack

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import Check, find_first_failure

from ._options import InventorySources, Options
from ._results import HostResult, Result
lazy from ._task_results import collect_task_results

Condition = Literal["broken", "unreachable", "warns", "incomplete", "healthy"]

_CONDITION_BY_STATE: Mapping[str, Condition] = {"failed": "broken", "warning": "warns", "unchecked": "incomplete"}


@dataclass(frozen=True)
class HostDiagnosis(HostResult):
    """The doctor's result for one host. `changes` are those that `apply` would make."""

    condition: Condition = "incomplete"
    broken: Check | None = None  # the failed check in the lowest layer
    checks: tuple[Check, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diagnosis(Result):
    """The result of `doctor` or `report`."""

    hosts: Mapping[str, HostDiagnosis] = field(default_factory=dict)


def doctor(
    inventory: InventorySources = None,
    *,
    exercise: bool = True,
    patience: int | None = None,
    **options: Unpack[Options],
) -> Diagnosis:
    """Test each layer of each host in `inventory`. Nothing is changed, and busy GPUs are skipped.

    If `exercise` is false, hosts are only inspected. `patience` is the timeout for each program, in seconds.
    """
    if patience is not None and patience < 1:
        return Diagnosis("invalid", errors=(f"Invalid patience {patience}: expected 1 or more seconds.",))
    variables = {"doctor_exercise": exercise, **({"doctor_patience": patience} if patience else {})}
    options["variables"] = {**options.get("variables", {}), **variables}
    result, task_results = collect_task_results("doctor", "diagnosis", inventory, options)
    hosts = {
        name: build_host_diagnosis(host, task_results.get(name, {}))
        for name, host in result.hosts.items()
        if name in task_results or host.error or host.status == "stopped"  # the others declare nothing
    }
    return Diagnosis(**vars(replace(result, hosts=hosts, locks=())))


def build_host_diagnosis(host: HostResult, task_result: Mapping[str, Any]) -> HostDiagnosis:
    """Combine `host` with the checks and groups in `task_result`, which is empty if its diagnosis did not run."""
    checks = tuple(Check(**check) for check in task_result.get("checks", ())) or (_build_connection_check(host),)
    states = {check.state for check in checks}
    condition: Condition = next(
        (condition for state, condition in _CONDITION_BY_STATE.items() if state in states), "healthy"
    )
    return HostDiagnosis(
        **vars(replace(host, status="ok") if host.status == "changed" else host),
        condition="unreachable" if host.status == "unreachable" else condition,
        broken=find_first_failure(checks),
        checks=checks,
        groups=tuple(group for group in task_result.get("groups", ()) if group != "ungrouped"),
    )


def _build_connection_check(host: HostResult) -> Check:
    if not host.error:
        return Check("unchecked", "The run ended before this host was examined.", layer="connection")
    fix = "Check that it is up, and that `ansible HOST -m ping` reaches it, with --become in system scope."
    return Check("failed", host.error, fix, "connection")
