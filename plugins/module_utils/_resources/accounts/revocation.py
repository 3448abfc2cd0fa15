"""Revokes access: SSH keys, group memberships, logins and accounts. It deletes no user data."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._facts.host_facts import read_local_uids
from ..._utils.errors import HostError
from ..._utils.formatting import format_truncated_list
from ..docker import rootless
from ..ssh import key_revocation
from ..ssh.authorized_keys import get_key_body
from ..ssh.sshd_config import SshdConfig
from ..users import homes
from ..users.account_spec import AccountSpec
from ..users.account_state import AccountState, read_local_groups, read_shadow_entries
from ..users.homes import UserHome
from . import lockout, memberships, retained_access
from .memberships import Membership
from .slurm_holds import SlurmQueue


def get_connection_user() -> str:
    """Return the name of the user that Ansible connects as."""
    return os.environ.get("SUDO_USER", "root")


def require_other_user(user: str) -> None:
    """Raise `HostError` if Ansible connects as `user`, whose access must then not be revoked."""
    if user == get_connection_user():
        raise HostError(f"Ansible connects as {user}, so that would lock it out. Connect as another user.")


def list_replacement_keys(account: AccountSpec) -> tuple[str, ...]:
    """Return the keys of `account` to add before any is removed: the connection user must always have one."""
    revoked_bodies = set(map(get_key_body, account.revoked_ssh_keys))
    keys = account.ssh_keys if account.name == get_connection_user() else ()
    return tuple(key for key in keys if get_key_body(key) not in revoked_bodies)


class RevocationPlanner:
    """Plans each revocation independently: a failure is added to `HostContext.failures`, and the others proceed."""

    def __init__(
        self,
        host: HostContext,
        account_state: AccountState,
        accounts: Sequence[AccountSpec],
        queue: SlurmQueue | None = None,
    ) -> None:
        self._host, self._account_state = host, account_state
        self._users = [account for account in accounts if account.kind != "directory_group"]
        self._memberships = memberships.resolve_memberships(host, account_state, accounts)
        self._shadow_entries = read_shadow_entries()
        self._queue = queue or SlurmQueue(host, holds_jobs=False)
        self._sshd_config = SshdConfig(host)

    def plan_key_revocations(self) -> Iterator[Change]:
        """Yield the changes that remove the `revoked_ssh_keys` of each account."""
        for account in self._users:
            if account.revoked_ssh_keys and (home := homes.find_home(account.name)):
                yield from key_revocation.plan_key_revocation(
                    self._host, self._sshd_config, home, account.revoked_ssh_keys, list_replacement_keys(account)
                )
            elif account.revoked_ssh_keys and account.kind == "directory":
                self._host.failures.append(
                    f"Could not revoke SSH keys of {account.name}: the directory service has no such user, or does "
                    "not respond. Run again when it does, or remove the user's entry."
                )

    def plan_group_removals(self, undeclared_memberships: Collection[Membership] = ()) -> Iterator[Change]:
        """Yield the removal of each forbidden membership, and of `undeclared_memberships` that no entry requires."""
        groups, desired = read_local_groups(), self._memberships
        for user, group in sorted({*desired.forbidden, *undeclared_memberships} - desired.required.keys()):
            if user not in groups.get(group, ()):
                continue
            if group == "docker" and user in desired.rootless_users and rootless.is_migration_blocked(self._host, user):
                continue
            summary = f"take {user} out of group {group}"
            with self._host.collect_failure(summary):
                if user == get_connection_user() and self._is_login_group(group):
                    require_other_user(user)
                yield Change(summary, partial(self._remove_member, user, group), is_revocation=True)

    def plan_locks(self, undeclared_users: Collection[str] = ()) -> Iterator[Change]:
        """Yield the changes that lock `undeclared_users` and the accounts whose state is not `present`.

        Apply them after the other revocations, since they report the access that each user retains.
        """
        disabled_accounts = [account for account in self._users if account.state != "present"]
        other_names = sorted(set(undeclared_users) - {account.name for account in disabled_accounts})
        for account in (*disabled_accounts, *(AccountSpec(name, state="locked") for name in other_names)):
            if home := homes.find_home(account.name):
                with self._host.collect_failure(f"lock {account.name}"):
                    require_other_user(account.name)
                    yield from self._plan_lock(account, home)
            elif account.kind == "directory" or account.name in self._account_state.directory_users:
                yield from lockout.plan_ssh_denial(self._host, self._account_state, account.name)

    def _is_login_group(self, group: str) -> bool:
        """Return whether a login or sudo may depend on `group`."""
        sudoers_paths = filter(Path.is_file, (Path("/etc/sudoers"), *Path("/etc/sudoers.d").glob("*")))
        sudoers_words = {
            word for path in sudoers_paths for word in re.split(r"[\s,=]", path.read_text(errors="replace"))
        }
        return f"%{group}" in sudoers_words or self._sshd_config.is_allowed_group(group)

    def _plan_lock(self, account: AccountSpec, home: UserHome) -> Iterator[Change]:
        name = account.name
        changes = [
            *lockout.plan_account_lock(self._host, self._account_state, home, self._shadow_entries.get(name)),
            *self._queue.plan_holds(self._account_state, home),
        ]
        if self._queue.is_hold_unverified(name):
            # Only the run that locks fails, so that a later one can repair Slurm.
            messages = self._host.failures if changes else self._host.notices
            messages.append(f"Slurm does not respond, so no pending job of {name} is held. Run again when it does.")
        if changes:
            last_change = changes.pop()
            changes.append(
                Change(last_change.summary, partial(self._finish_lock, last_change, home), is_revocation=True)
            )
        yield from changes
        if account.state == "absent" and name in self._account_state.created_users and name in read_local_uids():
            yield Change(
                f"remove account {name}, and keep {home.path}", partial(self._delete_account, name), is_revocation=True
            )
        elif account.state == "absent":
            self._host.notices.append(f"gpufleet has no record of creating {name}, so the account is only locked.")

    def _finish_lock(self, last_change: Change, home: UserHome) -> None:
        """Apply `last_change`, then add a notice that lists the access that `home.user` retains."""
        try:
            last_change.apply()
        finally:
            if retained_items := list(retained_access.list_retained_access(self._host, self._queue, home)):
                self._host.notices.append(
                    f"{home.user} still has the files in {home.path}, and: {'; '.join(retained_items)}."
                )

    def _remove_member(self, user: str, group: str) -> None:
        memberships.remove_member(self._host, self._account_state, user, group)
        home, gid = homes.find_home(user), memberships.find_gid(group)
        if home and (processes := retained_access.list_processes(home.uid, gid)):
            self._host.notices.append(
                f"Running processes of {user} keep group {group} until they exit: {format_truncated_list(processes)}. "
                f"`loginctl terminate-user {user}` ends that user's sessions."
            )

    def _delete_account(self, name: str) -> None:
        try:
            self._host.run_command(["userdel", name])
        except HostError as error:
            raise HostError(f"{error}\nThe account is locked. Run again when its jobs have ended.") from error
        self._account_state.created_users.remove(name)
        self._account_state.clear_lock(name)
        self._account_state.password_digests.pop(name, None)
        self._account_state.save_record()
