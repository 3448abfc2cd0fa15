"""The cache keeps root file systems and image layers between runs. Entries are created atomically."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from tests.harness.lab_state import LAB_HOME, LabState, acquire_lock

CACHE_DIRECTORY = LAB_HOME / "cache"


def ensure_cache_entry(lab_state: LabState, name: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """Return the path of the cache entry for `name` and `recipe`, and create the entry if it is missing.

    `build` must write the entry at the temporary path that it receives.
    """
    entry = CACHE_DIRECTORY / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    with acquire_lock(entry.name):
        if not entry.exists():
            temporary_path = lab_state.directory / f"draft-{entry.name}"  # an incomplete entry is removed with the lab
            build(temporary_path)
            CACHE_DIRECTORY.mkdir(exist_ok=True)
            temporary_path.rename(entry)
    return entry
