"""Converts ansible-runner's events to typed events, and accumulates the result of each host."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.redaction import redact_text
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ansible.progress import parse_progress_line
from ansible_collections.gpufleet.stack.plugins.plugin_utils._findings import Finding, compute_verdict

from ._events import Event, Notice, Outcome, Progress, TaskFinished, TaskStarted
from ._results import HostResult, Mistake, Result, Status

_OUTCOMES: dict[str, Outcome | Literal["skipped"]] = {
    "runner_on_ok": "ok",
    "runner_on_failed": "failed",
    "runner_on_unreachable": "unreachable",
    "runner_on_skipped": "skipped",
}
_BARRIER_ACTIONS = ("gpufleet.stack.plan", "gpufleet.stack.guide")
_UNKNOWN_HOST_KEY_FIX = "Connect once with ssh, and compare the key that it shows with the host's."
_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class EventCollector:
    """Accumulates the events of one playbook run. With `is_plan`, pending changes are reported as changes."""

    def __init__(self, is_plan: bool) -> None:
        self._is_plan = is_plan
        self._hosts: dict[str, HostResult] = {}
        self._barrier_result: Mapping[str, Any] | None = None
        self._is_refused = False
        self._usage_hints: list[str] = []
        self._error_lines: list[str] = []
        self._last_line = ""

    def process_event(self, raw_event: Mapping[str, Any]) -> Iterator[Event]:
        """Record `raw_event` from ansible-runner, and yield the typed events that it contains."""
        yield from self._parse_output(redact_text(_ANSI_ESCAPE_PATTERN.sub("", raw_event.get("stdout") or "")))
        data = raw_event.get("event_data", {})
        if raw_event["event"] == "runner_on_start":
            yield TaskStarted(data["host"], data["task"])
        elif outcome := _OUTCOMES.get(raw_event["event"]):
            yield self._handle_task_result(data, outcome)

    def build_result(self, *, succeeded: bool, cancelled: bool) -> Result:
        """Return the result of the run. `succeeded` tells whether Ansible exited with status 0."""
        barrier = self._barrier_result or {}
        status = "cancelled" if cancelled else self._get_status(succeeded)
        hosts = dict(self._hosts)
        for report in barrier.get("reports", ()):
            findings = tuple(Finding(**finding) for finding in report["findings"])
            for name in report["hosts"]:
                host = hosts.get(name, HostResult("ok"))
                all_findings = (*findings, *host.findings)
                host_verdict = compute_verdict(all_findings) if host.findings else report["verdict"]
                hosts[name] = replace(host, verdict=host_verdict, findings=all_findings, resolved=report["resolved"])
        if status not in ("ok", "failed"):
            hosts = {name: host if host.error else replace(host, status="stopped") for name, host in hosts.items()}
        return Result(
            status,
            hosts=dict(sorted(hosts.items())),
            locks=tuple(barrier.get("changes", ())),
            mistakes=tuple(Mistake(**fields) for fields in barrier.get("mistakes", ())),
            errors=self._get_errors(status, succeeded),
            usage=tuple(dict.fromkeys(self._usage_hints)),
        )

    def _get_status(self, succeeded: bool) -> Status:
        if self._barrier_result and self._is_refused:
            return "invalid" if "mistakes" in self._barrier_result else "refused"
        if not (self._hosts or self._barrier_result):
            return "invalid"
        return "ok" if succeeded else "failed"

    def _get_errors(self, status: Status, succeeded: bool) -> tuple[str, ...]:
        if self._barrier_result and self._is_refused:
            return tuple(self._barrier_result.get("errors") or [self._barrier_result["msg"]])
        if status == "invalid" or (status == "failed" and not any(host.error for host in self._hosts.values())):
            fallback_message = (
                "The inventory has no host to run on." if succeeded else f"Ansible failed: {self._last_line}"
            )
            return ("\n".join(self._error_lines).strip() or fallback_message,)
        return ()

    def _parse_output(self, output: str) -> Iterator[Event]:
        for line in output.splitlines():
            self._last_line = line.strip() or self._last_line
            if progress := parse_progress_line(line):
                yield Progress(*progress)
            elif line.startswith("[WARNING]: "):
                yield Notice(notice := line.removeprefix("[WARNING]: "))
                if notice.startswith("Failed to parse inventory"):  # the error that follows omits the cause
                    self._error_lines.append(notice)
            elif line.startswith(("[ERROR]: ", "Origin: ", "ansible-playbook: error: ")):  # omits source excerpts
                self._error_lines.append(line.removeprefix("[ERROR]: "))

    def _handle_task_result(self, data: Mapping[str, Any], outcome: Outcome | Literal["skipped"]) -> TaskFinished:
        name, task_result = data["host"], data.get("res") or {}
        changes = _get_changes(task_result)
        error = _get_error_message(task_result) if outcome in ("failed", "unreachable") else None
        outcome = "changed" if outcome == "ok" and changes else outcome
        if data["task_action"] in _BARRIER_ACTIONS:  # it runs once for all hosts, under the first host's name
            self._barrier_result, self._is_refused = task_result, error is not None
        elif outcome != "skipped" and data["task_action"] != "ansible.builtin.group_by":
            self._hosts[name] = self._merge_task_result(
                self._hosts.get(name, HostResult("ok")), task_result, outcome, error
            )
            self._usage_hints += (
                task_result["msg"] if data["task_action"] == "ansible.builtin.debug" and not error else []
            )
        return TaskFinished(name, data["task"], outcome, changes, error)

    def _merge_task_result(
        self, host: HostResult, task_result: Mapping[str, Any], outcome: Outcome, error: str | None
    ) -> HostResult:
        pending_changes = task_result.get("work", {}).values() if self._is_plan else ()
        changes = (
            *host.changes,
            *_get_changes(task_result),
            *(change for role_changes in pending_changes for change in role_changes),
        )
        status: Outcome = outcome if error else "changed" if changes else "ok"
        findings = tuple(
            dict.fromkeys([*host.findings, *(Finding(**fields) for fields in task_result.get("findings", ()))])
        )
        notices = tuple(dict.fromkeys([*host.notices, *task_result.get("notices", ())]))
        if host.status == "failed":  # the tasks that remove access still run on it
            status, error = "failed", "\n".join(dict.fromkeys(f"{host.error}\n{error or ''}".splitlines()))
        return HostResult(
            "stopped" if task_result.get("waiting") else status, changes, error, notices, findings=findings
        )


def _get_changes(task_result: Mapping[str, Any]) -> tuple[str, ...]:
    return ("reboot",) if task_result.get("rebooted") else tuple(task_result.get("changes", ()))


def _get_error_message(task_result: Mapping[str, Any]) -> str:
    """Return the error in `task_result`, with stderr, which has the only cause if the module failed to start."""
    message = redact_text(f"{task_result.get('msg', '')}\n{task_result.get('module_stderr', '')}".strip())
    return f"{message} {_UNKNOWN_HOST_KEY_FIX}" if "Host key verification failed" in message else message
