"""Looks up the dates on which a host's driver branch, distribution and Python versions stop getting security fixes."""

import csv
from collections.abc import Iterator, Mapping
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Any

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.versions import (
    get_major_minor,
    matches_version_prefix,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._compatibility import load_tables


def list_end_of_life_dates(resolved: Mapping[str, Any]) -> Iterator[tuple[str, date | None]]:
    """Yield the name of each component in the stack `resolved`, with its end-of-life date or None if it is unknown."""
    if driver := resolved.get("driver"):
        branch = driver.partition(".")[0]
        rows = (row for row in load_tables().branches if str(row.branch) == branch)
        yield f"Driver {branch}", next((row.end_of_life for row in rows), None)
    if system := resolved.get("os"):
        name, _, version = system.rpartition("-")
        yield system, _find_end_of_life(name, version)
    for component in resolved.get("parts", {}).values():
        if python := component.get("python"):
            yield f"Python {get_major_minor(python)}", _find_end_of_life("python", python)


def _find_end_of_life(component: str, version: str) -> date | None:
    rows = (
        row
        for row in _load_lifetime_table()
        if row["part"] == component and matches_version_prefix(version, row["version"])
    )
    return next((date.fromisoformat(row["end_of_life"]) for row in rows), None)


@cache
def _load_lifetime_table() -> list[dict[str, str]]:
    """Load lifetimes.csv.

    The dates are from endoflife.date, as of August 2026. Debian's dates are those of its long-term support.
    """
    return list(csv.DictReader(files(__package__).joinpath("lifetimes.csv").read_text(encoding="utf-8").splitlines()))
