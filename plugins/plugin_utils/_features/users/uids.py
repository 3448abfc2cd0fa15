"""Allocates one uid for each user on all hosts, including hosts that are added later."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping

from ....module_utils._facts.host_facts import HostFacts
from .config import UsersConfig

# Above manually created accounts, and within the ranges of both useradd and a rootless container.
_UID_RANGE = range(20000, 60000)


def allocate_uids(
    declarations: Mapping[str, UsersConfig], facts_by_host: Mapping[str, HostFacts], locked_uids: Mapping[str, int]
) -> dict[str, int]:
    """Return each user's uid from `declarations`, else `locked_uids`, else `facts_by_host`, else from the name."""
    declared_uids: dict[str, int] = {}
    # For each local user without a declared uid: the uids by account name of each host that declares the user.
    uid_tables: dict[str, list[Mapping[str, int]]] = defaultdict(list)
    for host, config in sorted(declarations.items()):
        table = facts_by_host[host].uids if host in facts_by_host else {}
        for user in config.users:
            if user.name and user.uid:
                declared_uids.setdefault(user.name, user.uid)
            elif user.name and not user.directory and user.state == "present":
                uid_tables[user.name].append(table)
    uids = {**locked_uids, **declared_uids}
    for name in sorted(uid_tables.keys() - uids.keys()):
        if (uid := _find_existing_uid(name, uid_tables[name])) is not None and uid not in uids.values():
            uids[name] = uid
    used_uids = {*facts.uids.values() for facts in facts_by_host.values()}.union(uids.values())
    for name in sorted(uid_tables.keys() - uids.keys()):
        uids[name] = _derive_uid(name, used_uids)
        used_uids.add(uids[name])
    return uids


def _find_existing_uid(name: str, tables: list[Mapping[str, int]]) -> int | None:
    """Return the most common uid of `name` in `tables` that is free on every host that lacks the account."""
    uid_counts = Counter(table[name] for table in tables if name in table)
    other_tables = [table for table in tables if name not in table]
    free_uids = (uid for uid, _ in uid_counts.most_common() if not any(uid in table.values() for table in other_tables))
    return next(free_uids, None)


def _derive_uid(name: str, used_uids: set[int]) -> int:
    start = zlib.crc32(name.encode())
    candidates = (_UID_RANGE[(start + offset) % len(_UID_RANGE)] for offset in range(len(_UID_RANGE)))
    return next(uid for uid in candidates if uid not in used_uids)
