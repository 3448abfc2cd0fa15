"""The pending Slurm jobs of a locked user are held, and released when the user is unlocked."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.accounts.resource import ACCOUNTS
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.grants.resource import GRANTS, GrantSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.account_spec import AccountSpec
from tests.unit.host.fake_host import PREFIX

LOCKED = (AccountSpec("user1", state="locked"),)
SQUEUE_PATTERN = r"timeout \w+ env -i /usr/bin/squeue"


@pytest.fixture
def jobs(host):
    """Install a fake Slurm, and return the uid, state and reason of each job by id."""
    jobs = {
        "1": [2001, "RUNNING", "None"],
        "2": [2001, "PENDING", "Resources"],
        "3": [2001, "PENDING", "JobHeldAdmin"],
        "4": [2001, "PENDING", "JobHeldUser"],
        "5": [2002, "PENDING", "Priority"],
    }

    def run_squeue(_argv, _stdin):
        return "".join(f"{job_id}|{uid}|{state}|{reason}\n" for job_id, (uid, state, reason) in jobs.items())

    def run_scontrol(argv, _stdin):
        for job_id in argv[-1].split(","):
            jobs[job_id][2] = {"hold": "JobHeldAdmin", "release": "None"}[argv[-2]]

    host.add_user("user1", 2001)
    host.write_files({"/etc/slurm/slurm.conf": "", "/usr/bin/squeue": ""})
    os.chmod("/usr/bin/squeue", 0o755)
    host.add_command(SQUEUE_PATTERN, run_squeue)
    host.add_command("env -i scontrol", run_scontrol)
    return jobs


def list_held_jobs(jobs):
    return [job_id for job_id, (_, _, reason) in jobs.items() if reason == "JobHeldAdmin"]


def test_unlock_releases_only_jobs_that_were_not_held_before(host, jobs):
    summaries = host.apply_until_converged(GRANTS, GrantSpec(PREFIX, accounts=LOCKED))
    assert summaries == ["lock user1", "hold the pending Slurm jobs of user1"]
    assert list_held_jobs(jobs) == ["2", "3", "4"]
    assert "running Slurm jobs 1; pending Slurm jobs 2, 3, 4" in host.context.notices[0]
    host.apply_until_converged(ACCOUNTS, (AccountSpec("user1"),))
    assert list_held_jobs(jobs) == ["3", "4"]


def test_jobs_of_cluster_user_are_not_held(host, jobs):
    host.apply_until_converged(GRANTS, GrantSpec(PREFIX, accounts=LOCKED, cluster_users=("user1",)))
    assert list_held_jobs(jobs) == ["3"]


@pytest.mark.usefixtures("jobs")
def test_unresponsive_controller_fails_only_run_that_locks(host):
    host.add_command(SQUEUE_PATTERN, status=124)
    host.apply_until_converged(GRANTS, GrantSpec(PREFIX, accounts=LOCKED))
    assert "no pending job of user1 is held" in host.context.failures[0]
    host.apply_until_converged(GRANTS, GrantSpec(PREFIX, accounts=LOCKED))
    assert host.context.failures == []
    assert "no pending job of user1 is held" in host.context.notices[0]


@pytest.mark.usefixtures("jobs")
def test_unlock_reports_release_command_if_controller_is_unresponsive(host):
    host.apply_until_converged(GRANTS, GrantSpec(PREFIX, accounts=LOCKED))
    host.add_command(SQUEUE_PATTERN, status=124)
    assert host.apply_until_converged(ACCOUNTS, (AccountSpec("user1"),)) == ["unlock user1"]
    assert "`scontrol release 2`" in host.context.notices[0]
