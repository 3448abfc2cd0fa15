"""Installed packages, and the classification of the driver's packages."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import driver_packages, installed_packages


def test_package_queries_distinguish_dpkg_states(fake_host):
    fake_host.add_command(
        "dpkg-query --show", "a 1 installed\nb 2 half-configured\nc 3 config-files\nd  not-installed\n"
    )
    assert installed_packages.get_package_versions("apt") == {"a": "1", "b": "2"}
    assert installed_packages.get_configured_package_versions("apt") == {"a": "1"}


def test_get_package_versions_is_empty_without_package_manager(fake_host):
    assert installed_packages.get_package_versions("dnf") == {}


def test_select_driver_packages_requires_driver_name_and_release():
    packages = {
        "kmod-nvidia-open-dkms": "3:580.95.05-1.el9",
        "libcuda1": "565.77-1",
        "nvidia-container-toolkit": "1.17.8-1",
        "nvidia-driver-pinning-580": "580.95.05-1",
        "libnvidia-egl-wayland1": "1:1.1.13-1",
        "systemd": "257.8-1",
    }
    releases = driver_packages.select_driver_packages(packages)
    assert releases == {"kmod-nvidia-open-dkms": "580.95.05", "libcuda1": "565.77"}
    assert [driver_packages.get_driver_branch(release) for release in releases.values()] == ["580", "565"]


@pytest.mark.parametrize(
    ("name", "expected_type", "has_modules"),
    [
        ("nvidia-kernel-open-dkms", "open", True),
        ("nvidia-kernel-dkms", "proprietary", True),
        ("nvidia-driver-580-server", "proprietary", False),
        ("nvidia-driver-580-open", "open", False),
        ("nvidia-opencl-icd", "", False),
    ],
)
def test_get_kernel_module_type_classifies_name(name, expected_type, has_modules):
    assert driver_packages.get_kernel_module_type(name) == expected_type
    assert driver_packages.has_kernel_modules(name) is has_modules
