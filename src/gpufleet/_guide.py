"""Implements `guide`, which writes the guide for a site's users."""

import os
from dataclasses import dataclass, replace
from typing import Unpack

from ._options import InventorySources, Options
from ._results import Result
lazy from ._runner import run_playbook


@dataclass(frozen=True)
class Guide(Result):
    """The result of `guide`."""

    written: tuple[str, ...] = ()  # the files that were missing or out of date


def guide(
    inventory: InventorySources = None, output: str | os.PathLike[str] = "guide", **options: Unpack[Options]
) -> Guide:
    """Write `guide.md`, `guide.html` and the users' SSH configuration for `inventory` to the directory `output`.

    No host is contacted.
    """
    options["variables"] = {**options.get("variables", {}), "guide_output": os.path.abspath(output)}
    result = run_playbook("guide", inventory, [], options)
    written = tuple(change.removeprefix("write ") for change in result.locks)
    return Guide(**vars(replace(result, locks=())), written=written)
