"""Selects users: declared accounts, and members of directory service groups, which only the host can resolve."""

from __future__ import annotations

import grp
import os
import pwd
from dataclasses import dataclass, field
from functools import cache

from ..._core.host_context import HostContext
from ..._utils.formatting import format_truncated_list
from ..._utils.serialization import store_as
from . import homes


@dataclass(frozen=True)
class UserSelector:
    """A set of users, given by name or by directory service group."""

    users: tuple[str, ...] = ()
    """The local accounts. An earlier step of the run may have yet to create them."""
    directory_users: tuple[str, ...] = ()
    """The accounts that come from the directory service."""
    directory_groups: tuple[str, ...] = ()
    """The directory service groups whose members are selected."""
    excluded_users: tuple[str, ...] = field(default=(), metadata=store_as("excluded"))
    """The group members to exclude, because their own entry overrides that of the group."""

    def __bool__(self) -> bool:
        return bool(self.users or self.directory_users or self.directory_groups)


def resolve_users(host: HostContext, selector: UserSelector) -> list[str]:
    """Return the distinct users of `selector`. A user or group that cannot be resolved is skipped with a notice."""
    names = [name for name in selector.directory_users if _check_directory_user(host, name)]
    for group in selector.directory_groups:
        names += [name for name in _list_group_members(host, group) if name not in selector.excluded_users]
    return list(dict.fromkeys([*selector.users, *names]))


def resolve_users_with_homes(host: HostContext, selector: UserSelector) -> list[str]:
    """Return the users of `selector`, except directory service users whose home does not exist yet.

    Such a home is created or mounted at the user's first login.
    """
    names = resolve_users(host, selector)
    users_without_home = [name for name in names if name not in selector.users and not _has_home(name)]
    if users_without_home:
        host.notices.append(
            f"There is no home yet for {format_truncated_list(users_without_home)}. Run again after their first login."
        )
    return [name for name in names if name not in users_without_home]


def check_directory_user_home(host: HostContext, user: str) -> bool:
    """Return whether the directory service `user` has a home on this host. If not, add a notice."""
    return bool(resolve_users_with_homes(host, UserSelector(directory_users=(user,))))


def _check_directory_user(host: HostContext, name: str) -> bool:
    if not (home := homes.find_home(name)):
        host.notices.append(f"The directory service has no user {name}, or does not respond. This run skips the user.")
    return bool(home)


def _list_group_members(host: HostContext, name: str) -> list[str]:
    try:
        group = grp.getgrnam(name)
    except KeyError:
        host.notices.append(
            f"The directory service has no group {name}, or does not respond. This run skips its members."
        )
        return []
    return sorted(filter(homes.find_home, {*group.gr_mem, *_get_primary_members_by_gid().get(group.gr_gid, ())}))


@cache
def _get_primary_members_by_gid() -> dict[int, list[str]]:
    """Return the users by primary gid, since `gr_mem` lists only supplementary members."""
    members: dict[int, list[str]] = {}
    for account in pwd.getpwall():
        members.setdefault(account.pw_gid, []).append(account.pw_name)
    return members


def _has_home(name: str) -> bool:
    home = homes.find_home(name)
    return bool(home and os.path.isdir(home.path))
