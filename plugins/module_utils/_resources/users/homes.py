"""Runs operations in a user's home directory with that user's privileges.

This works on root-squashed file systems, and a symlink in the home cannot redirect a privileged write.
"""

from __future__ import annotations

import errno
import os
import pwd
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._utils.errors import HomeDirectoryError, HostError, RecoverableError

# The paths that distributions assign to accounts that have no home directory.
_PLACEHOLDER_PATHS = frozenset(map(Path, ("", "/", "/nonexistent", "/dev/null", "/var/empty", "/run/nologin", "/sbin")))
# JSON in a home may have any structure, and before Python 3.13 a symlink loop raises RuntimeError.
_HOME_ERRORS = (HostError, OSError, ValueError, TypeError, AttributeError, RuntimeError)


@dataclass(frozen=True)
class UserHome:
    """A user's name, ids and home directory."""

    user: str
    uid: int
    gid: int
    path: Path

    @property
    def is_placeholder(self) -> bool:
        """Return whether `path` indicates that the account has no home directory."""
        return self.path in _PLACEHOLDER_PATHS or self.path.parts[1:2] == ("nonexistent",)

    def describe_full_disk(self) -> str:
        """Return the error message for ENOSPC in this home directory."""
        return f"the file system of {self.path} is full. Free some space, and run again."

    @contextmanager
    def switch_to_user(self) -> Iterator[None]:
        """Run the block with the user's effective ids and groups.

        An error in the block becomes a `HomeDirectoryError`, except ENOSPC, which becomes a `RecoverableError`.
        """
        original_groups, original_gid = os.getgroups(), os.getegid()
        os.setgroups(_get_group_ids(self.user, self.gid))
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        except _HOME_ERRORS as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # unlike EDQUOT, not specific to the user
                raise RecoverableError(self.describe_full_disk()) from error
            raise HomeDirectoryError(error) from error
        finally:
            os.seteuid(os.getuid())
            os.setegid(original_gid)
            os.setgroups(original_groups)


@cache
def _get_group_ids(user: str, gid: int) -> list[int]:
    """Return all gids of `user`: a parent of the home may be accessible only to a supplementary group."""
    return os.getgrouplist(user, gid)


def find_home(user: str) -> UserHome | None:
    """Return the home of `user`, or None if the account cannot be resolved."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        return None
    return UserHome(user, account.pw_uid, account.pw_gid, Path(account.pw_dir))


def require_home(user: str) -> UserHome:
    """Return the home of `user`. Raise `HostError` if the account cannot be resolved."""
    if not (home := find_home(user)):
        raise HostError(f"there is no account {user}. Apply the role gpufleet.stack.users to create it.")
    return home


HomePlanner = Callable[[UserHome], Iterable[Change]]


def plan_home_changes(host: HostContext, user: str, planner: HomePlanner, summary: str) -> Iterator[Change]:
    """Yield the changes that `planner` finds in the home of `user`. Both planning and applying run as that user.

    If an earlier step has yet to create the account, yield one change named `summary` that plans and applies later.
    """
    home = find_home(user)
    if not home:
        yield Change(summary, partial(_apply_home_changes, user, planner))
        return
    if home.is_placeholder:
        host.notices.append(f"Could not {summary}: the account has no home directory (it is set to {home.path}).")
        return
    try:
        with home.switch_to_user():
            changes = list(planner(home))
    except HomeDirectoryError as error:
        host.notices.append(f"Could not {summary}: {error}")
        return
    yield from (replace(change, apply=partial(_apply_change_as_user, home, change)) for change in changes)


def _apply_home_changes(user: str, planner: HomePlanner) -> None:
    home = require_home(user)
    with home.switch_to_user():
        if not os.path.lexists(home.path):
            return  # the failure to create the home has already been reported
        for change in planner(home):
            change.apply()


def _apply_change_as_user(home: UserHome, change: Change) -> None:
    with home.switch_to_user():
        if os.path.lexists(home.path):  # otherwise the failure to create it has already been reported
            change.apply()
