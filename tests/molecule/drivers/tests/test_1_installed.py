"""These tests check the result of the first run on each OS family."""

import pytest

from tests.molecule._shared.drivers import (
    find_driver_packages,
    get_installed_packages,
    list_nvidia_kernel_modules,
    run_on_host,
)

testinfra_hosts = ["debian"]

OPEN_LICENSE = "Dual MIT/GPL"
EXPECTED_DRIVERS = {  # release, licence, and a package that identifies the source
    "debian": ("580.95.05", OPEN_LICENSE, "nvidia-kernel-open-dkms"),  # NVIDIA's, since Debian has no Fabric Manager
    "ubuntu": ("570.172.08", OPEN_LICENSE, "nvidia-dkms-570-open"),
    "canonical": ("580.95.05", OPEN_LICENSE, "nvidia-dkms-580-server-open"),
    "signed": ("580.95.05", OPEN_LICENSE, "nvidia-headless-no-dkms-580-server-open"),
    "rocky9": ("570.172.08", OPEN_LICENSE, "kmod-nvidia-open-dkms"),  # not in the default stream
    "rocky10": ("580.82.07", "NVIDIA", "kmod-nvidia-latest-dkms"),
    "alma": ("580.95.05", OPEN_LICENSE, "nvidia-open-kmod"),
    "rhel": ("580.95.05", OPEN_LICENSE, "kmod-nvidia"),
    "amazon": ("580.82.07", OPEN_LICENSE, "kmod-nvidia-open-dkms"),
}


@pytest.mark.parametrize("host_name", EXPECTED_DRIVERS)
def test_host_has_single_driver_release_and_its_module(lab, host_name):
    release, licence, package = EXPECTED_DRIVERS[host_name]
    assert list_nvidia_kernel_modules(lab, host_name) == [f"{release} {licence}"]
    assert package in find_driver_packages(lab, host_name, release)
    assert find_driver_packages(lab, host_name) - {"nvidia-modprobe"} <= find_driver_packages(lab, host_name, release)
    blacklist = run_on_host(lab, host_name, "modprobe --showconfig | grep ^blacklist").split()
    assert {"nouveau", "nova_core", "nova_drm"} <= set(blacklist)


@pytest.mark.parametrize("host_name", ["signed", "alma"])
def test_secure_boot_host_gets_signed_modules(lab, host_name):
    assert "dkms" not in get_installed_packages(lab, host_name)


@pytest.mark.parametrize(
    ("host_name", "package"),
    [
        ("debian", "nvidia-fabricmanager"),
        ("ubuntu", "nvidia-fabricmanager-570"),
        ("rocky9", "nvidia-fabric-manager"),
        ("rocky10", "nvidia-fabricmanager"),
    ],
)
def test_nvswitch_host_gets_fabric_manager_of_same_release(lab, host_name, package):
    assert get_installed_packages(lab, host_name)[package] == EXPECTED_DRIVERS[host_name][0]
    assert run_on_host(lab, host_name, "systemctl is-enabled nvidia-fabricmanager") == "enabled"


@pytest.mark.parametrize(
    ("host_name", "upgrade_command"),
    [
        ("debian", "apt-get --simulate dist-upgrade"),
        ("ubuntu", "apt-get --simulate dist-upgrade"),
        ("rocky9", "dnf upgrade --assumeno --setopt=gpufleet-nvidia.module_hotfixes=1 || true"),
        ("rocky10", "dnf upgrade --assumeno || true"),
    ],
)
def test_system_upgrade_does_not_change_driver(lab, host_name, upgrade_command):
    assert "590.48.01" not in run_on_host(lab, host_name, upgrade_command)


def test_docker_gets_container_toolkit(host, lab):
    assert "nvidia" in host.check_output("docker info --format '{{json .Runtimes}}'")
    assert {"docker-ce", "nvidia-container-toolkit"} <= set(get_installed_packages(lab, "rocky9"))


def test_services_start_after_reboot_and_next_run_contacts_no_repository(lab, rerun_site):
    lab.reboot_host("debian")
    run_on_host(lab, "debian", "systemctl is-active nvidia-fabricmanager && systemctl is-active nvidia-dcgm")
    run_on_host(lab, "debian", "systemctl is-active nvidia-dcgm-exporter")
    logs = [lab.directory / f"logs/{log_name}.log" for log_name in ("vendors", "proxy")]
    before = [log.read_text() for log in logs]
    assert rerun_site("--limit=debian,rocky9", "--tags=driver,docker").list_changes("debian") == []
    assert [log.read_text() for log in logs] == before
