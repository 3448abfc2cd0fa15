"""The `accounts` resource type: accounts with their passwords, groups and SSH keys. It never deletes a home."""

from __future__ import annotations

import grp
import os
import pwd
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._facts.host_facts import read_local_uids
from ..._utils.errors import HomeDirectoryError, HostError, RecoverableError
from ..._utils.formatting import format_truncated_list
from ..._utils.process import SYSTEM_PATH
from ..ssh import authorized_keys
from ..ssh.sshd_config import SshdConfig
from ..users import homes, selection
from ..users.account_spec import AccountSpec
from ..users.account_state import AccountState, ShadowEntry, compute_password_digest, read_shadow_entries
from ..users.homes import UserHome
from ..users.selection import UserSelector
from . import home_creation, lockout, memberships
from .revocation import RevocationPlanner

_MIN_NON_SYSTEM_ID = 1000


def plan_account_changes(host: HostContext, specs: tuple[AccountSpec, ...]) -> Iterator[Change]:
    """Yield the changes that bring the accounts of `host` to `specs`."""
    if specs:
        yield from _AccountPlanner(host).plan_changes(specs)


class _AccountPlanner:
    """Plans account changes from one snapshot of the local account databases."""

    def __init__(self, host: HostContext) -> None:
        self.host = host
        self.account_state = AccountState.read_record(host.settings.prefix)
        self.local_uids, self.shadow_entries = read_local_uids(), read_shadow_entries()

    def plan_changes(self, specs: Sequence[AccountSpec]) -> Iterator[Change]:
        """Yield the changes for `specs`. Revocations come first, so that no other failure can prevent them."""
        revocation_planner = RevocationPlanner(self.host, self.account_state, specs)
        yield from (
            *revocation_planner.plan_key_revocations(),
            *revocation_planner.plan_group_removals(),
            *revocation_planner.plan_locks(),
        )
        users = [account for account in specs if account.kind != "directory_group" and account.state == "present"]
        unresolved_users = {account.name for account in users if not self._is_local_or_resolvable(account)}
        users = [account for account in users if account.name not in unresolved_users]
        # Accounts with an explicit uid come first, so that useradd does not assign that uid to another account.
        for account in sorted(users, key=lambda account: not account.uid):
            with self.host.collect_failure(f"set up account {account.name}"):
                yield from self._plan_account(account)
        yield from memberships.plan_membership_additions(self.host, self.account_state, specs, unresolved_users)
        self._check_ssh_logins([account for account in users if account.ssh_keys], specs)

    def _check_ssh_logins(self, users: Sequence[AccountSpec], accounts: Sequence[AccountSpec]) -> None:
        """Add a finding for each sshd setting that refuses any of `users`, given their groups after this run."""
        sshd_config = SshdConfig(self.host)
        if not (users and sshd_config.has_login_restrictions):
            return
        desired = memberships.resolve_memberships(self.host, self.account_state, accounts)
        refused_users: dict[tuple[str, str], list[str]] = {}
        for account in users:
            groups = {group for user, group in desired.required if user == account.name}
            groups |= _list_group_names(home) if (home := homes.find_home(account.name)) else {account.name}
            if account.name in self.account_state.locked_users and account.name not in self.local_uids:
                continue  # gpufleet wrote this user's DenyUsers line, and this run removes it
            if refusal := sshd_config.find_login_refusal(account.name, groups):
                refused_users.setdefault(refusal, []).append(account.name)
        self.host.findings += [
            (
                "ssh-login-refused",
                f"sshd has `{setting}`, so {format_truncated_list(names)} cannot log in with a declared key.",
                fix,
            )
            for (setting, fix), names in refused_users.items()
        ]

    def _is_local_or_resolvable(self, account: AccountSpec) -> bool:
        """Return False for an unresolved directory service user, for whom no local account must be created."""
        is_directory_user = account.kind == "directory" or account.name in self.account_state.directory_users
        if not is_directory_user or account.name in self.local_uids:
            return True
        return bool(selection.resolve_users(self.host, UserSelector(directory_users=(account.name,))))

    def _plan_account(self, account: AccountSpec) -> Iterator[Change]:
        name = account.name
        home = homes.find_home(name)
        if not home:
            yield Change(f"create account {name}", partial(self._create_account, account))
        else:
            yield from self._plan_existing_account(account, home)
        if account.secret_id and (not home or name in self.shadow_entries):
            digest = compute_password_digest(self.host.settings.secrets[account.secret_id])
            has_password = "$" in self.shadow_entries.get(name, ShadowEntry()).password_hash
            if not has_password or self.account_state.password_digests.get(name) != digest:
                yield Change(f"set the password of {name}", partial(self._set_password, account, digest))
        if account.ssh_keys:
            summary = f"authorize the SSH keys of {name}"
            planner = partial(
                authorized_keys.plan_ssh_key_additions, account.ssh_keys, account.revoked_ssh_keys, summary
            )
            if not home or name in self.local_uids or selection.check_directory_user_home(self.host, name):
                yield from homes.plan_home_changes(self.host, name, planner, summary)

    def _plan_existing_account(self, account: AccountSpec, home: UserHome) -> Iterator[Change]:
        name = account.name
        if account.uid not in (None, home.uid):
            raise HostError(f"{name} has uid {home.uid} here, not {account.uid}. gpufleet never changes a uid.")
        yield from lockout.plan_account_unlock(self.host, self.account_state, name)
        if name not in self.local_uids:
            if account.kind == "local" and name not in self.account_state.directory_users:
                yield Change(
                    f"remember that {name} comes from the directory", partial(self._record_directory_user, name)
                )
            return
        if account.preferred_uid not in (None, home.uid):
            self.host.notices.append(
                f"{name} has uid {home.uid} here and {account.preferred_uid} on other hosts, "
                f"so they cannot share files. Change the uid with usermod, or declare uid: {home.uid} for this host."
            )
        if home.is_placeholder or (home.uid < _MIN_NON_SYSTEM_ID and name not in self.account_state.created_users):
            return
        with home.switch_to_user():
            is_missing = not os.path.lexists(home.path)
        if is_missing:
            yield Change(f"create the home of {name}", partial(home_creation.create_home, home))

    def _create_account(self, account: AccountSpec) -> None:
        name, uid = account.name, account.uid or account.preferred_uid
        if uid:
            self._require_available_uid(name, uid)
        self.account_state.created_users = sorted({*self.account_state.created_users, name})
        self.account_state.clear_lock(name)
        self.account_state.save_record()
        options = [_get_primary_group_option(name), *([f"--uid={uid}"] if uid else [])]
        # "*" matches no password. With the default, "!", an sshd without PAM would also refuse keys.
        self.host.run_command(["useradd", "--no-create-home", "--shell=/bin/bash", "--password=*", *options, name])
        if home := homes.find_home(name):
            try:
                home_creation.create_home(home)
            except HomeDirectoryError as error:
                self.host.notices.append(f"Could not create the home of {name}: {error}")
            except RecoverableError as error:
                self.host.failures.append(f"Could not create the home of {name}: {error}")

    def _require_available_uid(self, name: str, uid: int) -> None:
        with suppress(KeyError):
            raise HostError(f"uid {uid} belongs to {pwd.getpwuid(uid).pw_name} here. Declare another uid for {name}.")
        home_match = re.search(r"(?m)^HOME=(.+)$", self.host.run_command(["useradd", "--defaults"]))
        path = Path(home_match[1] if home_match else "/home", name)
        if os.path.isdir(path) and (owner_uid := path.stat().st_uid) not in (0, uid):
            raise HostError(
                f"{path} exists, and belongs to uid {owner_uid}. Declare uid: {owner_uid} if it is theirs, "
                "or directory: true if the account comes from a directory service that does not respond."
            )

    def _record_directory_user(self, name: str) -> None:
        self.account_state.directory_users.append(name)
        self.account_state.save_record()

    def _set_password(self, account: AccountSpec, digest: str) -> None:
        """Set the password hash of `account` and record its `digest`. A manually locked password stays locked.

        The hash is passed on stdin, since all users can read the arguments of a process.
        """
        lock_marker = "!" if read_shadow_entries()[account.name].password_hash.startswith("!$") else ""
        line = f"{account.name}:{lock_marker}{self.host.settings.secrets[account.secret_id]}\n"
        result = subprocess.run(
            ["chpasswd", "--encrypted"],
            input=line,
            env={"PATH": SYSTEM_PATH},
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            raise HostError(result.stderr.strip())
        self.account_state.password_digests[account.name] = digest
        self.account_state.save_record()


def _list_group_names(home: UserHome) -> set[str]:
    names = set()
    for gid in os.getgrouplist(home.user, home.gid):
        with suppress(KeyError):
            names.add(grp.getgrgid(gid).gr_name)
    return names


def _get_primary_group_option(user: str) -> str:
    """Return useradd's option for the primary group of `user`.

    A system group of the same name, such as `operator`, is not used, since it would grant its privileges.
    """
    if (gid := memberships.find_gid(user)) is None:
        return "--user-group"
    return f"--gid={user}" if gid >= _MIN_NON_SYSTEM_ID else "--no-user-group"


ACCOUNTS = ResourceType(
    "accounts", tuple[AccountSpec, ...], plan_account_changes, locks_host_records=True, needs_secrets_to_plan=True
)
"""Manage accounts with their passwords, groups and SSH keys.

Handles any number of accounts in one call. Writes files in a home directory as its user, and never deletes a home.

Revocations are applied first, are not prevented by other failures, and are verified.

Examples:
    - name: Create an account that may use Docker
      gpufleet.stack.accounts:
        site: {prefix: /opt/gpufleet}
        accounts:
          - {name: user1, uid: 2001, groups: [docker]}
"""
