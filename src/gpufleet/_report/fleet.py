"""Groups the hosts' diagnoses by stack, finding and end-of-life date for the report page."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any, get_args

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import LAYERS, Check
from ansible_collections.gpufleet.stack.plugins.plugin_utils._compatibility import load_tables

from .._doctor import Condition, HostDiagnosis
from .lifetimes import list_end_of_life_dates

CONDITIONS = get_args(Condition)  # in descending severity

_STATES_BY_SEVERITY = ("failed", "warning", "unchecked")
_END_OF_LIFE_WARNING_DAYS = 183
_COMPONENT_LABELS = {"cuda": "CUDA", "cudnn": "cuDNN", "nccl": "NCCL", "python": "Python"}
_FRAMEWORKS = ("torch", "tensorflow", "jax")


@dataclass
class HostRow:
    """A host's row in the table. Filters match its `tags`, which include the tag of each group that it is in."""

    name: str
    diagnosis: HostDiagnosis
    stack: StackGroup
    tags: list[str] = field(default_factory=list)
    details_index: int = 0  # a value of `FleetReport.details_indexes`

    @property
    def most_severe_check(self) -> Check | None:
        """Return the first check with the most severe state, or None if all checks passed."""
        return next(
            (check for state in _STATES_BY_SEVERITY for check in self.diagnosis.checks if check.state == state), None
        )


@dataclass
class RowGroup:
    """The hosts that have a property in common. `tag` selects them in the page's filter."""

    tag: str
    rows: list[HostRow]

    def add_row(self, row: HostRow) -> None:
        """Add `row` to the group and tag it, unless it is already a member."""
        if self.tag not in row.tags:
            self.rows.append(row)
            row.tags.append(self.tag)


@dataclass
class StackGroup(RowGroup):
    """The hosts that have the same resolved stack."""

    resolved: Mapping[str, Any]

    @property
    def gpus(self) -> str:
        """Return the count and name of each GPU model, for display."""
        counts = Counter(map(load_tables().get_gpu_name, self.resolved.get("gpus", ())))
        description = " + ".join(f"{count} \N{MULTIPLICATION SIGN} {name}" for name, count in counts.items())
        return description or ("No GPU" if self.resolved else "Never seen")

    @property
    def driver(self) -> str:
        """Return the driver version and the kernel module type, for display."""
        return " ".join(filter(None, (self.resolved.get("driver"), self.resolved.get("kernel_modules"))))

    @property
    def components(self) -> Iterator[tuple[str, str]]:
        """Yield the name of each component with its CUDA, Python and framework versions, for display."""
        for subject, component in self.resolved.get("parts", {}).items():
            versions = [f"{label} {component[key]}" for key, label in _COMPONENT_LABELS.items() if key in component]
            pins = (pin for pin in component.get("pip", ()) if re.split(r"[^\w-]", pin)[0] in _FRAMEWORKS)
            yield subject, ", ".join([*versions, *(pin.replace("==", " ") for pin in pins)])


@dataclass
class FindingGroup(RowGroup):
    """The hosts that report the same check, which did not pass."""

    check: Check


@dataclass
class EndOfLifeGroup(RowGroup):
    """The hosts that use one driver branch, distribution or Python version."""

    name: str
    end_of_life: date | None
    remaining_days: int | None

    @property
    def state(self) -> str:
        """Return the check state that determines the color of the date."""
        if self.remaining_days is None:
            return "unchecked"
        if self.remaining_days < 0:
            return "failed"
        return "warning" if self.is_expiring else "passed"

    @property
    def is_expiring(self) -> bool:
        """Return whether the end of life has passed or is less than `_END_OF_LIFE_WARNING_DAYS` days away."""
        return self.remaining_days is not None and self.remaining_days < _END_OF_LIFE_WARNING_DAYS


class FleetReport:
    """The data that the page's template receives as `fleet`."""

    def __init__(self, hosts: Mapping[str, HostDiagnosis], today: date) -> None:
        self._today = today
        self._stacks: dict[str, StackGroup] = {}
        self._finding_groups: dict[Check, FindingGroup] = {}
        self._end_of_life_groups: dict[str, EndOfLifeGroup] = {}
        # Hosts with the same checks and changes share one details template.
        self.details_indexes: dict[tuple[tuple[Check, ...], tuple[str, ...]], int] = {}
        self.rows = [self._build_row(name, hosts[name]) for name in sorted(hosts, key=_get_natural_sort_key)]
        self.tag_counts = Counter(tag for row in self.rows for tag in row.tags)
        self.gpu_count = sum(len(host.resolved.get("gpus", ())) for host in hosts.values())
        self.groups = sorted({group for host in hosts.values() for group in host.groups})

    @property
    def stacks(self) -> list[StackGroup]:
        """Return the stack groups in descending order of host count."""
        return sorted(self._stacks.values(), key=lambda stack: -len(stack.rows))

    @property
    def finding_groups(self) -> list[FindingGroup]:
        """Return the finding groups, ordered by severity, host count and layer."""

        def get_severity_key(group: FindingGroup) -> tuple[int, int, int]:
            return _STATES_BY_SEVERITY.index(group.check.state), -len(group.rows), LAYERS.index(group.check.layer)

        return sorted(self._finding_groups.values(), key=get_severity_key)

    @property
    def end_of_life_groups(self) -> list[EndOfLifeGroup]:
        """Return the end-of-life groups in order of date, with unknown dates last."""
        return sorted(self._end_of_life_groups.values(), key=lambda group: (group.end_of_life or date.max, group.name))

    def _build_row(self, name: str, host: HostDiagnosis) -> HostRow:
        key = json.dumps(host.resolved, sort_keys=True)
        stack = self._stacks.setdefault(key, StackGroup(f"stack-{len(self._stacks)}", [], host.resolved))
        details_index = self.details_indexes.setdefault((host.checks, host.changes), len(self.details_indexes))
        row = HostRow(name, host, stack, [host.condition, *(f"group-{group}" for group in host.groups)], details_index)
        stack.add_row(row)
        for check in host.checks:
            if check.state != "passed":
                new_group = FindingGroup(f"finding-{len(self._finding_groups)}", [], check)
                self._finding_groups.setdefault(check, new_group).add_row(row)
        end_of_life_groups = [self._ensure_end_of_life_group(*entry) for entry in list_end_of_life_dates(host.resolved)]
        for group in end_of_life_groups:
            group.add_row(row)
        status_tags = {
            "drift": bool(host.changes),
            "reboot": any(check.layer == "reboot" and check.state == "warning" for check in host.checks),
            "ending": any(group.is_expiring for group in end_of_life_groups),
        }
        row.tags += [tag for tag, applies in status_tags.items() if applies]
        return row

    def _ensure_end_of_life_group(self, name: str, end_of_life: date | None) -> EndOfLifeGroup:
        remaining_days = (end_of_life - self._today).days if end_of_life else None
        return self._end_of_life_groups.setdefault(
            name, EndOfLifeGroup(f"life-{len(self._end_of_life_groups)}", [], name, end_of_life, remaining_days)
        )


def _get_natural_sort_key(name: str) -> list[str]:
    """Return a sort key for `name` that compares digits numerically, so that node2 precedes node10."""
    return [token.zfill(12) if token.isdigit() else token for token in re.split(r"(\d+)", name)]
