"""The record of the access that each inventory declares on this host, and of the part that gpufleet granted."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..._core import host_records
from ..._facts.host_facts import RECORDS_DIRECTORY
from ..._utils import filesystem

_RECORD_PATH = RECORDS_DIRECTORY / "grants.json"

GrantKind = Literal[
    "account", "password", "ssh_key", "group", "directory_group", "rootless", "ngc_credential", "registry_credential"
]


class Grant(NamedTuple):
    """One unit of access that a user or a directory service group has on this host."""

    kind: GrantKind
    user: str  # for a directory_group, that group
    value: str = ""  # the key's base64 field, the local group, or the registry and the user name there


@dataclass(frozen=True)
class GrantRecord:
    """The contents of grants.json."""

    # By site id: the declared grants, and the undeclared ones whose revocation is incomplete.
    grants_by_site: dict[str, frozenset[Grant]] = field(default_factory=dict)
    # The keys, memberships and credentials that gpufleet created, each with the digests of the secrets that it wrote.
    managed_grants: dict[Grant, frozenset[str]] = field(default_factory=dict)
    # Whether gpufleet 0.2, which recorded no grants, configured this host.
    is_legacy_host: bool = False


def has_grant_record() -> bool:
    """Return whether this host has a grant record."""
    return _RECORD_PATH.exists()


def read_grant_record(prefix: str) -> GrantRecord:
    """Read the host's grant record. Without one, check `prefix` for the state directory of gpufleet 0.2."""
    if not (record := filesystem.read_record(_RECORD_PATH)):
        return GrantRecord(is_legacy_host=bool(host_records.list_legacy_directories(prefix)))
    return GrantRecord(
        grants_by_site={site_id: frozenset(Grant(*row) for row in rows) for site_id, rows in record["sites"].items()},
        managed_grants={Grant(*row): frozenset(digests) for row, digests in record["managed"]},
        is_legacy_host=record["is_legacy_host"],
    )


def write_grant_record(record: GrantRecord) -> None:
    """Write `record` to a file that only root can read."""
    filesystem.write_record(
        _RECORD_PATH,
        0o600,
        sites={site_id: sorted(grants) for site_id, grants in record.grants_by_site.items()},
        managed=sorted((grant, sorted(digests)) for grant, digests in record.managed_grants.items()),
        is_legacy_host=record.is_legacy_host,
    )
