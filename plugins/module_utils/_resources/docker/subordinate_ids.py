"""Allocates subordinate ids, to which a rootless daemon maps the non-root users in its containers."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..._utils import filesystem
from ..users.homes import UserHome

SUBORDINATE_ID_COUNT = 65536
_MIN_SUBORDINATE_ID = 30521 * SUBORDINATE_ID_COUNT  # above the id ranges of SSSD and FreeIPA
_ENTRY_PATTERN = re.compile(r"(?m)^([^#:\n]+):(\d+):(\d+)\s*$")
_PASSWD_LOCK_PATH = "/etc/.pwd.lock"  # the lock file of lckpwdf(3)


@dataclass(frozen=True)
class SubordinateIdTable:
    """The contents of /etc/subuid or /etc/subgid, cached at the first access."""

    path: Path

    @cached_property
    def ranges_by_owner(self) -> dict[str, list[range]]:
        """Return the id ranges of each owner, which is a user name or a uid."""
        ranges: dict[str, list[range]] = {}
        for owner, first_id, count in _ENTRY_PATTERN.findall(filesystem.read_regular_file(self.path)):
            ranges.setdefault(owner, []).append(range(int(first_id), int(first_id) + int(count)))
        return ranges

    def list_user_ranges(self, home: UserHome) -> list[range]:
        """Return the id ranges of `home.user`, listed by name or by uid."""
        return [*self.ranges_by_owner.get(home.user, ()), *self.ranges_by_owner.get(str(home.uid), ())]

    def has_sufficient_ids(self, home: UserHome) -> bool:
        """Return whether `home.user` has at least `SUBORDINATE_ID_COUNT` ids in total."""
        return sum(map(len, self.list_user_ranges(home))) >= SUBORDINATE_ID_COUNT

    def find_free_range(self, used_ids: Collection[int]) -> range:
        """Return the first range that overlaps no existing range and contains none of `used_ids`."""
        used_ranges = [id_range for ranges in self.ranges_by_owner.values() for id_range in ranges]
        used_ranges += [range(used_id, used_id + 1) for used_id in used_ids]
        first_id = _MIN_SUBORDINATE_ID
        for id_range in sorted(used_ranges, key=lambda id_range: id_range.start):
            if id_range.start < first_id + SUBORDINATE_ID_COUNT:
                first_id = max(first_id, id_range.stop)
        return range(first_id, first_id + SUBORDINATE_ID_COUNT)


def uses_directory_service() -> bool:
    """Return whether nsswitch.conf delegates subordinate ids to a source other than the local files."""
    return bool(re.search(r"(?m)^subid:\s*(?!files\b)\w", filesystem.read_regular_file(Path("/etc/nsswitch.conf"))))


def ensure_subordinate_ids(path: Path, home: UserHome, used_ids: Collection[int]) -> None:
    """Add a range that excludes `used_ids` to the table at `path`, unless `home.user` has enough ids.

    The file is edited directly, since usermod supports only local accounts.
    """
    with open(os.open(_PASSWD_LOCK_PATH, os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock_file:
        fcntl.lockf(lock_file, fcntl.LOCK_EX)
        if not (table := SubordinateIdTable(path)).has_sufficient_ids(home):
            lines = [
                *filesystem.read_regular_file(path).splitlines(),
                f"{home.user}:{table.find_free_range(used_ids).start}:{SUBORDINATE_ID_COUNT}",
            ]
            filesystem.write_file(path, "\n".join(lines) + "\n")
