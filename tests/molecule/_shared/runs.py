"""This module stores the records of a scenario's playbook runs in Molecule's ephemeral directory."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from tests.harness import Lab


@dataclass(frozen=True)
class PlaybookRun:
    """A PlaybookRun records what one run of the scenario's playbook changed."""

    step: str  # check, converge, idempotence or rerun
    # The tasks that reported a change, by host: {"task": the task name, "changes": the list in its result}.
    tasks: dict[str, list[dict[str, Any]]]
    # The paths that a run in check mode wrote, by host. The key "controller" holds the lock files.
    written_paths: dict[str, list[str]]

    def list_changes(self, host: str) -> list[Any]:
        """Return the changes on `host`, in order. A task without a `changes` list is represented by its name."""
        return [change for task in self.tasks[host] for change in task["changes"] or [task["task"]]]


def get_ephemeral_directory() -> Path:
    """Return Molecule's working directory for the current scenario."""
    return Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"])


def get_scenario_lab() -> Lab:
    """Return the lab of the current scenario."""
    inventory = yaml.safe_load((get_ephemeral_directory() / "inventory/lab.yml").read_text())
    return Lab(inventory["all"]["vars"]["lab_name"])


def load_runs() -> list[PlaybookRun]:
    """Return the records of all runs since the lab was created, oldest first."""
    return [
        PlaybookRun(**json.loads(path.read_text())) for path in sorted(get_ephemeral_directory().glob("runs/*.json"))
    ]


def record_run(run: PlaybookRun) -> None:
    """Store `run` after the existing records."""
    path = get_ephemeral_directory() / "runs" / f"{len(load_runs()):03}-{run.step}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(asdict(run), indent=2))
