"""Locks the gid of each group and the revisions of the declared access."""

import hashlib
import os
import uuid
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import Field

from .files import read_lock_file, write_lock_files
from .records import LOCK_FORMAT_VERSION, LockRecord
from .store import USERS_FILE

GRANTS_FILE = "grants.json.txt"
GROUPS_FILE = "groups.json.txt"


class GroupsFile(LockRecord):
    """The contents of the lock file that stores gids by group name."""

    format: int
    gids: dict[str, int] = Field(default={})


class GrantsFile(LockRecord):
    """The contents of the lock file that stores the revision history of the declared access."""

    format: int
    lock_id: str = ""  # identifies this lock directory across all its checkouts
    inventories: dict[str, str] = Field(default={})  # the access digest, by relative inventory path
    revisions: tuple[str, ...] = ()  # oldest first
    merged_site_ids: tuple[str, ...] = ()  # the other inventories whose grants were merged into these


class AccessLockStore:
    """The access locks in `directory`.

    Changes stay in memory until `save_files`. A `read_only` store adds no revision and is never written.
    """

    def __init__(self, directory: Path, *, read_only: bool) -> None:
        self.directory, self._read_only = directory, read_only
        self.has_locked_users = (directory / USERS_FILE).exists()
        self.stored_groups = self.groups = read_lock_file(directory / GROUPS_FILE, GroupsFile)
        self.stored_grants = self.grants = read_lock_file(directory / GRANTS_FILE, GrantsFile)

    def has_inventory(self, path: str) -> bool:
        """Return whether `path`, relative to the lock directory, still exists."""
        return os.path.exists(os.path.normpath(self.directory / path))

    def lock_gids(self, gids: Mapping[str, int]) -> None:
        """Add `gids` to the lock. Existing entries are never removed, since files may still have that gid."""
        self.groups = GroupsFile(format=LOCK_FORMAT_VERSION, gids=dict(sorted((self.groups.gids | dict(gids)).items())))

    def lock_revision(
        self,
        inventories: Mapping[str, str],
        superseded_revisions: Iterable[str] = (),
        merged_site_ids: Collection[str] = (),
    ) -> None:
        """Append a revision if the digest of one of `inventories` has changed, or another argument is given.

        A revision is derived from its predecessor, so two checkouts that make the same change agree on it.
        """
        stored = self.stored_grants
        superseded = sorted(set(superseded_revisions))
        if self._read_only or not (superseded or merged_site_ids or inventories.items() - stored.inventories.items()):
            return
        existing = {path: digest for path, digest in stored.inventories.items() if self.has_inventory(path)}
        digests = dict(sorted((existing | dict(inventories)).items()))
        history = tuple(dict.fromkeys([*stored.revisions, *superseded]))
        revision = hashlib.sha256(repr((history[-1:], digests)).encode()).hexdigest()[:16]
        self.grants = GrantsFile(
            format=LOCK_FORMAT_VERSION,
            lock_id=stored.lock_id or uuid.uuid4().hex,
            inventories=digests,
            revisions=(*history, revision),
            merged_site_ids=tuple(sorted({*stored.merged_site_ids, *merged_site_ids})),
        )

    def list_pending_files(self) -> dict[Path, LockRecord]:
        """Return the changed files, merged with concurrent writes from runs on other inventories."""
        files: dict[Path, LockRecord] = {}
        if self.groups != self.stored_groups and not self._read_only:
            self.lock_gids(read_lock_file(self.directory / GROUPS_FILE, GroupsFile).gids)
            files[self.directory / GROUPS_FILE] = self.groups
        if self.grants != self.stored_grants:
            if (current := read_lock_file(self.directory / GRANTS_FILE, GrantsFile)) != self.stored_grants:
                changed_digests = dict(self.grants.inventories.items() - self.stored_grants.inventories.items())
                self.grants = GrantsFile(
                    format=LOCK_FORMAT_VERSION,
                    lock_id=current.lock_id or self.grants.lock_id,
                    inventories=dict(sorted((current.inventories | changed_digests).items())),
                    revisions=tuple(dict.fromkeys([*current.revisions, *self.grants.revisions])),
                    merged_site_ids=tuple(sorted({*current.merged_site_ids, *self.grants.merged_site_ids})),
                )
            files[self.directory / GRANTS_FILE] = self.grants
        return files

    def save_files(self) -> None:
        """Write the changed files."""
        write_lock_files(self.directory, self.list_pending_files)
