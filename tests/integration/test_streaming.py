"""This test submits jobs as AWX does.

They pass through ansible-runner's transmit, worker and process, and the inventory is a script.
"""

import json
import shutil
import subprocess

import pytest
import yaml

import gpufleet
from tests.integration.conftest import MINIMAL_ENVIRONMENT


@pytest.fixture
def submit_job(write_inventory, tmp_path, run_command):
    """Return a function that submits `playbook` and returns the job's status and output."""
    job_directory, inventory = tmp_path / "job", write_inventory(envs=[MINIMAL_ENVIRONMENT])
    assert gpufleet.lock(inventory).ok
    inventory_json = run_command("ansible-inventory", "-i", inventory, "--list", "--export", stderr=None)
    shutil.move(inventory, job_directory / "project/site")
    for directory in ("inventory", "env"):
        (job_directory / directory).mkdir()
    (job_directory / "inventory/hosts").write_text(f"#!/bin/sh\ncat <<'END'\n{inventory_json}\nEND\n")
    (job_directory / "inventory/hosts").chmod(0o700)

    def stream_job(playbook, **variables):
        play = {"name": playbook, "ansible.builtin.import_playbook": f"gpufleet.stack.{playbook}"}
        (job_directory / "project/main.yml").write_text(yaml.safe_dump([play]))
        (job_directory / "env/extravars").write_text(json.dumps({"awx_job_id": 1, **variables}))
        (result_directory := tmp_path / "received").mkdir(exist_ok=True)
        stream = b""
        for step in (
            ["transmit", job_directory, "--playbook", "main.yml"],
            ["worker"],
            ["process", result_directory, "--ident", "job"],
        ):
            stream = subprocess.run(["ansible-runner", *step], input=stream, capture_output=True, check=False).stdout
        status = (result_directory / "artifacts/job/status").read_text()
        shutil.rmtree(result_directory)
        return status, stream.decode()

    return stream_job


def test_streamed_jobs_apply_frozen_locks_and_run_doctor(submit_job, prefix, run_with_modules):
    status, output = submit_job("site")
    assert (status, "gpufleet_lock_mode is frozen" in " ".join(output.split())) == ("failed", True), output

    status, output = submit_job("site", inventory_dir="site")
    assert (status, "WARNING" in output) == ("successful", False), output
    assert (
        run_with_modules(prefix, "module load tiny; python -c 'import tabulate; print(tabulate.__name__)'")
        == "tabulate\n"
    )

    status, output = submit_job("doctor", inventory_dir="site", doctor_exercise=False)
    assert (status, "Name the first broken layer" in output) == ("successful", True), output
