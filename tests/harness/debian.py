"""This module builds Debian root file systems and looks up kernel releases, using the local machine's apt mirror."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tests.harness.cache import CACHE_DIRECTORY, ensure_cache_entry
from tests.harness.commands import HarnessError, run_command
from tests.harness.lab_state import LabState, acquire_lock

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@functools.cache
def get_native_architecture() -> str:
    """Return the local machine's Debian architecture, such as amd64."""
    return run_command("dpkg", "--print-architecture").strip()


@functools.cache
def _get_mirrors() -> dict[str, str]:
    """Return the URLs of the local machine's apt repositories, keyed by the label in their Release files."""
    lines = run_command("apt-get", "indextargets", "--format", "$(LABEL)|$(REPO_URI)").splitlines()
    mirrors = {label: uri.rstrip("/") for label, _, uri in (line.partition("|") for line in lines)}
    if override := os.environ.get("GPUFLEET_LAB_MIRROR"):
        return {"Debian": override}
    if "Debian" not in mirrors:
        raise HarnessError(
            "apt has no Debian mirror. Run `apt-get update`, or set GPUFLEET_LAB_MIRROR to a mirror URL."
        )
    return mirrors


def render_apt_sources(codename: str) -> str:
    """Return the debian.sources file of a default installation of `codename`."""
    suites = {"Debian": f"{codename} {codename}-updates", "Debian-Security": f"{codename}-security"}
    return "\n".join(
        f"Types: deb\nURIs: {_get_mirrors()[label]}\nSuites: {suite_names}\nComponents: main\nSigned-By: {KEYRING}\n"
        for label, suite_names in suites.items()
        if label in _get_mirrors()
    )


@functools.cache
def _get_apt_date_options() -> str:
    """Return the local machine's apt options for date checks, since a snapshot mirror has expired Release files."""
    return run_command("apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date")


def ensure_rootfs(
    lab_state: LabState, name: str, codename: str, options: Sequence[str], customize_script: str = "true"
) -> Path:
    """Return the cached root file system `name`, and build it with mmdebstrap and `options` if it is missing.

    `customize_script` is a shell script that runs in its top directory.
    """

    def build_rootfs(rootfs: Path) -> None:
        sources_path = rootfs.with_suffix(".sources")
        sources_path.write_text(render_apt_sources(codename))
        apt_options = [f"--aptopt={line}" for line in _get_apt_date_options().splitlines()]
        lab_state.run_command("mmdebstrap", "--mode=root", *apt_options, *options, codename, rootfs, sources_path)
        for sources_file in (*rootfs.glob("etc/apt/sources.list"), *rootfs.glob("etc/apt/sources.list.d/*")):
            sources_file.unlink()
        sources_path.rename(rootfs / "etc/apt/sources.list.d/debian.sources")
        (rootfs / "etc/resolv.conf").write_text("")
        (rootfs / "etc/hostname").write_text("localhost\n")
        lab_state.run_command("env", f"--chdir={rootfs}", "sh", "-ec", customize_script)

    return ensure_cache_entry(
        lab_state,
        name,
        (render_apt_sources(codename), _get_apt_date_options(), options, customize_script),
        build_rootfs,
    )


def find_latest_cloud_kernel(lab_state: LabState, codename: str) -> str:
    """Return the release of the latest cloud kernel of `codename`, in the format of `uname -r`.

    The result is never cached, since mirrors drop old header packages.
    """
    apt_directory = CACHE_DIRECTORY / f"apt-{codename}"
    settings = {
        "Dir::Etc::SourceList": apt_directory / "debian.sources",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": apt_directory / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": apt_directory,
        "Dir::Cache::pkgcache": "pkgcache.bin",
        "Acquire::Languages": "none",
        "APT::Sandbox::User": "root",
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    with acquire_lock(apt_directory.name):
        (apt_directory / "lists/partial").mkdir(parents=True, exist_ok=True)
        (apt_directory / "debian.sources").write_text(render_apt_sources(codename))
        lab_state.run_command("apt-get", *options, "update", "--error-on=any")
        dependencies = lab_state.run_command(
            "apt-cache", *options, "depends", f"linux-headers-cloud-{get_native_architecture()}"
        )
    if match := re.search(r"linux-headers-(\d\S+)", dependencies):
        return match[1]
    raise HarnessError(f"The mirror has no cloud kernel headers for {codename}.")
