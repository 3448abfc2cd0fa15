"""Lists the access that a user retains after being locked or removed from a group, for the admin to review."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..._core.host_context import HostContext
from ..._utils.errors import HostError
from ..._utils.formatting import format_truncated_list
from ..credentials import credential_files
from ..docker import user_containers
from ..users.account_state import read_local_groups
from ..users.homes import UserHome
from .slurm_holds import SlurmQueue

_CRONTAB_DIRECTORIES = ("/var/spool/cron/crontabs", "/var/spool/cron")
_MAX_LISTED_ITEMS = 10


def list_retained_access(host: HostContext, queue: SlurmQueue, home: UserHome) -> Iterator[str]:
    """Yield a phrase for each kind of access, other than files, that `home.user` retains on `host` or in `queue`."""
    jobs = [job for job in queue.queued_jobs or () if job.uid == home.uid]
    sudo_listing = host.get_command_output("sudo", "-n", "-l", "-U", home.user) or ""
    items_by_label = {
        "running Slurm jobs": [job.job_id for job in jobs if job.state != "PENDING"],
        "pending Slurm jobs": [job.job_id for job in jobs if job.state == "PENDING"],
        "containers on the shared Docker daemon, which records no owner,": user_containers.list_shared_containers(home),
        "processes": list_processes(home.uid),
        "groups": [group for group, members in read_local_groups().items() if home.user in members],
        "sudo rules": re.findall(r"(?m)^\s+(\(.*)$", sudo_listing),
        "a crontab in": [path for path in _CRONTAB_DIRECTORIES if os.path.isfile(f"{path}/{home.user}")],
    }
    with suppress(HostError), home.switch_to_user():
        registries = credential_files.list_registries(home.path)
        items_by_label["registry keys, valid until revoked at the registry, for"] = registries
    yield from (
        f"{label} {format_truncated_list(items, _MAX_LISTED_ITEMS)}" for label, items in items_by_label.items() if items
    )


def list_processes(uid: int, gid: int | None = None) -> list[str]:
    """Return the name and pid of each process of `uid`; with `gid`, only of those that have that group."""
    processes = []
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited
            status = dict(re.findall(r"(?m)^(\w+):\s(.*)$", (directory / "status").read_text(errors="replace")))
            if status["Uid"].split()[0] == str(uid) and (gid is None or str(gid) in status["Groups"].split()):
                processes.append(f"{status['Name']} ({directory.name})")
    return processes
