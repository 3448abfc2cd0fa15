"""Original values of the host settings that gpufleet changes, so that each is restored when it is no longer declared.

A scope is one record file, which maps each key to its `original` value and to the values that gpufleet `applied`. A
setting whose current value is not among those was changed by the admin, and is never restored. None means "unset".
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .._utils import filesystem
from . import host_records
from .change import Change
from .host_context import HostContext


@dataclass(frozen=True)
class SettingPlan:
    """The current and the target value of one setting, with its record entries during and after the change."""

    key: str
    current: Any
    target: Any
    pending_entry: dict[str, Any] | None  # stored before the change, and valid whether or not that completes
    final_entry: dict[str, Any] | None

    @property
    def needs_update(self) -> bool:
        """Return whether `current` differs from `target`."""
        return bool(self.current != self.target)


class SettingStore:
    """The record of the original and applied values of the settings in one scope."""

    def __init__(self, scope: str, mode: int = 0o600) -> None:
        self.scope, self._mode = scope, mode
        self.path = get_record_path(scope)
        self.entries: dict[str, dict[str, Any]] = self._read_entries()

    def get_original(self, key: str, current: Any) -> Any:
        """Return the value that `key` would have without gpufleet."""
        entry = self.entries.get(key)
        return entry["original"] if entry and current in entry["applied"] else current

    def assume_applied(self, key: str, value: Any, original: Any) -> None:
        """Treat `value` as applied by gpufleet over `original`, unless `key` has an entry. This writes nothing."""
        self.entries.setdefault(key, {"original": original, "applied": [value]})

    def plan_setting(self, key: str, current: Any, desired: Any) -> SettingPlan:
        """Plan to set `key` to `desired`, or to restore it if `desired` is None."""
        original, entry = self.get_original(key, current), self.entries.get(key)
        if desired is None:
            return SettingPlan(key, current, original, entry, None)
        if entry and current == desired:
            original = entry["original"]
        applied = [desired] if current in (desired, original) else [current, desired]
        return SettingPlan(
            key,
            current,
            desired,
            {"original": original, "applied": applied},
            {"original": original, "applied": [desired]},
        )

    def apply_plans(self, plans: Sequence[SettingPlan], write: Callable[[], object]) -> None:
        """Call `write`, which sets the targets of `plans`, between two updates of the record.

        If `write` returns False, the change is incomplete and the pending entries stay.
        """
        self._update_entries({plan.key: plan.pending_entry for plan in plans})
        if write() is not False:
            self._update_entries({plan.key: plan.final_entry for plan in plans})

    def plan_record_update(self, plans: Iterable[SettingPlan]) -> Iterator[Change]:
        """Yield a change of the record alone, for `plans` that this run does not pass to `apply_plans`."""
        stored = self._read_entries()
        entries = {plan.key: plan.pending_entry if plan.needs_update else plan.final_entry for plan in plans}
        if any(stored.get(key) != entry for key, entry in entries.items()):
            yield Change(f"record the original {self.scope} settings", partial(self._update_entries, entries))

    def _read_entries(self) -> dict[str, dict[str, Any]]:
        return dict(filesystem.read_record(self.path).get("settings", {}))

    def _update_entries(self, updates: dict[str, dict[str, Any] | None]) -> None:
        stored = self._read_entries()
        entries = {key: entry for key, entry in (stored | updates).items() if entry}
        if entries != stored:
            filesystem.write_record(self.path, self._mode, settings=entries)


def get_record_path(scope: str) -> Path:
    """Return the path of the record of `scope`."""
    return host_records.RECORDS_DIRECTORY / "settings" / f"{scope.lower()}.json"


def has_unrecorded_changes(host: HostContext, store: SettingStore) -> bool:
    """Return whether gpufleet 0.2, which recorded no original values, was the last to manage the scope of `store`."""
    return not store.path.exists() and bool(host_records.list_legacy_directories(host.settings.prefix))
