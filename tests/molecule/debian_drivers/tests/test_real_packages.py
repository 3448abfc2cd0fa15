"""These tests install, upgrade and remove a driver on Debian 12, in order, and run two DKMS builds on Debian 13."""

from tests.molecule._shared.drivers import (
    build_driver_options,
    find_driver_packages,
    list_nvidia_kernel_modules,
    run_on_host,
)

testinfra_hosts = ["bookworm"]


def test_driver_470_packages_are_built_and_held(lab):
    assert list_nvidia_kernel_modules(lab, "bookworm") == ["470.256.02 NVIDIA"]
    assert not find_driver_packages(lab, "bookworm", "535") - {"nvidia-modprobe", "nvidia-persistenced"}
    assert find_driver_packages(lab, "bookworm", "470") <= set(
        run_on_host(lab, "bookworm", "apt-mark showhold").split()
    )


def test_branch_change_is_deferred_until_upgrade(lab, run_site):
    lab.reboot_host("bookworm")
    before = find_driver_packages(lab, "bookworm", "470")
    process = run_site(*build_driver_options("bookworm", version="535"))
    assert process.returncode == 0, process.stdout
    assert "waits for an upgrade" in process.stdout
    assert find_driver_packages(lab, "bookworm", "470") == before


def test_upgrade_removes_all_packages_of_old_branch(lab, rerun_site):
    rerun_site(*build_driver_options("bookworm", upgrade=True, version="535"))
    [module] = list_nvidia_kernel_modules(lab, "bookworm")
    assert module.startswith("535.")
    assert not find_driver_packages(lab, "bookworm", "470")
    assert rerun_site(*build_driver_options("bookworm", upgrade=True, version="535")).list_changes("bookworm") == []


def test_state_absent_removes_driver(lab, rerun_site):
    rerun_site(*build_driver_options("bookworm", upgrade=True, state="absent"))
    assert not list_nvidia_kernel_modules(lab, "bookworm")
    assert not find_driver_packages(lab, "bookworm", "535")
    assert run_on_host(lab, "bookworm", "apt-get -qq check; apt-mark showhold") == ""


def test_debian_13_builds_driver_550(lab, rerun_site):
    rerun_site(*build_driver_options("trixie"))
    assert list_nvidia_kernel_modules(lab, "trixie") == ["550.163.01 NVIDIA"]


def test_failed_dkms_build_reports_error_and_leaves_apt_usable(lab, rerun_site, run_site):
    rerun_site(*build_driver_options("trixie", upgrade=True, state="absent"))
    run_on_host(
        lab, "trixie", "sed -i '1i #error this kernel has moved on' /usr/src/linux-headers-*/include/linux/pci.h"
    )
    process = run_site(*build_driver_options("trixie"))
    assert process.returncode
    for expected_text in (
        "Driver 550.163.01 does not build for kernel 6.12",
        "this kernel has moved on",
        "source: nvidia",
    ):
        assert expected_text in process.stdout
    assert (
        run_on_host(lab, "trixie", "dpkg --audit; apt-get -qq check; ls /etc/modprobe.d | grep gpufleet || true") == ""
    )
