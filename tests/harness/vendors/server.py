"""This module writes the fake repositories in their vendors' layouts and serves them on a lab's bridge."""

import os
import shutil
import sys
from pathlib import Path

from tests.harness import Lab, debian
from tests.harness.commands import HarnessError, wait_for_port
from tests.harness.lab_state import LabState
from tests.harness.vendors import formats, package_sets
from tests.harness.vendors.formats import RepositorySigner

PORT = 8090
_MIRROR_NAMES = ("nvidia", "container_toolkit", "docker", "epel")
_ARCH = os.uname().machine
_NVIDIA_ARCH = "sbsa" if _ARCH == "aarch64" else _ARCH


def get_server_url(lab: Lab) -> str:
    """Return the base URL of the repository server of `lab`."""
    return f"http://{_get_bridge_ip_address(lab)}:{PORT}"


def get_document_root(lab: Lab) -> Path:
    """Return the directory that the repository server of `lab` serves."""
    return lab.directory / "vendors"


def serve_repositories(lab: Lab, include_rpms: bool = False) -> dict[str, dict[str, str]]:
    """Write and serve the repositories of `lab`, and return `mirrors` and `fingerprints` for gpufleet_network.

    The dnf repositories are written only if `include_rpms` is true.
    """
    lab_state = LabState.load(lab.name)
    if not lab_state:
        raise HarnessError(f"The lab {lab.name} does not exist.")
    kernels = sorted({lab.run_script(host, "uname -r").stdout.strip() for host in lab.hosts})
    signer = RepositorySigner.create(lab.directory / "gnupg")
    try:
        signer.export_public_key(get_document_root(lab) / "key.asc")
        _write_apt_repositories(get_document_root(lab), kernels, signer)
        if include_rpms:
            _write_dnf_repositories(get_document_root(lab), get_server_url(lab), signer)
    finally:
        signer.stop()
    server_command = (
        sys.executable,
        "-m",
        "http.server",
        "--bind",
        _get_bridge_ip_address(lab),
        "--directory",
        get_document_root(lab),
        str(PORT),
    )
    wait_for_port(_get_bridge_ip_address(lab), PORT, lab_state.start_daemon("vendors", *server_command))
    return {
        "mirrors": {name: f"{get_server_url(lab)}/{name}" for name in _MIRROR_NAMES},
        "fingerprints": dict.fromkeys(_MIRROR_NAMES, signer.fingerprint),
    }


def render_dnf_repository_entry(server_url: str, name: str, path: str, enabled: bool = True) -> str:
    """Return the .repo file section for the repository `name` at `path` below `server_url`."""
    return (
        f"[{name}]\nname={name}\nbaseurl={server_url}/{path}\n"
        f"enabled={enabled:d}\ngpgcheck=1\ngpgkey={server_url}/key.asc\n"
    )


def _get_bridge_ip_address(lab: Lab) -> str:
    return lab.variables["lab_registry"].partition(":")[0]


def _write_apt_repositories(document_root: Path, kernels: list[str], signer: RepositorySigner) -> None:
    repositories = {
        ("debian12", "3bf863cc"): package_sets.iter_nvidia_debian_packages(package_sets.DRIVER_RELEASES),
        ("debian13", "8793F200"): package_sets.iter_nvidia_debian_packages(package_sets.DRIVER_RELEASES[-1:]),
        ("ubuntu2404", "3bf863cc"): package_sets.iter_nvidia_ubuntu_packages(),
    }
    for (name, key_id), drivers in repositories.items():
        repository_directory = document_root / "nvidia" / name / _NVIDIA_ARCH
        formats.write_flat_apt_repository(
            repository_directory,
            [*drivers, *package_sets.iter_dcgm_packages(), *package_sets.iter_dkms_and_header_debs(kernels)],
            signer,
        )
        signer.export_public_key(repository_directory / f"{key_id}.pub")
    toolkit_directory = document_root / "container_toolkit"
    formats.write_flat_apt_repository(
        toolkit_directory / "stable/deb" / debian.get_native_architecture(),
        package_sets.iter_container_toolkit_packages(),
        signer,
    )
    signer.export_public_key(toolkit_directory / "gpgkey")
    main, restricted = package_sets.iter_dkms_and_header_debs(kernels), package_sets.iter_canonical_packages(kernels)
    components = {"main": main, "restricted": restricted, "universe": (), "multiverse": ()}
    formats.write_ubuntu_repository(document_root / "ubuntu", components, signer)


def _write_dnf_repositories(document_root: Path, server_url: str, signer: RepositorySigner) -> None:
    drivers = list(package_sets.iter_nvidia_rpms(package_sets.DRIVER_RELEASES, "1"))
    entries = {
        "almalinux-release-nvidia-driver": render_dnf_repository_entry(
            server_url, "almalinux-nvidia", "almalinux"
        ).encode(),
        "nvidia-release": render_dnf_repository_entry(server_url, "amazonlinux-nvidia", "amazon").encode(),
    }
    kernel = package_sets.RPM_KERNEL
    repositories = {
        "base": package_sets.iter_base_rpms(kernel, entries),
        f"nvidia/rhel10/{_NVIDIA_ARCH}": [
            *drivers,
            *package_sets.iter_dcgm_packages(),
            *package_sets.iter_container_toolkit_packages(),
        ],
        f"epel/9/Everything/{_ARCH}": package_sets.iter_epel_packages(),
        f"docker/rhel/9/{_ARCH}/stable": package_sets.iter_docker_packages(),
        "almalinux": package_sets.iter_signed_driver_rpms(kernel, "nvidia-open-kmod", "kmod-nvidia-open"),
        "extensions": package_sets.iter_signed_driver_rpms(kernel, "nvidia-open", "kmod-nvidia"),
        "amazon": [*package_sets.iter_nvidia_rpms(["580.82.07"], "1.amzn2023"), *package_sets.iter_epel_packages()],
    }
    for path, packages in repositories.items():
        formats.write_rpm_repository(document_root / path, packages, signer)
    plain_directory, modular_directory = (
        document_root / "nvidia" / name / _NVIDIA_ARCH for name in ("rhel10", "rhel9")
    )
    signer.export_public_key(plain_directory / "CDF6BA43.pub")
    shutil.copytree(plain_directory, modular_directory)
    formats.add_module_streams(modular_directory, drivers)
    for key_path in (
        modular_directory / "D42D0685.pub",
        document_root / "docker/rhel/gpg",
        *(document_root / f"epel/RPM-GPG-KEY-EPEL-{major}" for major in (9, 10)),
    ):
        signer.export_public_key(key_path)
    (document_root / "epel/10").symlink_to("9")
    (document_root / "nvidia/amzn2023").symlink_to("rhel9")
