"""The results of diagnostic checks, and the order of their layers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

CheckState = Literal["passed", "warning", "failed", "unchecked"]

# Each layer depends on the preceding ones, so the first failure is the most likely cause of the others.
LAYERS = (
    "connection",
    "disks",
    "bus",
    "driver",
    "xid",
    "ecc",
    "fabric",
    "cuda",
    "nccl",
    "infiniband",
    "gpudirect",
    "nccl-nodes",
    "cdi",
    "docker",
    "envs",
    "images",
    "logins",
    "slurm",
    "plan",
    "drift",
    "reboot",
)


@dataclass(frozen=True)
class Check:
    """The result of one check in one layer."""

    state: CheckState
    message: str
    fix: str = ""
    layer: str = ""

    def __str__(self) -> str:
        return f"{self.layer}: {self.message} {self.fix}".rstrip()


def sort_checks(checks: Iterable[Check]) -> list[Check]:
    """Return `checks` in the order of LAYERS."""
    return sorted(checks, key=lambda check: LAYERS.index(check.layer))


def find_first_failure(checks: Iterable[Check]) -> Check | None:
    """Return the failed check of the lowest layer in `checks`, or None."""
    return next((check for check in sort_checks(checks) if check.state == "failed"), None)


class CannotCheckError(Exception):
    """Aborts a layer, which is then reported as unchecked with this message as the reason."""
