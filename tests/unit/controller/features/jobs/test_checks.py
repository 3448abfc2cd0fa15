"""Tests the validation of `gpufleet_jobs`, and the checks of each job against its partition."""

import re

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration
from tests.unit.controller.features.slurm.cluster_runner import SLURM, format_findings

JOB = {"name": "train", "command": "true"}


@pytest.fixture
def check_job(cluster):
    """Lock the cluster's nodes, and return a function that returns the findings of a job as text."""
    cluster.plan_hosts()
    return lambda job, **variables: format_findings(cluster.plan_hosts({}, jobs=JOB | job, **variables))


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"jobs": JOB}, "Jobs need a cluster"),
        ({"slurm": SLURM, "jobs": {"name": "train"}}, "command: This key is required"),
        ({"slurm": SLURM, "jobs": JOB | {"partition": "gup"}}, "Did you mean gpu?"),
        ({"slurm": SLURM, "jobs": JOB | {"env": "tf"}}, "gpufleet_envs has no"),
        ({"slurm": SLURM, "jobs": JOB | {"sbatch": {"--nodes": 9}}}, "the job's own nodes"),
        ({"slurm": SLURM, "jobs": JOB | {"sbatch": {"comment": "a\nid"}}}, "more than one"),
    ],
)
def test_validate_jobs_rejects_invalid_job(variables, expected_message):
    with pytest.raises(DeclarationError, match=re.escape(expected_message)):
        build_declaration(**variables)


def test_validate_jobs_accepts_absent_job_without_command_or_cluster():
    assert build_declaration(jobs={"name": "train", "state": "absent"}).jobs[0].state == "absent"


@pytest.mark.parametrize(
    ("job", "expected_message"),
    [
        ({"nodes": 2, "gpus_per_node": 1, "time": "04:00:00", "sbatch": {"mem": "400G"}}, ""),
        ({"nodes": 3, "gpus_per_node": 1}, "requests 3 nodes, and can have 2"),
        ({"gpus_per_node": 4}, "the most is 2"),
        ({"nodes": 2, "gpus_per_node": 2}, "only 1 have as many"),
        ({"gpus_per_node": 2, "gpu_type": "a100"}, "the most is 1"),
        ({"gpus_per_node": 1, "gpu_type": "v100"}, "there are a100, h100"),
        ({"gpus_per_node": 2, "cpus_per_task": 40}, "80 CPUs"),
        ({"gpus_per_node": 1, "sbatch": {"mem": "1T"}}, "1048576 MiB"),
        ({"gpus_per_node": 1, "time": "1-00:00:00"}, "the limit is 04:00:00"),
        ({}, "requests no GPU"),
    ],
)
def test_list_findings_checks_job_against_managed_partition(check_job, job, expected_message):
    messages = check_job(job)
    assert expected_message in messages
    assert bool(messages) == bool(expected_message)


@pytest.mark.parametrize(
    ("partition", "gpu_count", "expected_message"),
    [("x86", 2, ""), ("x86", 3, "the most is 2"), ("arm", 1, "for its aarch64 nodes")],
)
def test_list_findings_checks_job_against_targets_of_unmanaged_partition(
    check_job, partition, gpu_count, expected_message
):
    messages = check_job(
        {"env": "e", "partition": partition, "nodes": 9, "gpus_per_node": gpu_count},
        scope="user",
        targets=[{"name": "x86", "gpus": ["H100"] * 2}, {"name": "arm", "gpus": "GH200", "arch": "aarch64"}],
        slurm={"managed": False, "partitions": [{"name": name, "targets": name} for name in ("x86", "arm")]},
        envs={"name": "e", "targets": "x86"},
    )
    assert expected_message in messages
    assert bool(messages) == bool(expected_message)


@pytest.mark.parametrize(
    ("job", "variables"),
    [
        ({"env": "old"}, {"envs": {"name": "old", "state": "absent"}}),
        ({"image": "old/1"}, {"images": {"name": "old/1", "state": "absent"}}),
        ({"modules": "old"}, {"modules": {"name": "old/1", "state": "absent"}}),
        ({"modules": "cuda/12.4"}, {"cuda": {"version": "12.4", "state": "absent"}}),
    ],
)
def test_list_findings_reports_job_that_loads_absent_module(check_job, job, variables):
    job = job | {"gpus_per_node": 1}
    assert "which has state: absent" in check_job(job, **variables)
    assert check_job(job | {"state": "absent"}, **variables) == ""
