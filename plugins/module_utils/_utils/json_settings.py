"""Reads and merges JSON configuration files that admins and other programs also edit."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .errors import HostError


def read_json_settings(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or {} if the file is missing or empty."""
    try:
        settings = json.loads((path.read_text(encoding="utf-8-sig") if path.is_file() else "").strip() or "{}")
    except ValueError as error:
        raise HostError(f"{path} is not valid JSON ({error}). Fix it, and run again.") from error
    if not isinstance(settings, dict):
        raise HostError(f"{path} is not a JSON object: got {type(settings).__name__}. Fix it, and run again.")
    return settings


def merge_settings(current: Any, desired: Any) -> Any:
    """Return `current` with `desired` merged in. Dictionaries merge recursively, and other values are replaced."""
    if isinstance(current, dict) and isinstance(desired, dict):
        return current | {key: merge_settings(current.get(key), value) for key, value in desired.items()}
    return desired
