"""Drift detection over several resources, and the module that runs it."""

import os
from dataclasses import dataclass, replace
from functools import partial

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.change import Change
from ansible_collections.gpufleet.stack.plugins.module_utils._core.drift import (
    DriftQuery,
    DriftReport,
    detect_drift,
    run_drift_module,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._core.resource_type import ResourceType
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

SETTINGS = HostSettings("/opt/sw")


@dataclass(frozen=True)
class SampleSpec:
    summaries: tuple[str, ...] = ()


def plan_sample_changes(host, spec):
    for summary in spec.summaries:
        apply = partial(pytest.fail, "Drift detection applied a change.")
        yield Change(summary.format(prefix=host.settings.prefix), apply, is_revocation=summary.startswith("revoke"))


SAMPLE = ResourceType("sample", SampleSpec, plan_sample_changes)
ACCESS = replace(SAMPLE, name="access", applies_revocations=True)


def build_query(role_name, *summaries, resource_type=SAMPLE, settings=SETTINGS):
    return DriftQuery(role_name, resource_type, SampleSpec(summaries), settings)


@pytest.mark.parametrize(
    ("queries", "expected"),
    [
        pytest.param([], DriftReport(), id="no queries"),
        pytest.param([build_query("a"), build_query("b")], DriftReport(converged_indexes=[0, 1]), id="converged"),
        pytest.param(
            [build_query("a", "x"), build_query("b", "y"), build_query("a", "z")],
            DriftReport({"a": ["x", "z"], "b": ["y"]}, [0, 1, 2]),
            id="changes are grouped by role",
        ),
        pytest.param(
            [build_query("a"), build_query("a", "x"), build_query("a"), build_query("b")],
            DriftReport({"a": ["x"]}, [1], [0, 3]),
            id="a change invalidates the later queries of its role",
        ),
        pytest.param([build_query("a", "")], DriftReport({"a": []}, [0]), id="an empty summary runs the role"),
        pytest.param(
            [build_query("a", "revoke x", "y", resource_type=ACCESS), build_query("b", "revoke x", "y")],
            DriftReport({"a": ["revoke x", "y"], "b": ["y"]}, [0, 1], [], ["revoke x"]),
            id="an early revocation is listed once",
        ),
        pytest.param(
            [build_query("a", "revoke x"), build_query("b", "revoke x")],
            DriftReport({"a": ["revoke x"], "b": ["revoke x"]}, [0, 1]),
            id="other resource types apply no early revocations",
        ),
    ],
)
def test_detect_drift_builds_report(queries, expected):
    assert detect_drift(HostContext(SETTINGS), queries) == expected


def test_detect_drift_prefers_detect_drift_of_resource_type():
    resource_type = replace(SAMPLE, detect_drift=lambda host, spec: [Change("predicted", print)])
    report = detect_drift(HostContext(SETTINGS), [build_query("a", "planned", resource_type=resource_type)])
    assert report.pending_changes == {"a": ["predicted"]}


def test_detect_drift_runs_each_query_as_its_owner(fake_host):
    def plan_changes(host, spec):
        yield Change(f"uid {os.geteuid()}", print)

    fake_host.add_user("user1", 2001)
    resource_type = replace(SAMPLE, plan_changes=plan_changes)
    queries = [
        build_query("a", resource_type=resource_type, settings=replace(SETTINGS, owner=owner))
        for owner in ("user1", "")
    ]
    assert detect_drift(fake_host.context, queries).pending_changes == {"a": ["uid 2001", "uid 0"]}


@pytest.fixture
def call_drift_module(call_module):
    def call_drift_module(resources, plan_changes=plan_sample_changes, prefix="/opt/sw"):
        resource_types = {"sample": replace(SAMPLE, plan_changes=plan_changes), "access": ACCESS}
        return call_module(partial(run_drift_module, resource_types), site={"prefix": prefix}, resources=resources)

    return call_drift_module


def test_run_drift_module_returns_report_without_writing(call_drift_module, tmp_path):
    resources = [
        {"role": "a", "spec": {"access": {"summaries": ["revoke {prefix}"]}}},
        {"role": "b", "spec": {"sample": {}}},
        {"role": "b", "spec": {"sample": {"summaries": ["write {prefix}"]}}, "site": {"prefix": "/shared"}},
    ]
    result = call_drift_module(resources, prefix=str(tmp_path))
    assert result["changed"] is False
    assert result["drift"] == {
        "pending_changes": {"a": [f"revoke {tmp_path}"], "b": ["write /shared"]},
        "drifted_indexes": [0, 2],
        "converged_indexes": [1],
        "revocations": [f"revoke {tmp_path}"],
    }
    assert os.listdir(tmp_path) == []


def test_run_drift_module_returns_distinct_notices_and_findings(call_drift_module):
    def plan_changes(host, spec):
        host.notices.append("notice")
        host.findings.extend((summary, "message", "fix") for summary in spec.summaries)
        return ()

    resources = [{"role": "a", "spec": {"sample": {"summaries": codes}}} for codes in ([], ["code"])]
    result = call_drift_module(resources, plan_changes)
    assert (result["notices"], result["findings"]) == (["notice"], [["code", "message", "fix"]])


@pytest.mark.parametrize("error_type", [HostError, OSError])
def test_run_drift_module_fails_with_collected_and_raised_errors(call_drift_module, error_type):
    def plan_changes(host, spec):
        host.failures += ["collected", "collected"]
        raise error_type("raised")

    result = call_drift_module([{"role": "a", "spec": {"sample": {}}}], plan_changes)
    assert (result["failed"], result["msg"]) == (True, "collected\nraised")


def test_run_drift_module_rejects_unregistered_resource_type(call_drift_module):
    result = call_drift_module([{"role": "a", "spec": {"unregistered": {}}}])
    assert result["failed"]
    assert "Unsupported parameters" in result["msg"]
    assert "unregistered" in result["msg"]
