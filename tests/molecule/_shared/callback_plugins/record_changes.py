"""This callback plugin records the changes of each playbook run, for the scenario's tests to compare."""

import json
import os
from pathlib import Path

from ansible import context
from ansible.plugins.callback import CallbackBase

from tests.molecule._shared import runs

DOCUMENTATION = """
name: record_changes
type: aggregate
short_description: Record the tasks that reported a change
description: Writes one JSON file for each run into the directory C(runs) of Molecule's ephemeral directory.
"""

_SHARED_DIRECTORY = Path(__file__).resolve().parent.parent


def _detect_step() -> str:
    """Return the name of the Molecule step. Molecule does not pass it, so it is inferred from the CLI options."""
    if step := os.environ.get("GPUFLEET_TEST_STEP"):
        return step
    if context.CLIARGS["check"]:
        return "check"
    return "idempotence" if "molecule-idempotence-notest" in context.CLIARGS["skip_tags"] else "converge"


def _compute_fingerprints() -> dict[str, dict[str, str]]:
    lab = runs.get_scenario_lab()
    locks = {str(path): str(path.stat().st_ctime_ns) for path in runs.get_ephemeral_directory().glob("locks/**/*")}
    return {"controller": locks} | {host: lab.compute_fingerprints(host) for host in lab.hosts}


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "record_changes"
    CALLBACK_NEEDS_ENABLED = True

    def v2_playbook_on_start(self, playbook):
        # skip the create, prepare and destroy playbooks
        self.disabled = Path(playbook._file_name).resolve().parent == _SHARED_DIRECTORY
        if not self.disabled:
            self._tasks = {host: [] for host in runs.get_scenario_lab().hosts}
            self._initial_fingerprints = _compute_fingerprints() if context.CLIARGS["check"] else {}

    def v2_runner_on_ok(self, result):
        if result.is_changed():
            items = [item for item in result.result.get("results", ()) if isinstance(item, dict)]
            changes = [change for task_result in (result.result, *items) for change in task_result.get("changes", ())]
            task = {"task": result.task.get_name(), "changes": changes}
            self._tasks.setdefault(result.host.get_name(), []).append(json.loads(json.dumps(task)))

    def v2_runner_on_failed(self, result, ignore_errors=False):
        self.v2_runner_on_ok(result)

    def v2_playbook_on_stats(self, stats):
        after = _compute_fingerprints() if self._initial_fingerprints else {}
        written_paths = {
            host_name: sorted({path for path, _ in before.items() ^ after[host_name].items()})
            for host_name, before in self._initial_fingerprints.items()
        }
        runs.record_run(runs.PlaybookRun(_detect_step(), self._tasks, written_paths))
