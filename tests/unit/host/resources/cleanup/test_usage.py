"""Tests the detection of processes, jobs and files that use a prefix."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.cleanup import home_scan, removals
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.cleanup.usage import (
    PathReference,
    PrefixUsage,
    UsageQuery,
    find_usage,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem

ARCH = os.uname().machine


@pytest.fixture
def generation(tmp_path):
    path = tmp_path / ARCH / "generations/envs/torch/2.8-0123456789ab"
    filesystem.write_file(path / "data", "")
    return path


@contextmanager
def run_job(script="", **options):
    argv = ["sh", "-c", f"{script}\necho; read line"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as job:
        job.stdout.readline()
        yield job


def get_keep_reason(prefix, generation, retired_time=0):
    usage = PrefixUsage().add_local_processes(str(prefix))
    return usage.get_keep_reason([generation], link=prefix / ARCH / "envs/torch/2.8", retired_time=retired_time)


@pytest.mark.parametrize("source", ["environment", "working directory", "open file"])
def test_process_uses_a_generation(tmp_path, generation, source):
    options = {
        "environment": {"env": {"PATH": f"/usr/bin:{generation}/bin:/bin"}},
        "working directory": {"cwd": generation},
        "open file": {"script": f"cd {tmp_path}; exec 3<{generation.relative_to(tmp_path)}/data"},
    }
    with run_job(**options[source]) as job:
        assert get_keep_reason(tmp_path, generation) == f"it is in use by process {job.pid}"
        assert get_keep_reason(tmp_path, generation.with_name("2.8-ba9876543210")) is None
    assert get_keep_reason(tmp_path, generation) is None


def test_process_uses_the_generation_that_the_link_had_at_its_start(tmp_path, generation):
    with run_job(f": {tmp_path}/{ARCH}/envs/torch/2.8/bin/python"):
        assert get_keep_reason(tmp_path, generation, retired_time=time.time())
        assert get_keep_reason(tmp_path, generation, retired_time=time.time() - 60) is None


def test_real_path_is_mapped_to_a_prefix_behind_a_symlink(tmp_path, generation):
    (prefix := tmp_path / "link").symlink_to(tmp_path)
    with run_job(cwd=generation):
        assert get_keep_reason(prefix, prefix / generation.relative_to(tmp_path))


def test_missing_host_blocks_every_removal(generation):
    usage = PrefixUsage(missing_hosts=("node1",))
    assert "node1 may use it" in usage.get_keep_reason([generation], link=None, retired_time=0)


@pytest.mark.parametrize(
    ("script", "retired_time", "expected_reason"),
    [
        ("echo 12 2000; echo 7_[1-3] 1000", 1500, "Slurm job 7_[1-3]"),
        ("echo 12 2000", 1500, None),
        ("echo Unable to contact slurm controller >&2; exit 1", 1500, "Unable to contact slurm controller"),
    ],
)
def test_slurm_job_uses_generations_that_were_live_at_submission(
    tmp_path, monkeypatch, script, retired_time, expected_reason
):
    filesystem.write_file(tmp_path / "bin/squeue", f"#!/bin/sh\nset -f; {script}\n", 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    report = find_usage(HostContext(HostSettings("")), UsageQuery((str(tmp_path),), job_states="PENDING"))
    usage = PrefixUsage(tuple(PathReference(**reference) for reference in report["references"]))
    reason = usage.get_keep_reason([tmp_path], link=None, retired_time=retired_time)
    assert expected_reason in reason if expected_reason else reason is None


def test_home_scan_finds_venvs_kernels_and_conda_init(tmp_path):
    home = tmp_path / "home"
    filesystem.write_file(home / "projects/a/.venv/pyvenv.cfg", "home = /first/bin\ncommand = /ignored/python -m venv")
    filesystem.write_file(tmp_path / "scratch/mine/pyvenv.cfg", "home = /second/bin")
    (home / "venvs").symlink_to(tmp_path / "scratch")
    (home / "loop").symlink_to("loop")
    (home / "projects/up").symlink_to(home)
    filesystem.write_file(home / ".local/share/jupyter/kernels/mine/kernel.json", "/third/bin/python")
    filesystem.write_file(home / ".bashrc", "# /ignored\n/fourth/bin/conda")
    os.mkfifo(home / ".zshrc")
    assert {holder: text.strip() for holder, text in home_scan.scan_home(home) if text} == {
        f"the venv '{home}/projects/a/.venv'": "/first/bin",
        f"the venv '{home}/venvs/mine'": "/second/bin",
        f"the file '{home}/.local/share/jupyter/kernels/mine/kernel.json'": "/third/bin/python",
        f"the file '{home}/.bashrc'": "/fourth/bin/conda",
    }


@pytest.mark.parametrize(("include_network_homes", "expected_names"), [(False, ["user1"]), (True, ["user1", "user2"])])
def test_find_dependent_files_scans_network_homes_only_on_request(fake_host, include_network_homes, expected_names):
    fake_host.add_user("user1", 2001)
    fake_host.add_user("user2", 2002, home="/nfs/user2")
    fake_host.write_files(
        {
            "/proc/self/mounts": "/dev/sda1 / ext4 rw,relatime 0 0\nserver:/homes /nfs nfs4 rw,vers=4.2 0 0\n",
            "/home/user1/venv/pyvenv.cfg": "home = user1",
            "/nfs/user2/venv/pyvenv.cfg": "home = user2",
        }
    )
    dependents = home_scan.find_dependent_files(include_network_homes=include_network_homes)
    assert [text for _, text in dependents] == expected_names


def test_absent_image_stays_while_a_job_has_its_wrappers_on_path(tmp_path):
    root = tmp_path / ARCH
    filesystem.write_file(sif := root / "images/sha256-aa.sif", "image")
    filesystem.write_record(sif.with_suffix(".json"), name="first-name")
    filesystem.write_file(wrapper := root / "images/wrappers/tf@25/0123456789ab/tf-exec", f"exec {sif}")
    spec = removals.RemovalsSpec(images=(removals.AbsentItem("tf/25", ARCH),))
    host = HostContext(HostSettings(str(tmp_path)))
    with run_job(env={"PATH": str(wrapper.parent)}, executable="/bin/sh") as job:
        assert list(removals.plan_removal_changes(host, spec)) == []
    assert host.notices == [f"The image tf/25 stays until a later run: it is in use by process {job.pid}."]
    for change in list(removals.plan_removal_changes(host, spec)):
        change.apply()
    assert list(Path(root, "images").rglob("*")) == [root / "images/wrappers"]
