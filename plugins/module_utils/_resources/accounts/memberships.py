"""Resolves and changes the memberships of local groups."""

from __future__ import annotations

import grp
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._utils.errors import RecoverableError
from ..users import selection
from ..users.account_spec import AccountSpec
from ..users.account_state import AccountState, read_local_groups
from ..users.selection import UserSelector

Membership = tuple[str, str]  # user name, group name


@dataclass(frozen=True)
class DesiredMemberships:
    """The memberships that the declaration requires and forbids, with directory service groups expanded."""

    required: dict[Membership, str]
    """The directory service group that grants each membership, or "" if the user's own entry does."""
    forbidden: set[Membership]
    rootless_users: set[str]


def resolve_memberships(
    host: HostContext, account_state: AccountState, accounts: Sequence[AccountSpec]
) -> DesiredMemberships:
    """Return the memberships that `accounts` declare, with directory service groups expanded.

    A user's own entry overrides those of their groups, and a group that grants a membership overrides one that forbids
    it.
    """
    users = [account for account in accounts if account.kind != "directory_group"]
    disabled_users = {account.name for account in users if account.state != "present"}
    directory_groups = [
        account
        for account in accounts
        if account.kind == "directory_group" and (account.groups or account.forbidden_groups)
    ]
    group_members = [
        (account, user)
        for account in directory_groups
        for user in selection.resolve_users(host, UserSelector(directory_groups=(account.name,)))
        if user not in disabled_users
    ]
    # A recorded membership is removed here only if the user has left a directory service group that still grants it.
    # In `sources`, None marks a forbidden membership, and a later update overrides an earlier one.
    resolved_grants = {
        (account.name, group)
        for account in directory_groups
        if find_gid(account.name) is not None
        for group in account.groups
    }
    sources: dict[Membership, str | None] = {
        (user, group): None
        for user, group, source in account_state.derived_memberships
        if (source, group) in resolved_grants
    }
    sources |= {(user, group): None for account, user in group_members for group in account.forbidden_groups}
    sources |= {(user, group): account.name for account, user in group_members for group in account.groups}
    rootless_users = {user for account, user in group_members if account.is_rootless}
    for account in users:
        sources |= {(account.name, group): None for group in account.forbidden_groups}
        sources |= {(account.name, group): "" for group in account.groups if account.state == "present"}
        if account.is_rootless:
            rootless_users.add(account.name)
        elif account.forbidden_groups:
            rootless_users.discard(account.name)
    return DesiredMemberships(
        required={membership: source for membership, source in sources.items() if source is not None},
        forbidden={membership for membership, source in sources.items() if source is None},
        rootless_users=rootless_users,
    )


def plan_membership_additions(
    host: HostContext, account_state: AccountState, accounts: Sequence[AccountSpec], skipped_users: Collection[str]
) -> Iterator[Change]:
    """Yield a change for each missing membership that `accounts` require, except those of `skipped_users`."""
    groups = read_local_groups()
    gids = {group: gid for account in accounts for group, gid in account.gids.items()}
    for (user, group), source in resolve_memberships(host, account_state, accounts).required.items():
        if user in skipped_users or user in groups.get(group, ()):
            continue
        if group in groups or find_gid(group) is None or user not in grp.getgrnam(group).gr_mem:
            add_member = partial(_add_member, host, account_state, (user, group), source, gids.get(group))
            yield Change(f"add {user} to group {group}", add_member)


def find_gid(group: str) -> int | None:
    """Return the gid of `group`, or None if the group cannot be resolved."""
    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        return None


def remove_member(host: HostContext, account_state: AccountState, user: str, group: str) -> None:
    """Remove `user` from the local `group`, and the membership from `account_state`."""
    host.run_command(["gpasswd", "--delete", user, group])
    remaining = [entry for entry in account_state.derived_memberships if entry[:2] != [user, group]]
    if remaining != account_state.derived_memberships:
        account_state.derived_memberships = remaining
        account_state.save_record()


def _add_member(
    host: HostContext, account_state: AccountState, membership: Membership, source: str, gid: int | None
) -> None:
    user, group = membership
    if source and [user, group, source] not in account_state.derived_memberships:
        account_state.derived_memberships.append([user, group, source])
        account_state.save_record()
    if find_gid(group) is None:
        _create_group(host, group, gid)
    elif group not in read_local_groups():
        raise RecoverableError("the group comes from the directory service. Add the user there.")
    host.run_command(["gpasswd", "--add", user, group])


def _create_group(host: HostContext, group: str, gid: int | None) -> None:
    if gid is not None:
        with suppress(KeyError):
            raise RecoverableError(
                f"its locked gid {gid} belongs to group {grp.getgrgid(gid).gr_name} on this host. "
                f"Set a gid for {group} that is free on all hosts in the lock file groups.json.txt."
            )
    host.run_command(["groupadd", "--system" if gid is None else f"--gid={gid}", group])
