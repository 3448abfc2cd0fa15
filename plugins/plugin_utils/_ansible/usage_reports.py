"""Passes the hosts' usage reports to the writer of a prefix, through the per-run store.

A report is stored under its purpose, so a host that fails between two queries leaves no outdated one.
"""

from dataclasses import replace
from typing import Any

from ...module_utils._resources.cleanup.usage import PathReference, PrefixUsage, deduplicate_references
from ...module_utils._utils.serialization import deserialize, serialize
from .._planner.prefix_plan import REMOVALS_ROLE
from .run_store import ALL_HOSTS, Topic
from .topics import HOST_PLAN, StoredHostPlan

_HAS_PENDING_REMOVALS = Topic("removals", bool)
_REFERENCES = Topic("usage", list[dict[str, Any]])


def mark_pending_removals(writer: str) -> None:
    """Record that drift detection found files of absent items on `writer`."""
    _HAS_PENDING_REMOVALS.save_value(writer, True)
    _HAS_PENDING_REMOVALS.save_value(ALL_HOSTS, True)


def has_pending_removals(writer: str = ALL_HOSTS) -> bool:
    """Return whether drift detection found files of absent items on `writer`, by default on any host."""
    return bool(_HAS_PENDING_REMOVALS.load_value(writer))


def save_report(purpose: str, host_name: str, references: list[dict[str, Any]] | None) -> None:
    """Store the `references` that `host_name` reported for `purpose`. None clears them."""
    _REFERENCES.save_value(f"{purpose} {host_name}", references)


def load_usage(purpose: str, plan: StoredHostPlan, prefix: str) -> Any:
    """Merge the reports for `prefix`, which the host with `plan` writes, into the module option `usage`."""
    written_prefix = plan.prefix_relations.written_prefix
    references, missing_hosts = [], []
    for host_name in written_prefix.hosts if written_prefix and written_prefix.path == prefix else ():
        if (report := _REFERENCES.load_value(f"{purpose} {host_name}")) is None:
            missing_hosts.append(host_name)
        for reference in (deserialize(PathReference, item) for item in report or ()):
            is_process = reference.path and reference.start_time
            references.append(
                replace(reference, holder=f"{reference.holder} on {host_name}") if is_process else reference
            )
    return serialize(PrefixUsage(tuple(deduplicate_references(references)), tuple(missing_hosts)))


def load_removal_arguments(purpose: str, host_name: str) -> dict[str, Any] | None:
    """Return the options of the module `removals` for `host_name` with the usage reports, if any are pending."""
    if not has_pending_removals(host_name):
        return None
    plan = HOST_PLAN.require_value(host_name)
    if not (role_plan := plan.find_role_plan(REMOVALS_ROLE)):
        return None
    settings = plan.get_settings(role_plan)
    usage = load_usage(purpose, plan, settings["prefix"])
    return {"site": settings, "removals": {**role_plan.specs["removals"], "usage": usage}}
