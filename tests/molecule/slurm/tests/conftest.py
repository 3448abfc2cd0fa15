"""These fixtures submit jobs and change the declaration of the Slurm cluster."""

import time

import pytest


@pytest.fixture(scope="session")
def wait_until():
    """Return a function that polls `condition` until it returns a true value, and returns that value."""

    def poll_condition(condition, timeout_seconds=120):
        deadline = time.monotonic() + timeout_seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
            time.sleep(0.5)
        return value

    return poll_condition


@pytest.fixture(scope="session")
def run_on_cluster(lab):
    """Return a function that runs `script` in /shared/work, by default as user1 on the submit host.

    It asserts `expected_status` and returns stdout followed by stderr.
    """

    def run_script(script, user="user1", host="head", expected_status=0):
        process = lab.run_script(host, f"cd /shared/work && {script}", user)
        assert process.returncode == expected_status, f"{script}\n{process.stdout}{process.stderr}"
        return (process.stdout + process.stderr).replace("\r", "").strip()

    return run_script


@pytest.fixture
def declare_slurm(fleet):
    """Return a function that merges `overrides` into gpufleet_slurm until the test ends."""

    def set_overrides(**overrides):
        fleet.extra_vars["gpufleet_slurm__test"] = overrides

    yield set_overrides
    fleet.extra_vars.clear()


@pytest.fixture
def start_job(run_on_cluster, fleet, wait_until):
    """Return a function that submits a job, waits until it runs, and returns its id.

    The job is cancelled after the test.
    """

    def submit_job(options, script="sleep infinity"):
        job_id = run_on_cluster(f"sbatch --parsable --output=/dev/null {options} <<'END'\n#!/bin/bash\n{script}\nEND")
        wait_until(lambda: run_on_cluster(f"squeue -h -j {job_id} -o %T") == "RUNNING")
        return job_id

    yield submit_job
    fleet.run_as_root("head", "scancel --user=user1")
    wait_until(lambda: not fleet.run_as_root("head", "squeue -h"))
