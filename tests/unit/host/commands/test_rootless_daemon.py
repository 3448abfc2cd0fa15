"""The two stages that start a user's rootless Docker daemon."""

import json
import os
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import rootless_daemon
from tests.unit.host.facts.fake_hardware import add_executable, add_process

LAUNCHER = "/usr/local/libexec/gpufleet-dockerd"
STATE_DIRECTORY = "/run/user/2001/gpufleet-docker"


@pytest.fixture
def run_launcher(fake_host, monkeypatch):
    """Return a function that runs the launcher, and returns the command line that it executes."""
    os.environ.update(USER="user1", XDG_RUNTIME_DIR="/run/user/2001")
    fake_host.write_files({"/proc/sys/net/ipv4/ip_forward": "0"})
    fake_host.duplicated_descriptors, executed = [], []
    monkeypatch.setattr(os, "dup2", lambda *descriptors: fake_host.duplicated_descriptors.append(descriptors))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(fileno=lambda: 0))

    def run_launcher(*arguments):
        monkeypatch.setattr(sys, "argv", [LAUNCHER, *arguments])
        os.execvp = lambda executable, argv: executed.append(argv)  # FakeHost restores the attribute
        rootless_daemon.main()
        return executed.pop()

    return run_launcher


def test_first_stage_merges_settings_and_executes_rootlesskit(run_launcher, fake_host):
    fake_host.write_files(
        {
            "/etc/gpufleet/rootless-docker.json": '{"features": {"cdi": true}, "mtu": 1500}',
            "/etc/gpufleet/rootless-docker.d/user1": '{"data": "/scratch/user1"}',
            "/home/user1/.config/docker/daemon.json": '{"features": {"buildkit": true}, "mtu": 1400}',
        }
    )
    argv = run_launcher()
    assert argv[:2] == ["rootlesskit", f"--state-dir={STATE_DIRECTORY}/rootlesskit"]
    assert argv[-2:] == [LAUNCHER, "inside"]
    assert json.loads(Path(STATE_DIRECTORY, "daemon.json").read_text()) == {
        "features": {"cdi": True, "buildkit": True},
        "mtu": 1400,
        "data-root": "/scratch/user1",
    }


def test_first_stage_fills_in_proxies_from_client_config(run_launcher, fake_host):
    proxies = {"httpProxy": "http://client", "httpsProxy": "http://client"}
    fake_host.write_files({"/home/user1/.docker/config.json": json.dumps({"proxies": {"default": proxies}})})
    os.environ["HTTPS_PROXY"] = "http://unit"
    run_launcher()
    actual = {name: value for name, value in os.environ.items() if name.endswith("_PROXY")}
    assert actual == {"HTTP_PROXY": "http://client", "HTTPS_PROXY": "http://unit"}


def test_first_stage_refuses_to_start_on_slurm_node(run_launcher, fake_host):
    add_process(fake_host, 900, "slurmd")
    with pytest.raises(SystemExit, match="Use Apptainer here"):
        run_launcher()


def test_second_stage_prepares_namespace_and_executes_dockerd(run_launcher, fake_host):
    """rootlesskit has replaced the entries of /etc and /run with symlinks into a read-only copy."""
    toolkit_config = "[nvidia-container-cli]\nno-cgroups = false\n"
    fake_host.write_files(
        {
            "/etc/.ro/nvidia-container-runtime/config.toml": toolkit_config,
            "/etc/.ro/cdi/nvidia.yaml": "",
            "/run/.ro/docker/key": "",
            "/etc/selinux/config": "",
        }
    )
    for path in map(Path, ("/etc/nvidia-container-runtime", "/etc/cdi", "/run/docker")):
        path.symlink_to(f".ro/{path.name}")
    add_executable(fake_host, "/usr/bin/runc")
    fake_host.add_command("mount|chcon")

    assert run_launcher("inside") == ["dockerd", "--host=fd://", f"--config-file={STATE_DIRECTORY}/daemon.json"]

    assert fake_host.commands == ["mount --rbind /etc/.ro/cdi /etc/cdi", "chcon --type=iptables_var_run_t /run"]
    assert not os.path.lexists("/run/docker")
    assert "no-cgroups = true" in Path("/etc/nvidia-container-runtime/config.toml").read_text()
    assert Path("/etc/.ro/nvidia-container-runtime/config.toml").read_text() == toolkit_config
    assert os.environ["PATH"].startswith(f"{STATE_DIRECTORY}/bin:")
    assert Path(STATE_DIRECTORY, "bin/runc").read_text().endswith('exec /usr/bin/runc "$@"\n')
    assert (os.environ["LISTEN_FDS"], fake_host.duplicated_descriptors[0]) == ("1", (0, 3))
    assert Path("/proc/sys/net/ipv4/ip_forward").read_text() == "1"


def test_second_stage_exits_if_bind_mount_fails(run_launcher, fake_host):
    os.makedirs("/etc/.ro/cdi")
    os.symlink(".ro/cdi", "/etc/cdi")
    fake_host.add_command("mount", status=32)
    with pytest.raises(SystemExit, match="exit status 32"):
        run_launcher("inside")


@pytest.mark.parametrize(
    "config_text",
    [
        "",
        "[nvidia-container-cli]\n#no-cgroups = false\n",
        "[nvidia-container-cli]\n no-cgroups = false\n[other]\na = 1\n",
    ],
)
def test_set_no_cgroups_option_changes_only_that_option(config_text):
    expected = tomllib.loads(config_text) | {"nvidia-container-cli": {"no-cgroups": True}}
    assert tomllib.loads(rootless_daemon.set_no_cgroups_option(config_text)) == expected
