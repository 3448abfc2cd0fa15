"""These tests cover the finding about unshared home directories, and the removal of a job script."""

import gpufleet
from tests.molecule._shared import runs

testinfra_hosts = ["head"]

HOMES_CODE = "slurm-homes-not-shared"


def get_finding_codes(result):
    return {finding.code for finding in result.hosts["node1"].findings}


def test_unshared_homes_are_reported_until_shared(fleet):
    assert HOMES_CODE in get_finding_codes(fleet.plan())
    diagnosis = gpufleet.doctor(runs.get_ephemeral_directory() / "inventory", exercise=False, limit="node1")
    assert any("are not shared" in check.message for check in diagnosis.hosts["node1"].checks)

    fleet.run_as_root("head", "cp -a /home /shared/home")
    for host in fleet.lab.hosts:
        fleet.run_as_root(host, "mount --bind /shared/home /home")
    assert HOMES_CODE not in get_finding_codes(fleet.plan())


def test_state_absent_removes_job_script(fleet):
    fleet.extra_vars["gpufleet_jobs"] = [{"name": "cards", "state": "absent"}]
    assert fleet.apply(tags=["jobs"]).hosts["head"].changes == ("remove /shared/sw/jobs/cards.sbatch",)
    assert fleet.apply(tags=["jobs"]).hosts["head"].changes == ()
    assert fleet.run_as_root("head", "ls /shared/sw/jobs").split() == ["allreduce.sbatch", "ranks.sbatch"]
    fleet.extra_vars.clear()
