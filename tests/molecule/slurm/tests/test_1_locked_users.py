"""A locked user's queued jobs do not start."""

import re


def test_locking_holds_pending_jobs_and_unlocking_releases_them(fleet, run_on_cluster):
    def list_reasons():
        return [fleet.run_as_root("head", f"squeue --noheader --jobs={job_id} --format=%r") for job_id in job_ids]

    submit_command = "sbatch --parsable --chdir=/tmp --output=/dev/null --begin=now+1hour --wrap=true"
    job_ids = [run_on_cluster(f"{submit_command} {options}", "user2") for options in ("", "--array=1-3", "")]
    fleet.run_as_root("head", f"scontrol hold {job_ids[2]}")
    fleet.extra_vars["gpufleet_users__locked"] = {"name": "user2", "state": "locked"}
    try:
        result = fleet.apply()
        assert result.ok
        assert list_reasons() == ["JobHeldAdmin"] * 3
        [listed_ids] = re.findall(r"pending Slurm jobs ([^;.]*)", " ".join(result.hosts["head"].notices))
        assert set(re.findall(r"\d+", listed_ids)) == set(job_ids)  # squeue's order varies
        assert not any(host.changes for host in fleet.plan().hosts.values())
    finally:
        del fleet.extra_vars["gpufleet_users__locked"]
    assert fleet.apply().ok
    assert [reason == "JobHeldAdmin" for reason in list_reasons()] == [False, False, True]
    fleet.run_as_root("head", "scancel --user=user2")
