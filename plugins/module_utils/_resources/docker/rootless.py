"""Provisions rootless Docker daemons as root. It starts none: each is socket-activated by its user's first command."""

from __future__ import annotations

import grp
import os
import pwd
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._facts import processes
from ..._utils import filesystem
from ..._utils.errors import HomeDirectoryError, HostError
from ..._utils.formatting import format_truncated_list
from ..._utils.json_settings import read_json_settings
from ..users import homes
from ..users.account_state import get_linger_path, read_local_groups
from ..users.homes import UserHome
from . import client, subordinate_ids, user_containers
from .daemon_files import DAEMON_JSON_PATH, DEFAULT_DATA_ROOT
from .rootless_paths import ROOTLESS_GRANTS_DIRECTORY, SLURM_CONFLICT_MESSAGE
from .subordinate_ids import SubordinateIdTable

_LOCAL_FILESYSTEM_TYPES = {"ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs"}  # these support chown and overlayfs
_NETWORK_FILESYSTEM_PATTERN = re.compile(r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|afs|wekafs|panfs|autofs|fuse\..*")


def plan_rootless_changes(host: HostContext, users: Sequence[str], data_root: str) -> Iterator[Change]:
    """Yield a change for each of `users` whose rootless daemon is not fully provisioned.

    `data_root` is the parent directory of all users' Docker data, or "" for the default.
    """
    if not users:
        return
    if processes.find_slurmd_process():
        raise HostError(f"slurmd runs here. {SLURM_CONFLICT_MESSAGE} Remove `docker: rootless` for this host.")
    provisioner = _RootlessProvisioner(host, users, data_root)
    for user in users:
        home = homes.find_home(user)
        if home and (skip_reason := provisioner.find_skip_reason(home)):
            host.notices.append(f"{user} gets no Docker daemon: {skip_reason}")
        elif not home or any(provisioner.iter_pending_steps(home)):
            yield Change(f"give {user} a Docker daemon of their own", partial(provisioner.grant_daemon, user))


def list_rootless_users() -> list[str]:
    """Return the users who have been granted a rootless daemon on this host."""
    return sorted(path.name for path in ROOTLESS_GRANTS_DIRECTORY.glob("[!.]*"))


def is_migration_blocked(host: HostContext, user: str) -> bool:
    """Return whether `user` must stay on the shared daemon for now, and add a notice that names the containers."""
    home = homes.find_home(user)
    if not home or (ROOTLESS_GRANTS_DIRECTORY / user).exists() or user not in read_local_groups().get("docker", ()):
        return False
    if containers := user_containers.list_shared_containers(home):
        host.notices.append(
            f"{user} stays on the shared Docker daemon while these containers run, which may be theirs: "
            f"{format_truncated_list(containers, 10)}. Run again when they have stopped, or apply `docker: none` first."
        )
    return bool(containers)


def revoke_rootless_daemon(user: str) -> None:
    """Revoke the daemon of `user`. Its data is preserved, and a running daemon stops with the user's last session."""
    if home := homes.find_home(user):
        with suppress(HomeDirectoryError), home.switch_to_user():
            client.reset_rootless_context(home)
    if filesystem.read_record(ROOTLESS_GRANTS_DIRECTORY / user).get("made_linger"):
        get_linger_path(user).unlink(missing_ok=True)
    (ROOTLESS_GRANTS_DIRECTORY / user).unlink()


def get_filesystem_type(path: str, mounts: dict[str, str]) -> str:
    """Return the type of the innermost of `mounts` that contains `path`, or "" if none does."""
    real_path = Path(os.path.realpath(path))
    return next(
        (mounts[str(directory)] for directory in (real_path, *real_path.parents) if str(directory) in mounts), ""
    )


def parse_mounts(text: str) -> dict[str, str]:
    """Return the type of the topmost file system at each mount point in `text`, which is from /proc/self/mounts."""
    rows = (line.split(" ") for line in text.splitlines())
    return {re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), row[1]): row[2] for row in rows}


class _RootlessProvisioner:
    """Provisions rootless daemons. The host state that applies to all users is read once."""

    def __init__(self, host: HostContext, users: Sequence[str], data_root: str) -> None:
        self._host = host
        self._mounts = parse_mounts(Path("/proc/self/mounts").read_text(errors="replace"))
        self._has_explicit_data_root = bool(data_root)
        shared_data_root = read_json_settings(DAEMON_JSON_PATH).get("data-root") or DEFAULT_DATA_ROOT
        self._data_root = Path(data_root or f"{Path(shared_data_root)}-rootless")
        # A directory service may not support enumeration, so each of `users` is also looked up by name.
        user_homes = list(filter(None, map(homes.find_home, users)))
        ids_by_path = {
            "/etc/subuid": {account.pw_uid for account in pwd.getpwall()} | {home.uid for home in user_homes},
            "/etc/subgid": {group.gr_gid for group in grp.getgrall()} | {home.gid for home in user_homes},
        }
        self._used_ids_by_table = {SubordinateIdTable(Path(path)): sorted(ids) for path, ids in ids_by_path.items()}
        if subordinate_ids.uses_directory_service():
            self._used_ids_by_table = {}

    def find_skip_reason(self, home: UserHome) -> str:
        """Return the reason why `home.user` cannot have a daemon, or "" if they can."""
        for table, ids in self._used_ids_by_table.items():
            for id_range in table.list_user_ranges(home):
                other_ids = {*ids[bisect_left(ids, id_range.start) : bisect_left(ids, id_range.stop)]} - {
                    home.uid,
                    home.gid,
                }
                if other_ids:
                    return (
                        f"their range in {table.path} holds the id {min(other_ids)}, "
                        "which would give them access to that id's files. Remove that line, and run again."
                    )
        if self._get_data_directory(home):
            filesystem_type = get_filesystem_type(str(self._data_root), self._mounts)
            if _NETWORK_FILESYSTEM_PATTERN.fullmatch(filesystem_type):
                return (
                    f"{self._data_root} is on {filesystem_type}. "
                    "Set gpufleet_docker.rootless.data to a directory on a local disk."
                )
        return ""

    def iter_pending_steps(self, home: UserHome) -> Iterator[Callable[[], object]]:
        """Yield a function for each provisioning step that `home.user` still needs."""
        for table, ids in self._used_ids_by_table.items():
            if not table.has_sufficient_ids(home):
                yield partial(subordinate_ids.ensure_subordinate_ids, table.path, home, ids)
        directory = self._get_data_directory(home)
        if directory and not (directory.is_dir() and directory.stat().st_uid == home.uid):
            yield partial(_create_data_directory, directory, home)
        record = filesystem.read_record(ROOTLESS_GRANTS_DIRECTORY / home.user)
        has_linger = get_linger_path(home.user).exists()
        desired_record = {"data": str(directory or ""), "made_linger": record.get("made_linger") or not has_linger}
        if record != desired_record:
            yield partial(filesystem.write_record, ROOTLESS_GRANTS_DIRECTORY / home.user, 0o644, **desired_record)
        if not has_linger:  # `loginctl enable-linger` would also start a systemd user instance immediately
            yield partial(filesystem.write_file, get_linger_path(home.user), "")
        runtime_directory = Path(f"/run/user/{home.uid}")
        if os.path.exists(runtime_directory / "systemd/private") and not os.path.lexists(
            runtime_directory / "docker.sock"
        ):
            yield partial(self._start_user_socket, home, runtime_directory)

    def grant_daemon(self, user: str) -> None:
        """Run the pending provisioning steps for `user`."""
        for step in self.iter_pending_steps(homes.require_home(user)):
            step()

    def _get_data_directory(self, home: UserHome) -> Path | None:
        uses_home = (
            not self._has_explicit_data_root
            and get_filesystem_type(str(home.path), self._mounts) in _LOCAL_FILESYSTEM_TYPES
        )
        return None if uses_home else self._data_root / str(home.uid)

    def _start_user_socket(self, home: UserHome, runtime_directory: Path) -> None:
        """Start docker.socket in the systemd user instance of `home.user`, who is already logged in."""
        runuser_prefix = ["runuser", f"--user={home.user}", "--", "env", "-i", f"XDG_RUNTIME_DIR={runtime_directory}"]
        try:
            self._host.run_command(["timeout", "30", *runuser_prefix, "systemctl", "--user", "start", "docker.socket"])
        except HostError as error:
            raise HomeDirectoryError(error) from error
        if not os.path.lexists(runtime_directory / "docker.sock"):
            raise HomeDirectoryError("their own docker.service, which is not running, overrides the site's.")


def _create_data_directory(directory: Path, home: UserHome) -> None:
    directory.mkdir(0o700, parents=True, exist_ok=True)
    os.chown(directory, home.uid, home.gid, follow_symlinks=False)
