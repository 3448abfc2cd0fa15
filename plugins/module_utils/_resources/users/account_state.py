"""Reads the host's local account databases, and records the changes that gpufleet made to them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from ..._core import host_records
from ..._utils.serialization import deserialize, serialize, store_as

ACCOUNT_RECORD_NAME = "accounts.json"
LOCKED_EXPIRY_DATE = "1"  # expires the account: locking only the password would leave SSH keys working


@dataclass(frozen=True)
class ShadowEntry:
    """The fields of an /etc/shadow entry that determine whether the account is locked."""

    password_hash: str = field(default="", repr=False)
    expiry_date: str = ""  # in days since 1970

    @property
    def is_locked(self) -> bool:
        """Return whether the password is locked and the account has `LOCKED_EXPIRY_DATE`."""
        return self.expiry_date == LOCKED_EXPIRY_DATE and self.password_hash.startswith("!")


@dataclass
class AccountState:
    """The persistent record of account changes. A step that is not idempotent is recorded before it runs."""

    prefix: str
    """The prefix in which gpufleet 0.2 stored this record. This field is not stored."""
    created_users: list[str] = field(default_factory=list, metadata=store_as("made"))
    """The accounts that gpufleet created."""
    directory_users: list[str] = field(default_factory=list, metadata=store_as("directory"))
    """The users that an earlier run found in the directory service."""
    password_digests: dict[str, str] = field(default_factory=dict, metadata=store_as("passwords"))
    """The digest of the declared password hash that was last set, by user."""
    locked_users: dict[str, str] = field(default_factory=dict, metadata=store_as("locked"))
    """The expiry date that each locked user had before the lock."""
    manually_locked_users: list[str] = field(default_factory=list, metadata=store_as("hand_locked"))
    """The `locked_users` whose password was already locked."""
    derived_memberships: list[list[str]] = field(default_factory=list, metadata=store_as("joined"))
    """The user, the local group, and the directory service group that granted the membership."""
    held_job_ids: dict[str, list[str]] = field(default_factory=dict, metadata=store_as("held_jobs"))
    """The ids of the Slurm jobs that gpufleet held, by locked user."""

    @classmethod
    def read_record(cls, prefix: str) -> AccountState:
        """Read the host's record, including any copy that gpufleet 0.2 left in `prefix`."""
        return deserialize(cls, {"prefix": prefix, **host_records.read_host_record(prefix, ACCOUNT_RECORD_NAME)})

    def clear_lock(self, user: str) -> None:
        """Remove the lock entries of `user`, without saving the record."""
        self.locked_users.pop(user, None)
        self.manually_locked_users = [name for name in self.manually_locked_users if name != user]

    def save_record(self) -> None:
        """Write this state to the host's record."""
        record = serialize(self)
        host_records.write_host_record(record.pop("prefix"), ACCOUNT_RECORD_NAME, **record)


def compute_password_digest(password_hash: str) -> str:
    """Return the value of `AccountState.password_digests` for `password_hash`."""
    return hashlib.sha256(password_hash.encode()).hexdigest()


def read_local_groups() -> dict[str, list[str]]:
    """Return the members of each group in /etc/group. NSS would also return directory service groups."""
    return {row[0]: row[3].split(",") for row in _read_rows("/etc/group") if row[3:]}


def read_shadow_entries() -> dict[str, ShadowEntry]:
    """Return the entries of /etc/shadow by user name."""
    return {row[0]: ShadowEntry(row[1], row[7]) for row in _read_rows("/etc/shadow") if row[7:]}


def get_linger_path(user: str) -> Path:
    """Return the file whose existence makes logind keep the services of `user` running after logout."""
    return Path("/var/lib/systemd/linger", user.replace("\\", "\\\\"))


def _read_rows(path: str) -> list[list[str]]:
    return [line.split(":") for line in Path(path).read_text(encoding="utf-8", errors="replace").splitlines()]
