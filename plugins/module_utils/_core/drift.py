"""Detects the drift of all of a host's resources in one read-only call, so that a run skips converged roles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._utils.errors import HostError
from .._utils.serialization import deserialize, serialize
from .argument_spec import build_option_spec
from .host_context import HostContext, HostSettings
from .module_runner import EMPTY_INVOCATION, create_module
from .resource_type import ResourceType


@dataclass(frozen=True)
class DriftQuery:
    """One resource to compare with the host."""

    role_name: str
    resource_type: ResourceType[Any]
    spec: Any
    settings: HostSettings


@dataclass(frozen=True)
class DriftReport:
    """The result of `detect_drift`."""

    pending_changes: dict[str, list[str]] = field(default_factory=dict)
    """The summaries of the changes, by role name. A role that is listed must run, even with an empty list."""
    drifted_indexes: list[int] = field(default_factory=list)
    """The indexes of the queries that have changes."""
    converged_indexes: list[int] = field(default_factory=list)
    """The indexes of the queries that precede their role's first change, which may invalidate the later ones."""
    revocations: list[str] = field(default_factory=list)
    """The summaries of the revocations that are applied before all other roles."""


def detect_drift(host: HostContext, queries: Iterable[DriftQuery]) -> DriftReport:
    """Compare `host` with each of `queries`, which are in the order in which each role applies its resources."""
    report = DriftReport()
    for index, query in enumerate(queries):
        resource_type = query.resource_type
        with host.derive_context(query.settings).switch_to_owner() as context:
            changes = list((resource_type.detect_drift or resource_type.plan_changes)(context, query.spec))
        if changes:
            # A change with an empty summary makes its role run without being listed.
            summaries = [change.summary for change in changes if change.summary not in ("", *report.revocations)]
            report.pending_changes.setdefault(query.role_name, []).extend(summaries)
            report.drifted_indexes.append(index)
        elif query.role_name not in report.pending_changes:
            report.converged_indexes.append(index)
        if resource_type.applies_revocations:
            report.revocations.extend(change.summary for change in changes if change.is_revocation)
    return report


def run_drift_module(resource_types: Mapping[str, ResourceType[Any]]) -> None:
    """Run the module `survey`. Each element of its option `resources` has the spec of one of `resource_types`."""
    spec_options = {name: build_option_spec(resource.spec_type) for name, resource in resource_types.items()}
    element_options = {
        "role": {"type": "str", "required": True},
        "site": build_option_spec(HostSettings),
        "spec": {"type": "dict", "required": True, "options": spec_options},
    }
    module, host = create_module("resources", {"type": "list", "elements": "dict", "options": element_options})
    report = DriftReport()
    try:
        report = detect_drift(host, _parse_queries(module.params["resources"], resource_types, host.settings))
    except (HostError, OSError) as error:
        host.failures.append(str(error))
    if host.failures:
        module.fail_json(msg="\n".join(dict.fromkeys(host.failures)), **EMPTY_INVOCATION)
    notices = list(dict.fromkeys(host.notices))
    module.exit_json(
        changed=False, drift=serialize(report), notices=notices, findings=host.findings, **EMPTY_INVOCATION
    )


def _parse_queries(
    elements: Iterable[Mapping[str, Any]],
    resource_types: Mapping[str, ResourceType[Any]],
    default_settings: HostSettings,
) -> Iterator[DriftQuery]:
    for element in elements:
        [(name, spec)] = ((name, spec) for name, spec in element["spec"].items() if spec is not None)
        settings = deserialize(HostSettings, element["site"]) if element["site"] else default_settings
        resource_type = resource_types[name]
        yield DriftQuery(element["role"], resource_type, deserialize(resource_type.spec_type, spec), settings)
