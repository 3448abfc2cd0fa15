"""Starts a user's rootless Docker daemon. systemd runs it as that user, with the API socket as stdin.

It runs twice: first to enter rootlesskit's namespaces, and then inside them, where it executes dockerd. The daemon's
`runc` wrapper calls it again before each container is created.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from .._facts import processes
from .._resources.docker.rootless_paths import ROOTLESS_GRANTS_DIRECTORY, ROOTLESS_SETTINGS_PATH, SLURM_CONFLICT_MESSAGE
from .._utils import filesystem
from .._utils.errors import HostError
from .._utils.json_settings import merge_settings, read_json_settings
from . import dataset_access

_IN_NAMESPACE_SUBCOMMAND = "inside"
_CHECK_BUNDLE_SUBCOMMAND = "check-bundle"
_SYSTEMD_SOCKET_FD = 3
_TOOLKIT_CONFIG_PATH = Path("/etc/nvidia-container-runtime/config.toml")
_RUNC_WRAPPER = """#!/bin/sh
case " $* " in *" create --bundle "*) {check} "$@"; [ $? != {status} ] || exit 1 ;; esac
exec {runc} "$@"
"""
_ROOTLESSKIT_OPTIONS = (
    "--net=slirp4netns",
    "--mtu=65520",
    "--slirp4netns-sandbox=auto",
    "--slirp4netns-seccomp=auto",
    "--disable-host-loopback",
    "--port-driver=builtin",
    "--copy-up=/etc",  # each becomes a tmpfs of symlinks to the host's entries
    "--copy-up=/run",
    "--propagation=rslave",
)


def main() -> None:
    """Run the stage that the command-line arguments select."""
    state_directory = Path(os.environ["XDG_RUNTIME_DIR"], "gpufleet-docker")
    try:
        if sys.argv[1:] == [_IN_NAMESPACE_SUBCOMMAND]:
            _execute_dockerd(state_directory)
        elif sys.argv[1:2] == [_CHECK_BUNDLE_SUBCOMMAND]:
            dataset_access.check_bundle(sys.argv[2:])
        else:
            _enter_namespaces(state_directory)
    except (HostError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


def _enter_namespaces(state_directory: Path) -> None:
    if processes.find_slurmd_process():
        raise HostError(f"{SLURM_CONFLICT_MESSAGE} Use Apptainer here.")
    filesystem.write_file(state_directory / "daemon.json", json.dumps(_build_daemon_settings()), 0o600)
    client_proxies = read_json_settings(Path.home() / ".docker/config.json").get("proxies", {}).get("default", {})
    for scheme in ("http", "https", "no"):
        if value := client_proxies.get(f"{scheme}Proxy"):
            os.environ.setdefault(f"{scheme.upper()}_PROXY", value)
    options = [f"--state-dir={state_directory}/rootlesskit", *_ROOTLESSKIT_OPTIONS]
    os.execvp("rootlesskit", ["rootlesskit", *options, sys.argv[0], _IN_NAMESPACE_SUBCOMMAND])


def _build_daemon_settings() -> Any:
    """Return the site's daemon.json with the user's own merged over it."""
    data_root = filesystem.read_record(ROOTLESS_GRANTS_DIRECTORY / os.environ["USER"]).get("data")
    user_settings_path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "docker/daemon.json")
    site_settings = read_json_settings(ROOTLESS_SETTINGS_PATH) | ({"data-root": data_root} if data_root else {})
    return merge_settings(site_settings, read_json_settings(user_settings_path))


def _execute_dockerd(state_directory: Path) -> None:
    for name in ("docker", "containerd", "xtables.lock"):  # symlinks to the system daemon's files
        Path("/run", name).unlink(missing_ok=True)
    for name in ("/etc/cdi", "/run/cdi", "/etc/ssl"):
        _replace_symlink_with_bind_mount(Path(name))
    _disable_toolkit_cgroups()
    _wrap_runc(state_directory / "bin")
    # This affects only the network namespace. With nftables, dockerd does not enable forwarding itself.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    if Path("/etc/selinux/config").exists():  # SELinux denies iptables its lock file on an unlabelled tmpfs
        subprocess.run(["chcon", "--type=iptables_var_run_t", "/run"], check=False)
    os.dup2(sys.stdin.fileno(), _SYSTEMD_SOCKET_FD)
    with open(os.devnull) as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())
    os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
    os.execvp("dockerd", ["dockerd", "--host=fd://", f"--config-file={state_directory}/daemon.json"])


def _wrap_runc(directory: Path) -> None:
    """Put a `runc` that checks datasets first on PATH, where containerd and NVIDIA's runtime both look it up."""
    if runc := shutil.which("runc"):
        check = shlex.join([sys.argv[0], _CHECK_BUNDLE_SUBCOMMAND])
        script = _RUNC_WRAPPER.format(check=check, status=dataset_access.ACCESS_DENIED_STATUS, runc=shlex.quote(runc))
        filesystem.write_file(directory / "runc", script, 0o700)
        os.environ["PATH"] = f"{directory}:{os.environ['PATH']}"


def _replace_symlink_with_bind_mount(link: Path) -> None:
    """Bind-mount the target of `link` in its place, if it is a symlink to a directory.

    Readers of CDI specs do not follow a symlink to their directory, and a copied-up symlink can break relative symlinks
    below it.
    """
    if link.is_symlink() and link.is_dir():
        target = link.resolve()
        link.unlink()
        link.mkdir()
        subprocess.run(["mount", "--rbind", target, link], check=True)


def _disable_toolkit_cgroups() -> None:
    """Set `no-cgroups` in this mount namespace only: rootless `--gpus` needs it, and the system daemon must not."""
    if (text := filesystem.read_regular_file(_TOOLKIT_CONFIG_PATH)) and _TOOLKIT_CONFIG_PATH.parent.is_symlink():
        _TOOLKIT_CONFIG_PATH.parent.unlink()
        filesystem.write_file(_TOOLKIT_CONFIG_PATH, set_no_cgroups_option(text))


def set_no_cgroups_option(config_text: str) -> str:
    """Return the Container Toolkit's `config_text` with `no-cgroups = true`."""
    section = "[nvidia-container-cli]"
    before, _, after = re.sub(r"(?m)^\s*no-cgroups\s*=.*$", "", config_text).partition(section)
    return f"{before}\n{section}\nno-cgroups = true{after}\n"
