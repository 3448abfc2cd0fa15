"""Holds the pending Slurm jobs of a locked user, and releases them when the user is unlocked."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..slurm.node import SlurmClient
from ..users.account_state import AccountState
from ..users.homes import UserHome

_CONFIG_PATHS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/opt/slurm/etc/slurm.conf")
_QUERY_TIMEOUT = "20s"
_ADMIN_HOLD_REASON = "JobHeldAdmin"


@dataclass(frozen=True)
class QueuedJob:
    """A job as `squeue` lists it."""

    job_id: str  # for the pending tasks of a job array, the id of the array
    uid: int
    state: str
    reason: str


class SlurmQueue(SlurmClient):
    """The job queue of this host's Slurm cluster, which is queried once."""

    def __init__(self, host: HostContext, *, holds_jobs: bool = True, exempt_users: Collection[str] = ()) -> None:
        """Hold jobs only if `holds_jobs`, and never those of `exempt_users`, who can still use another cluster host."""
        super().__init__(host)
        self._holds_jobs, self._exempt_users = holds_jobs, exempt_users

    def is_hold_unverified(self, user: str) -> bool:
        """Return whether the jobs of `user` must be held but the controller does not respond."""
        return self._holds_jobs and user not in self._exempt_users and self.queued_jobs is None

    @cached_property
    def queued_jobs(self) -> list[QueuedJob] | None:
        """Return all jobs of this host's cluster: [] without a cluster, None if the controller does not respond."""
        is_configured = self._slurmd_proc_directory or any(map(os.path.exists, _CONFIG_PATHS))
        if not (is_configured and shutil.which("squeue", path=self._search_path)):
            return []
        squeue = self._build_command("squeue", "--all", "--noheader", "--format=%A|%U|%T|%r")
        if (output := self._host.get_command_output("timeout", _QUERY_TIMEOUT, *squeue)) is None:
            return None
        rows = (line.split("|", 3) for line in output.splitlines())
        return [QueuedJob(job_id, int(uid), state, reason) for job_id, uid, state, reason in rows]

    def plan_holds(self, account_state: AccountState, home: UserHome) -> Iterator[Change]:
        """Yield the change that holds the pending jobs of `home.user` and records them in `account_state`."""
        if not self._holds_jobs or home.user in self._exempt_users:
            return
        jobs = (job for job in self.queued_jobs or () if job.uid == home.uid and job.state == "PENDING")
        if job_ids := sorted({job.job_id for job in jobs if job.reason != _ADMIN_HOLD_REASON}):
            summary = f"hold the pending Slurm jobs of {home.user}"
            yield Change(summary, partial(self._apply_holds, account_state, home.user, job_ids), is_revocation=True)

    def release_jobs(self, account_state: AccountState, user: str) -> None:
        """Release the jobs of `user` that gpufleet held, but none that an admin held.

        This updates `account_state` without saving it.
        """
        if not (job_ids := account_state.held_job_ids.pop(user, None)):
            return
        if self.queued_jobs is None:
            self._host.notices.append(
                f"Slurm does not respond, so the jobs of {user} stay held. Run `scontrol release {','.join(job_ids)}`."
            )
        elif held_ids := [
            job.job_id for job in self.queued_jobs if job.job_id in job_ids and job.reason == _ADMIN_HOLD_REASON
        ]:
            self._host.run_command(self._build_command("scontrol", "release", ",".join(held_ids)))

    def _apply_holds(self, account_state: AccountState, user: str, job_ids: list[str]) -> None:
        user_held_ids = {job.job_id for job in self.queued_jobs or () if job.reason == "JobHeldUser"}
        account_state.held_job_ids[user] = sorted({*account_state.held_job_ids.get(user, ()), *job_ids} - user_held_ids)
        account_state.save_record()
        self._host.run_command(self._build_command("scontrol", "hold", ",".join(job_ids)))
