"""The result types of a run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ansible_collections.gpufleet.stack.plugins.plugin_utils._findings import Finding, Verdict

from ._events import Outcome

Status = Literal["ok", "failed", "refused", "invalid", "cancelled"]


@dataclass(frozen=True)
class Mistake:
    """A validation error in the declaration, with its source location."""

    variable: str
    message: str
    group: str
    file: str | None
    line: int | None


@dataclass(frozen=True)
class HostResult:
    """The result of a run for one host."""

    status: Outcome | Literal["stopped"]  # stopped: the run ended before this host finished
    changes: tuple[str, ...] = ()  # applied, or pending in a plan or in check mode
    error: str | None = None
    notices: tuple[str, ...] = ()
    verdict: Verdict = "unknown"
    findings: tuple[Finding, ...] = ()
    resolved: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """The result of a run.

    The status `invalid` means an invalid declaration or inventory, and `refused` an incompatible stack. A refused run
    still removes access.
    """

    status: Status
    hosts: Mapping[str, HostResult] = field(default_factory=dict)
    locks: tuple[str, ...] = ()  # changes to the lock files
    mistakes: tuple[Mistake, ...] = ()
    errors: tuple[str, ...] = ()  # printable reasons why the whole run stopped
    usage: tuple[str, ...] = ()  # commands with which users load the installed software

    @property
    def ok(self) -> bool:
        """Return whether `status` is `ok`."""
        return self.status == "ok"

    def as_json(self) -> dict[str, Any]:
        """Return the result as `--json` prints it."""
        return asdict(self)
