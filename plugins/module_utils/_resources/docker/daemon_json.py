"""Plans the keys of daemon.json. Each leaf is one host setting, whose key is its JSON-encoded path."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._core.original_values import SettingPlan, SettingStore
from ..._utils import filesystem
from ..._utils.json_settings import read_json_settings


def plan_daemon_json_keys(
    store: SettingStore, current: dict[str, Any], settings: dict[str, Any], defaults: dict[str, Any], restore: bool
) -> list[SettingPlan]:
    """Return the plans that merge `settings` into `current`, the contents of daemon.json.

    `defaults` apply where the admin set no value. With `restore`, all other keys in `store` get their original values.
    """
    declared_values, default_values = dict(_flatten_settings(settings)), dict(_flatten_settings(defaults))
    plans = []
    for key in {**default_values, **declared_values, **(store.entries if restore else {})}:
        value, desired = _get_value(current, key), declared_values.get(key)
        if desired is None and key in default_values:
            if value is not None and not restore:
                continue
            desired = default_values[key] if store.get_original(key, value) is None else None
        if key in store.entries or desired not in (None, value):
            plans.append(store.plan_setting(key, value, desired))
    return plans


def import_legacy_changes(store: SettingStore, path: Path, backup_path: Path, desired: dict[str, Any]) -> None:
    """Take the original values of the `desired` keys from the backup, which gpufleet 0.2 made if `path` existed."""
    current, backup = read_json_settings(path), read_json_settings(backup_path)
    if filesystem.read_regular_file(path) == format_settings(current) or backup_path.exists():
        for key, value in _flatten_settings(desired):
            if _get_value(current, key) == value:
                store.assume_applied(key, value, _get_value(backup, key))


def apply_targets(current: dict[str, Any], plans: Sequence[SettingPlan]) -> dict[str, Any]:
    """Return the settings `current` with the target value of each of `plans`."""
    for plan in plans:
        if plan.needs_update:
            current = _replace_value(current, json.loads(plan.key), plan.target)
    return current


def is_runtime_removal(plan: SettingPlan) -> bool:
    """Return whether `plan` removes a key below `runtimes`."""
    return plan.needs_update and plan.target is None and json.loads(plan.key)[0] == "runtimes"


def format_settings(settings: dict[str, Any]) -> str:
    """Return `settings` as the text of daemon.json."""
    return json.dumps(settings, indent=2) + "\n"


def _flatten_settings(settings: dict[str, Any], key_path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, (*key_path, name))
        else:
            yield json.dumps([*key_path, name]), value


def _get_value(settings: Any, key: str) -> Any:
    for name in json.loads(key):
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings


def _replace_value(settings: Any, key_path: Sequence[str], value: Any) -> dict[str, Any]:
    """Return a copy of `settings` with `value` at `key_path`. None removes the key, and parents that become empty."""
    result, name = dict(settings) if isinstance(settings, dict) else {}, key_path[0]
    result[name] = (_replace_value(result.get(name), key_path[1:], value) or None) if key_path[1:] else value
    if result[name] is None:
        del result[name]
    return result
