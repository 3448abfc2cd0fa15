"""These tests run in every scenario and compare check mode with the real run."""

import pytest

from tests.molecule._shared import runs


@pytest.fixture(scope="module")
def check_run() -> runs.PlaybookRun:
    recorded_runs = runs.load_runs()
    assert recorded_runs, "no run was recorded"
    if recorded_runs[0].step != "check":
        pytest.skip("check mode did not run on the bare hosts; `molecule test` does that")
    return recorded_runs[0]


@pytest.fixture(scope="module")
def converge_run() -> runs.PlaybookRun:
    return next(run for run in runs.load_runs() if run.step == "converge")


def test_check_mode_predicts_changes_of_converge_run(check_run, converge_run):
    assert check_run.tasks == converge_run.tasks


def test_converge_run_reports_its_changes(converge_run):
    assert any(task["changes"] for tasks in converge_run.tasks.values() for task in tasks)


def test_check_mode_writes_nothing(check_run, lab):
    assert check_run.written_paths == {host_name: [] for host_name in ("controller", *lab.hosts)}
