"""A module that is called directly never has its secrets written to a file on the host."""

import os
import sys
from pathlib import Path

import pytest
import yaml


@pytest.fixture
def run_files_module(tmp_path, run_command):
    def run_playbook(secrets, expected_status=0, **environment_variables):
        arguments = {"site": {"prefix": str(tmp_path), "keys": secrets}, "files": [{"path": f"{tmp_path}/file"}]}
        variables = {"ansible_pipelining": False, "ansible_remote_tmp": f"{tmp_path}/remote"}
        task = {"gpufleet.stack.files": arguments}
        play = {"hosts": "localhost", "gather_facts": False, "vars": variables, "tasks": [task]}
        (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
        argv = [Path(sys.executable).with_name("ansible-playbook"), "-vvv", "play.yml"]
        return run_command(*argv, cwd=tmp_path, expected_status=expected_status, env=os.environ | environment_variables)

    return run_playbook


def test_module_enables_pipelining(run_files_module, tmp_path):
    assert " PUT " not in run_files_module({"users/user1": "marker-secret"})
    assert (tmp_path / "file").exists()
    assert not list(tmp_path.glob("remote/*"))


def test_only_call_with_secrets_is_refused_without_pipelining(run_files_module, tmp_path):
    output = run_files_module({"users/user1": "marker-secret"}, expected_status=2, ANSIBLE_KEEP_REMOTE_FILES="true")
    assert "unset ANSIBLE_KEEP_REMOTE_FILES" in output
    assert not list(tmp_path.glob("remote/*"))

    assert " PUT " in run_files_module({}, ANSIBLE_KEEP_REMOTE_FILES="true")
    assert (tmp_path / "file").exists()
