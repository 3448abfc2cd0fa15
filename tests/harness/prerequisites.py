"""This module checks and installs what the harness requires on the local machine."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tests.harness import debian
from tests.harness.commands import HarnessError, run_command
from tests.harness.lab_state import find_cgroup_root

PACKAGES_BY_EXECUTABLE = {
    "as": "binutils",
    "chromium": "chromium",
    "createrepo_c": "createrepo-c",
    "docker-registry": "docker-registry",
    "gpg": "gpg",
    "gpg-agent": "gpg-agent",
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "openssl": "openssl",
    "rpmbuild": "rpm",
    "ssh": "openssh-client",
    "systemd-nspawn": "systemd-container",
    "tinyproxy": "tinyproxy-bin",
    "xauth": "xauth",
    "Xvfb": "xvfb",
    "xwininfo": "x11-utils",
}


def list_missing_packages() -> list[str]:
    """Return the required Debian packages that are not installed."""
    missing_packages = [
        package for executable, package in PACKAGES_BY_EXECUTABLE.items() if not shutil.which(executable)
    ]
    return missing_packages if Path(debian.KEYRING).exists() else [*missing_packages, "debian-archive-keyring"]


def get_lab_skip_reason() -> str | None:
    """Return the reason why labs cannot run on this machine, or None if they can."""
    if os.geteuid() != 0:
        return "Test hosts need root."
    if find_cgroup_root() is None:
        return "Test hosts need Linux with a cgroup v2 hierarchy."
    if missing_packages := list_missing_packages():
        return f"Test hosts need {', '.join(missing_packages)}. Run `python -m tests.harness install`."
    return None


def require_prerequisites() -> None:
    """Raise HarnessError if labs cannot run on this machine."""
    if reason := get_lab_skip_reason():
        raise HarnessError(reason)


def install_missing_packages() -> list[str]:
    """Install the missing packages, and return their names."""
    missing_packages = list_missing_packages()
    if not missing_packages:
        return []
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise HarnessError(f"Installing {', '.join(missing_packages)} needs root and apt.")
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    run_command("apt-get", "update")
    with _disable_service_autostart():
        run_command("apt-get", "install", "--yes", "--no-install-recommends", *missing_packages, env=environment)
    if "docker-registry" in missing_packages and shutil.which("systemctl"):
        run_command("systemctl", "disable", "docker-registry.service")  # else it starts at the next boot
    return missing_packages


@contextlib.contextmanager
def _disable_service_autostart() -> Iterator[None]:
    """Prevent packages from starting their services, unless the machine already has a policy-rc.d."""
    policy_path = Path("/usr/sbin/policy-rc.d")
    if os.path.lexists(policy_path):
        yield
        return
    policy_path.write_text("#!/bin/sh\nexit 101\n")
    try:
        policy_path.chmod(0o755)
        yield
    finally:
        policy_path.unlink()
