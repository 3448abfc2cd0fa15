"""Tests how a host identifies the driver in its package list and under WSL."""

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import driver_packages, host_facts


def test_select_driver_packages_returns_packages_versioned_with_driver():
    driver_versions = {
        "libcuda1": "535.261.03-1",
        "firmware-nvidia-gsp": "535.261.03-1",
        "kmod-nvidia-open-dkms": "3:580.95.05-1.el9",
        "libnvidia-compute-570-server": "570.172.08-0ubuntu0.24.04.1",
        "nvidia-fabric-manager": "565.77-1",
    }
    other_versions = {
        "nvidia-container-toolkit": "1.20.0-1",
        "nvidia-cuda-toolkit": "11.8.89~11.8.0-5",
        "nvidia-kernel-common": "20220217+3",
        "firmware-nvidia-graphics": "20250410-2",
        "linux-image-6.8.0-1008-nvidia": "6.8.0-1008.8",
        "systemd": "252.39-1",
    }
    assert set(driver_packages.select_driver_packages(driver_versions | other_versions)) == set(driver_versions)


def test_parse_wsl_gpus_returns_gpus_and_windows_driver():
    assert host_facts.parse_wsl_gpus("0x268410DE, 560.94\n") == (("10de:2684",), host_facts.DriverInfo("560.94", ""))
