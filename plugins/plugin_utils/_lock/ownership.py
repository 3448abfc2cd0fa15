"""Tracks which inventory uses which entries of a lock directory, so that a run rewrites only its own."""

import hashlib
import os
import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .records import LockRecord

# Owns the entries that predate the ownership file, on behalf of inventories that have not run since.
_UNASSIGNED = "*"
_INVENTORY_SUFFIXES = ("", ".yml", ".yaml", ".ini", ".json", ".toml", ".py", ".sh")
_DIGEST_LENGTH = 12
_DIGEST_SUFFIX = re.compile(rf"#[0-9a-f]{{{_DIGEST_LENGTH}}}$")

type Claims = Mapping[str, Mapping[str, tuple[str, ...]]]  # entry digests by inventory, then by section


@dataclass(frozen=True)
class LockEntry[Key: Hashable, Value: LockRecord | int]:
    """One value in a lock file. Two inventories can lock different values for the same key."""

    key: Key
    value: Value

    @cached_property
    def digest(self) -> str:
        """Return the hash by which a claim refers to this entry."""
        text = self.value.model_dump_json(exclude_defaults=True) if isinstance(self.value, LockRecord) else self.value
        name = self.key if isinstance(self.key, str) else ""  # any other key is a field of the value
        return hashlib.sha256(f"{name} {text}".encode()).hexdigest()[:_DIGEST_LENGTH]


def index_by_key[Key: Hashable, Value: LockRecord | int](entries: Iterable[LockEntry[Key, Value]]) -> dict[Key, Value]:
    """Return the first value of each key in `entries`."""
    values: dict[Key, Value] = {}
    for entry in entries:
        values.setdefault(entry.key, entry.value)
    return values


def decode_mapping[Value: LockRecord | int](mapping: Mapping[str, Value]) -> list[LockEntry[str, Value]]:
    """Return the entries of the stored `mapping`, with the `#DIGEST` suffixes removed from their keys."""
    return [LockEntry(_DIGEST_SUFFIX.sub("", name), value) for name, value in mapping.items()]


def encode_mapping[Value: LockRecord | int](entries: Iterable[LockEntry[str, Value]]) -> dict[str, Value]:
    """Return `entries` as a mapping to store: a key's first value under `KEY`, others under `KEY#DIGEST`."""
    mapping: dict[str, Value] = {}
    for entry in entries:
        mapping[f"{entry.key}#{entry.digest}" if entry.key in mapping else entry.key] = entry.value
    return dict(sorted(mapping.items()))


class LockOwnership:
    """The claims on a lock directory, seen from a run on `inventory_files`.

    A section is one list or mapping of a lock file. A run without `inventory_files`, such as an AWX job, reads every
    entry and records no claim.
    """

    def __init__(self, claims: Claims, directory: Path, inventory_files: Collection[Path]) -> None:
        self._claims = {inventory: dict(sections) for inventory, sections in claims.items()}
        self._directory = directory.resolve()
        self._inventories = sorted({self._get_inventory_name(path) for path in inventory_files})
        others = [name for name in claims if name not in (*self._inventories, _UNASSIGNED)]
        self._deleted = [name for name in others if self._inventories and not self._get_path(name).exists()]
        self._others = [name for name in others if name not in self._deleted]

    @property
    def claims(self) -> Claims:
        """Return the current claims, sorted and without the inventories that claim nothing."""
        return {name: dict(sorted(sections.items())) for name, sections in sorted(self._claims.items()) if sections}

    def select_entries[Key: Hashable, Value: LockRecord | int](
        self, section: str, stored: Sequence[LockEntry[Key, Value]]
    ) -> list[LockEntry[Key, Value]]:
        """Return the entries of `stored` that this run uses in `section`, in order of precedence.

        A renamed inventory inherits the entries of its old name.
        """
        claimed = set(self._get_digests(section, self._claims))
        unclaimed = [entry.digest for entry in stored if entry.digest not in claimed]
        if not self._inventories:
            digests = [*unclaimed, *self._get_digests(section, [*self._others, _UNASSIGNED])]
        else:
            own_digests = self._get_digests(section, self._inventories)
            inherited = self._get_digests(section, self._deleted if own_digests else [*self._deleted, _UNASSIGNED])
            digests = [*own_digests, *inherited, *unclaimed]
        by_digest = {entry.digest: entry for entry in stored}
        return [by_digest[digest] for digest in dict.fromkeys(digests) if digest in by_digest]

    def merge_entries[Key: Hashable, Value: LockRecord | int](
        self, section: str, stored: Sequence[LockEntry[Key, Value]], used: Sequence[LockEntry[Key, Value]]
    ) -> list[LockEntry[Key, Value]] | None:
        """Call `replace_entries` for `section`, but keep this run's unused entries until `used` has a new value."""
        own_entries = self.select_entries(section, stored)
        current = index_by_key(own_entries)
        has_new_value = any(current.get(entry.key) != entry.value for entry in used)
        return self.replace_entries(section, stored, used if has_new_value else own_entries)

    def replace_mapping[Value: LockRecord | int](
        self, section: str, stored: Mapping[str, Value], values: Mapping[str, Value]
    ) -> dict[str, Value]:
        """Return the mapping `stored` of `section`, with this run's entries replaced by `values`."""
        entries = decode_mapping(stored)
        own_entries = self.select_entries(section, entries)
        merged = self.replace_entries(
            section, entries, own_entries if index_by_key(own_entries) == values else decode_mapping(values)
        )
        return dict(stored) if merged is None else encode_mapping(merged)

    def replace_entries[Key: Hashable, Value: LockRecord | int](
        self, section: str, stored: Sequence[LockEntry[Key, Value]], entries: Sequence[LockEntry[Key, Value]]
    ) -> list[LockEntry[Key, Value]] | None:
        """Replace this run's claims in `section` by `entries`.

        Return the new contents of the section, or None if `stored` needs no change.
        """
        digests = [entry.digest for entry in entries]
        if digests != [entry.digest for entry in self.select_entries(section, stored)]:
            self._assign_section(section, stored, dict.fromkeys(self._inventories, digests))
            retained = set(self._get_digests(section, self._claims)).difference(digests)
            merged = [*entries, *(entry for entry in stored if entry.digest in retained)]
            return merged if {entry.digest for entry in merged} != {entry.digest for entry in stored} else None
        if not set(digests).issubset(self._get_digests(section, self._inventories)):
            claims = {name: [*self._get_digests(section, [name]), *digests] for name in self._inventories}
            self._assign_section(section, stored, claims)
        return None

    def _assign_section[Key: Hashable, Value: LockRecord | int](
        self, section: str, stored: Sequence[LockEntry[Key, Value]], claims: Mapping[str, Sequence[str]]
    ) -> None:
        """Record `claims` for `section`, and remove those of deleted inventories.

        The first claim on a section marks its `stored` entries as unassigned.
        """
        if not claims:
            return
        unassigned = self._get_digests(section, [_UNASSIGNED])
        if not self._get_digests(section, self._claims):
            unassigned = [entry.digest for entry in stored]
        self._set_digests(section, _UNASSIGNED, unassigned if self._has_unregistered_inventory() else ())
        for name in (*self._deleted, *claims):
            self._set_digests(section, name, claims.get(name, ()))

    def _has_unregistered_inventory(self) -> bool:
        """Return whether a sibling of this run's inventory files may be an inventory with no claim yet."""
        siblings = (path for name in self._inventories for path in self._get_path(name).parent.glob("[!.]*"))
        candidates = (path for path in siblings if path.suffix in _INVENTORY_SUFFIXES and path.is_file())
        return any(self._get_inventory_name(path) not in (*self._inventories, *self._others) for path in candidates)

    def _get_inventory_name(self, path: Path) -> str:
        """Return `path` relative to the lock directory, so that it is the same in every checkout."""
        return os.path.relpath(path.resolve(), self._directory)

    def _get_path(self, inventory: str) -> Path:
        return (self._directory / inventory).resolve()  # the lock directory may not exist yet

    def _get_digests(self, section: str, inventories: Iterable[str]) -> list[str]:
        return [digest for name in inventories for digest in self._claims.get(name, {}).get(section, ())]

    def _set_digests(self, section: str, inventory: str, digests: Sequence[str]) -> None:
        sections = self._claims.setdefault(inventory, {})
        if digests:
            sections[section] = tuple(dict.fromkeys(digests))
        else:
            sections.pop(section, None)
