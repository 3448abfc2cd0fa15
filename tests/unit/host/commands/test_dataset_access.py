"""The rootless daemon's `runc` rejects a workspace whose dataset needs a supplementary group."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import dataset_access, rootless_daemon
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files.resource import FileSpec
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api import host_programs

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="setgroups needs root")

GID = 4242
# Like root in a user namespace, for files whose owner is not mapped into it.
WITHOUT_DAC_OVERRIDE = ["setpriv", f"--groups={GID}", "--bounding-set=-dac_override,-dac_read_search"]


@pytest.fixture
def create_container(tmp_path, monkeypatch):
    launcher = str(tmp_path / "dockerd")
    fake_runc = FileSpec(str(tmp_path / "real/runc"), "#!/bin/sh\necho created\n", mode=0o755)
    for file in (
        *host_programs.plan_program_files(launcher, rootless_daemon, sys.executable, tmp_path / "lib"),
        fake_runc,
    ):
        (path := Path(file.path)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file.content)
        path.chmod(file.mode)
    monkeypatch.setattr(sys, "argv", [launcher])
    for name, value in {"PATH": f"{tmp_path}/real:{os.defpath}", "USER": "user1", "XDG_RUNTIME_DIR": "/run"}.items():
        monkeypatch.setenv(name, value)
    rootless_daemon._wrap_runc(tmp_path / "bin")

    def run_runc_create(dataset):
        mount = {"destination": "/home/devuser/repo/dataset", "source": str(dataset)}
        (tmp_path / "config.json").write_text(json.dumps({"mounts": [mount]}))
        command = ["runc", "--log", tmp_path / "log.json", "create", "--bundle", tmp_path, "container"]
        return subprocess.run([*WITHOUT_DAC_OVERRIDE, *command], capture_output=True, text=True, check=False)

    return run_runc_create


@pytest.fixture
def group_directory(tmp_path):
    (path := tmp_path / "group data").mkdir()
    os.chown(path, GID, GID)
    path.chmod(0o2770)
    return path


@requires_root
def test_runc_wrapper_rejects_group_only_dataset(create_container, group_directory, tmp_path):
    process = create_container(group_directory)
    assert (process.returncode, process.stdout) == (1, "")
    message = json.loads((tmp_path / "log.json").read_text())["msg"]
    assert f"setfacl -R -m u:user1:rwX,d:u:user1:rwX '{group_directory}'" in message


@requires_root
def test_runc_wrapper_accepts_public_dataset_below_group_directory(create_container, group_directory):
    (dataset := group_directory / "public").mkdir(0o755)
    os.chown(dataset, GID, GID)
    assert create_container(dataset).stdout == "created\n"


@pytest.fixture
def write_bundle(tmp_path, monkeypatch):
    """Simulate a process that can read a path only while it has its supplementary groups. Return runc's arguments."""
    groups = [GID]
    monkeypatch.setenv("USER", "user1")
    monkeypatch.setattr(os, "setgroups", lambda gids: groups.__setitem__(slice(None), gids))
    monkeypatch.setattr(os, "access", lambda path, mode: GID in groups)

    def write_config(destination):
        mounts = [{"destination": destination, "source": str(tmp_path)}]
        (tmp_path / "config.json").write_text(json.dumps({"mounts": mounts}))
        return ["--log", str(tmp_path / "log.json"), "create", "--bundle", str(tmp_path), "container"]

    return write_config


def test_check_bundle_tests_dataset_without_supplementary_groups(write_bundle, tmp_path, capsys):
    with pytest.raises(SystemExit) as raised:
        dataset_access.check_bundle(write_bundle("/home/devuser/repo/dataset"))
    assert raised.value.code == dataset_access.ACCESS_DENIED_STATUS
    message = capsys.readouterr().err.strip()
    assert message.startswith(f"DATASET {tmp_path} is not readable in a rootless container")
    assert json.loads((tmp_path / "log.json").read_text()) == {"level": "error", "msg": message}


def test_check_bundle_ignores_other_mounts(write_bundle, tmp_path):
    dataset_access.check_bundle(write_bundle("/data"))
    assert not (tmp_path / "log.json").exists()
