"""The amazon.aws module calls of a run. Check mode reports the same list that a real run executes."""

from dataclasses import dataclass, field
from typing import Any, Literal

type Ec2ResourceKind = Literal["key_pairs", "security_groups", "instances"]


class Ec2Error(Exception):
    """An error that stops the run before any resource changes. Its message gives the cause and the fix."""


@dataclass
class Ec2CallPlan:
    """The module arguments by resource kind, with the change summaries and notices to display."""

    calls: dict[str, list[dict[str, Any]]] = field(
        default_factory=lambda: {"key_pairs": [], "security_groups": [], "instances": []}
    )
    changes: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def add_call(self, kind: Ec2ResourceKind, summary: str, **arguments: Any) -> None:
        """Append a module call with `arguments` for a resource of `kind`, and record `summary` as a change."""
        self.calls[kind].append({"summary": summary, **arguments})
        self.changes.append(summary)
