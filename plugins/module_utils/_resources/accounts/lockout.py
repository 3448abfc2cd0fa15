"""Locks and unlocks accounts. The user's files are never modified."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._utils import filesystem, process
from ..._utils.errors import RecoverableError
from ..ssh import sshd
from ..users.account_state import LOCKED_EXPIRY_DATE, AccountState, ShadowEntry, get_linger_path, read_shadow_entries
from ..users.homes import UserHome
from .slurm_holds import SlurmQueue

_LOGIND_USERS_DIRECTORY = Path("/run/systemd/users")
_SESSION_STOP_TIMEOUT_SECONDS = 150  # systemd gives a user's services two minutes to stop


def plan_account_lock(
    host: HostContext, account_state: AccountState, home: UserHome, shadow_entry: ShadowEntry | None
) -> Iterator[Change]:
    """Yield the changes that lock `home.user` and terminate their sessions.

    An account without a `shadow_entry` belongs to the directory service, and is denied in sshd instead.
    """
    user = home.user
    if not shadow_entry:
        yield from plan_ssh_denial(host, account_state, user)
    elif not shadow_entry.is_locked:
        yield Change(f"lock {user}", partial(_disable_account, host, account_state, user), is_revocation=True)
    if has_sessions(home):
        yield Change(
            f"end the sessions and services of {user}", partial(_terminate_sessions, host, home), is_revocation=True
        )


def has_sessions(home: UserHome) -> bool:
    """Return whether `home.user` has a logind session or has lingering enabled."""
    return get_linger_path(home.user).exists() or _is_logind_user(home)


def plan_ssh_denial(host: HostContext, account_state: AccountState, user: str) -> Iterator[Change]:
    """Yield the change that denies `user` in sshd, which works even while the directory service is unavailable."""
    if not (user in account_state.locked_users and _get_denial_path(user).exists()):
        yield Change(
            f"deny {user} logins through SSH", partial(_write_ssh_denial, host, account_state, user), is_revocation=True
        )


def plan_account_unlock(host: HostContext, account_state: AccountState, user: str) -> Iterator[Change]:
    """Yield the change that unlocks `user`, only if gpufleet locked the account."""
    if user in account_state.locked_users or _get_denial_path(user).exists():
        yield Change(f"unlock {user}", partial(_unlock_account, host, account_state, user))


def _is_logind_user(home: UserHome) -> bool:
    return (_LOGIND_USERS_DIRECTORY / str(home.uid)).exists()


def _disable_account(host: HostContext, account_state: AccountState, user: str) -> None:
    shadow_entry = read_shadow_entries()[user]
    if user not in account_state.locked_users:
        account_state.locked_users[user] = (
            "" if shadow_entry.expiry_date == LOCKED_EXPIRY_DATE else shadow_entry.expiry_date
        )
        account_state.manually_locked_users += [user] if shadow_entry.password_hash.startswith("!") else []
    account_state.save_record()
    host.run_command(["usermod", "--lock", f"--expiredate={LOCKED_EXPIRY_DATE}", user])


def _get_denial_path(user: str) -> Path:
    return sshd.SSHD_DROP_IN_DIRECTORY / f"gpufleet-locked-{user}.conf"


def _write_ssh_denial(host: HostContext, account_state: AccountState, user: str) -> None:
    filesystem.write_file(_get_denial_path(user), f"# Written by gpufleet.\nDenyUsers {user}\n")
    if not sshd.has_effective_setting(host, f"DenyUsers {user}"):
        _get_denial_path(user).unlink()
        raise RecoverableError(
            f"sshd does not read {sshd.SSHD_DROP_IN_DIRECTORY}. Include it in sshd_config, "
            "or lock the user in the directory service."
        )
    sshd.reload_sshd(host)
    account_state.locked_users[user] = ""
    account_state.save_record()


def _terminate_sessions(host: HostContext, home: UserHome) -> None:
    host.run_command(["loginctl", "disable-linger", home.user])
    host.run_command(["loginctl", "terminate-user", home.user], allowed_statuses=(0, 1))  # 1: already logged out
    if not process.wait_until(lambda: not _is_logind_user(home), _SESSION_STOP_TIMEOUT_SECONDS):
        raise RecoverableError(
            f"sessions or services are still running after {_SESSION_STOP_TIMEOUT_SECONDS} seconds. "
            f"See `loginctl user-status {home.user}`."
        )


def _unlock_account(host: HostContext, account_state: AccountState, user: str) -> None:
    if shadow_entry := read_shadow_entries().get(user):
        # Unlocking the hash "!" would leave an empty password.
        keeps_password_locked = user in account_state.manually_locked_users or shadow_entry.password_hash == "!"
        options = [] if keeps_password_locked else ["--unlock"]
        host.run_command(["usermod", *options, f"--expiredate={account_state.locked_users.get(user, '')}", user])
    if not shadow_entry or _get_denial_path(user).exists():
        _get_denial_path(user).unlink(missing_ok=True)
        sshd.reload_sshd(host)
    SlurmQueue(host).release_jobs(account_state, user)
    account_state.clear_lock(user)
    account_state.save_record()
