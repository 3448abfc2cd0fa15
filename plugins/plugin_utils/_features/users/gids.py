"""Allocates one gid for each declared group on all hosts, including hosts that are added later."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

from ....module_utils._facts.host_facts import HostFacts
from ..._findings import Finding
from .config import UsersConfig

_GID_RANGE = range(10000, 20000)  # below the uids that gpufleet allocates, which are also the gids of users' own groups
# Packages create these with a gid of the host's choice. They control devices and privileges, not shared files.
_SYSTEM_GROUP_NAMES = """
    _ssh adm admin audio bluetooth cdrom crontab dialout dip disk docker floppy fuse input kvm libvirt libvirt-qemu lock
    lp lpadmin lxd munge netdev operator plugdev rdma render sambashare scanner sgx shadow slurm ssh ssl-cert staff sudo
    systemd-journal tape tty users uucp vglusers video wheel wireshark www-data
"""


def list_locked_groups(declaration: UsersConfig) -> set[str]:
    """Return the groups of `declaration` that need one gid on all hosts: neither system groups nor users' own."""
    groups = {group for user in declaration.users if user.state == "present" for group in user.groups}
    return groups - set(_SYSTEM_GROUP_NAMES.split()) - {user.name for user in declaration.users}


def allocate_gids(
    declarations: Mapping[str, UsersConfig], facts_by_host: Mapping[str, HostFacts], locked_gids: Mapping[str, int]
) -> dict[str, int]:
    """Return each group's gid from `locked_gids`, else from `facts_by_host`, else derived from its name."""
    gids = dict(locked_gids)
    # For each group without a gid: the gids by group name of each probed host that declares it.
    gid_tables: dict[str, list[Mapping[str, int]]] = defaultdict(list)
    for host, groups in _list_groups_by_host(declarations):
        for group in groups - gids.keys():
            gid_tables[group] += [facts_by_host[host].gids] if host in facts_by_host else []
    used_gids = {gid for facts in facts_by_host.values() for gid in facts.gids.values()} if gid_tables else set()
    for group, tables in sorted(gid_tables.items()):
        existing_gids = Counter(table[group] for table in tables if group in table)
        conflicting_gids = {gid for table in tables for name, gid in table.items() if name != group}
        start = zlib.crc32(group.encode())
        derived_gids = (_GID_RANGE[(start + offset) % len(_GID_RANGE)] for offset in range(len(_GID_RANGE)))
        candidates = chain(
            (gid for gid, _ in existing_gids.most_common() if gid not in conflicting_gids),
            (gid for gid in derived_gids if gid not in used_gids),
        )
        gids[group] = next(gid for gid in candidates if gid not in gids.values())
    return gids


def check_gids(
    declarations: Mapping[str, UsersConfig], facts_by_host: Mapping[str, HostFacts], gids: Mapping[str, int]
) -> Iterator[tuple[str, Finding]]:
    """Yield each host in `facts_by_host` on which a declared group, or its gid in `gids`, has another gid or name."""
    for host, groups in _list_groups_by_host(declarations):
        actual_gids = facts_by_host[host].gids if host in facts_by_host else {}
        for group in sorted(groups):
            gid = gids[group]
            other_group = next((name for name in actual_gids if name != group and actual_gids[name] == gid), None)
            if actual_gids.get(group) == gid or not (group in actual_gids or other_group):
                continue
            if other_group:
                message = f"The locked gid {gid} of group {group} belongs to group {other_group} on this host."
                fix = f"Delete the entry for {group} from the lock file groups.json.txt, and run again on all hosts."
            else:
                actual_gid = actual_gids[group]
                message = (
                    f"Group {group} has gid {actual_gid} on this host, but its locked gid is {gid}. "
                    "On a shared file system, that gives its files to the wrong users."
                )
                fix = (
                    f"Run `groupmod --gid {gid} {group}` there, "
                    f"then `chown -hR --from=:{actual_gid} :{group} DIRECTORY` for each directory of that group, "
                    "and have its members log in again. "
                    "If the hosts share no files, add gid-mismatch to gpufleet_accept."
                )
            is_accepted = "gid-mismatch" in declarations[host].accept
            yield host, Finding("note" if is_accepted else "error", "gid-mismatch", message, fix)


def _list_groups_by_host(declarations: Mapping[str, UsersConfig]) -> Iterator[tuple[str, set[str]]]:
    groups_by_declaration: dict[int, set[str]] = {}  # equivalent hosts share one declaration object
    for host, declaration in declarations.items():
        if id(declaration) not in groups_by_declaration:
            groups_by_declaration[id(declaration)] = list_locked_groups(declaration)
        yield host, groups_by_declaration[id(declaration)]
