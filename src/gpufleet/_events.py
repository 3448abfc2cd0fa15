"""The events that a run passes to the `on_event` callback."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["ok", "changed", "failed", "unreachable"]


@dataclass(frozen=True)
class TaskStarted:
    """A task has started on a host."""

    host: str
    task: str


@dataclass(frozen=True)
class Progress:
    """A progress update, sent every few seconds during a long task such as a download."""

    host: str
    text: str


@dataclass(frozen=True)
class TaskFinished:
    """A task has finished on a host."""

    host: str
    task: str
    outcome: Outcome | Literal["skipped"]
    changes: tuple[str, ...] = ()
    error: str | None = None


@dataclass(frozen=True)
class Notice:
    """A warning, from gpufleet or from Ansible."""

    text: str


Event = TaskStarted | Progress | TaskFinished | Notice
