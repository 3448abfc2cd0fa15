"""Defines the fixtures that the tests of several features share."""

import os
import subprocess

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import TODAY, build_declaration, build_facts
from tests.unit.controller.features.slurm.cluster_runner import ClusterRunner

_ROOTLESS_USER = {"name": "user1", "docker": "rootless"}
_TOOLKIT_EXECUTABLES = {"nvidia-container-runtime-hook": "/usr/bin/nvidia-container-runtime-hook"}


@pytest.fixture
def cluster(tmp_path):
    """Return a ClusterRunner with an empty lock directory."""
    return ClusterRunner(tmp_path)


@pytest.fixture
def plan_docker_host(tmp_path):
    """Return a function that plans a Debian 13 host, by default with the Container Toolkit and one rootless user."""

    def plan_host(*gpus, executables=_TOOLKIT_EXECUTABLES, groups=None, users=_ROOTLESS_USER, **variables):
        declaration = build_declaration(tmp_path, users=users, **variables)
        facts = build_facts(*gpus, os="debian-13", glibc="2.41", executables=executables, is_root=True)
        locks = LockStore(tmp_path / "locks", offline=True)
        return plan_fleet({"node": declaration}, {"node": facts}, locks, TODAY, groups=groups)["node"]

    return plan_host


@pytest.fixture
def install_script(tmp_path):
    """Return a function that writes an executable script to the PATH of `run_command`."""

    def write_script(name, text):
        (path := tmp_path / name).write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}")
        path.chmod(0o755)

    return write_script


@pytest.fixture
def run_command(tmp_path):
    """Return a function that runs a command with `tmp_path` as its working directory, its home and first on PATH."""

    def run_process(*argv, **variables):
        variables |= {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path)}
        return subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False)

    return run_process
