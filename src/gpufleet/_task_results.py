"""Runs a playbook, and collects the result of one of its tasks on each host."""

from collections.abc import Iterator, Mapping
from typing import Any, override

from ._event_collector import EventCollector
from ._events import Event
from ._options import InventorySources, Options
from ._results import Result
from ._runner import run_playbook

type TaskResults = dict[str, Mapping[str, Any]]  # by host name


class _TaskResultCollector(EventCollector):
    def __init__(self, module: str) -> None:
        super().__init__(is_plan=True)
        self._action = f"gpufleet.stack.{module}"
        self.task_results: TaskResults = {}

    @override
    def process_event(self, raw_event: Mapping[str, Any]) -> Iterator[Event]:
        data = raw_event.get("event_data", {})
        if data.get("task_action") == self._action and data.get("res") and raw_event["event"] != "runner_on_skipped":
            self.task_results[data["host"]] = data["res"]
        return super().process_event(raw_event)


def collect_task_results(
    playbook: str, module: str, inventory: InventorySources, options: Options
) -> tuple[Result, TaskResults]:
    """Run `playbook` on `inventory`, and return its result and each host's result of the collection's `module`."""
    collector = _TaskResultCollector(module)
    return run_playbook(playbook, inventory, [], options, collector), collector.task_results
