"""A loaded driver is replaced only by an upgrade, which replaces all of its packages."""

import pytest

from tests.molecule._shared.drivers import (
    build_driver_options,
    find_driver_packages,
    get_installed_packages,
    list_nvidia_kernel_modules,
    run_on_host,
)

testinfra_hosts = ["debian"]


@pytest.mark.parametrize("host_name", ["ubuntu", "rocky9"])
def test_apply_only_reports_pending_upgrade(lab, run_site, host_name):
    lab.reboot_host(host_name)
    before = get_installed_packages(lab, host_name)
    process = run_site(*build_driver_options(host_name, version="590"))
    assert process.returncode == 0, process.stdout
    assert "590.48.01 (open, from nvidia) waits for an upgrade" in process.stdout
    assert get_installed_packages(lab, host_name) == before


@pytest.mark.parametrize(
    ("host_name", "driver", "expected_module"),
    [
        ("ubuntu", {"version": "590"}, "590.48.01 Dual MIT/GPL"),  # no branch in the package names
        ("ubuntu", {"version": "570", "source": "distro"}, "570.172.08 Dual MIT/GPL"),
        ("debian", {"version": "580.82.07"}, "580.82.07 Dual MIT/GPL"),
        ("debian", {"version": "580.82.07", "kernel_modules": "proprietary"}, "580.82.07 NVIDIA"),
        ("signed", {"version": "570"}, "570.172.08 Dual MIT/GPL"),
        ("rocky9", {"version": "590"}, "590.48.01 Dual MIT/GPL"),  # Fabric Manager's package is renamed
        ("rocky9", {"version": "580.82.07", "kernel_modules": "proprietary"}, "580.82.07 NVIDIA"),
    ],
)
def test_upgrade_replaces_all_driver_packages(lab, rerun_site, host_name, driver, expected_module):
    options = build_driver_options(host_name, upgrade=True, **driver)
    assert any(change.startswith("replace driver") for change in rerun_site(*options).list_changes(host_name))
    assert list_nvidia_kernel_modules(lab, host_name) == [expected_module]
    assert find_driver_packages(lab, host_name) - {"nvidia-modprobe"} <= find_driver_packages(
        lab, host_name, expected_module.split()[0]
    )
    assert rerun_site(*options).list_changes(host_name) == []


def test_lock_pins_release_until_updated(lab, rerun_site, run_site):
    changes = rerun_site(*build_driver_options("rocky10", version="580")).list_changes("rocky10")
    assert any(change.endswith("driver.json.txt") for change in changes)
    run_on_host(lab, "rocky10", "rpm -qa '*nvidia*' | xargs rpm -e; rm -r /var/lib/gpufleet /etc/yum.repos.d/gpufleet*")
    rerun_site(*build_driver_options("rocky10", version="580"))
    assert list_nvidia_kernel_modules(lab, "rocky10") == ["580.82.07 NVIDIA"]

    process = run_site(
        *build_driver_options("rocky10", version="580"), "--extra-vars", '{"preflight_update": ["driver"]}'
    )
    assert "580.95.05 (proprietary, from nvidia) waits for an upgrade" in process.stdout


def test_driver_removal_never_removes_unmanaged_package(lab, run_site):
    control = "Package: theirs\nVersion: 1\nArchitecture: all\nDepends: libcuda1\nMaintainer: -\nDescription: -"
    build_command = f"cd /tmp; mkdir -p theirs/DEBIAN; echo '{control}' > theirs/DEBIAN/control; dpkg -b theirs"
    run_on_host(lab, "debian", f"{build_command}; dpkg -i theirs.deb")
    process = run_site(*build_driver_options("debian", upgrade=True, state="absent"))
    assert "It would remove theirs" in process.stdout
    assert list_nvidia_kernel_modules(lab, "debian")
    run_on_host(lab, "debian", "dpkg --purge theirs")


def install_rpm(lab, name, release, spec_line):
    spec = f"Name: {name}\nVersion: 1\nRelease: {release}\nSummary: -\nLicense: -\nBuildArch: noarch\n{spec_line}\n"
    build_command = f"cd /tmp; printf %s '{spec}%description\n%files\n' > a.spec; rpmbuild -bb -D '_rpmdir /tmp' a.spec"
    run_on_host(lab, "rocky9", f"{build_command}; rpm --install noarch/{name}-1-{release}.noarch.rpm")


def test_dnf_settings_hide_no_removal_and_installonly_packages_are_kept(lab, run_site):
    install_rpm(lab, "kmod-nvidia-extra", 1, "Provides: installonlypkg(kernel-module)")
    install_rpm(lab, "theirs", 1, "Requires: nvidia-driver-cuda")
    wait_for_next_second = "while [ $(date +%s) -le $(rpm -q --qf %{INSTALLTID} theirs) ]; do sleep 0.1; done"
    run_on_host(lab, "rocky9", f"{wait_for_next_second}; printf 'debuglevel=0\\ncolor=always\\n' >> /etc/dnf/dnf.conf")
    install_rpm(lab, "kmod-nvidia-extra", 2, "Provides: installonlypkg(kernel-module)")
    absent_options = build_driver_options("rocky9", upgrade=True, state="absent")
    assert "It would remove theirs" in run_site(*absent_options).stdout
    run_on_host(lab, "rocky9", "rpm --erase theirs")

    run_on_host(lab, "rocky9", "rpm --erase --nodeps nvidia-persistenced")
    process = run_site(*build_driver_options("rocky9", version="580.82.07", kernel_modules="proprietary"))
    assert process.returncode == 0, process.stdout
    assert "nvidia-persistenced" in get_installed_packages(lab, "rocky9")
    assert len(run_on_host(lab, "rocky9", "rpm --query kmod-nvidia-extra").split()) == 2
    run_on_host(lab, "rocky9", "rpm --erase --allmatches kmod-nvidia-extra")


@pytest.mark.parametrize(
    ("host_name", "has_dcgm"),
    [("debian", True), ("signed", False), ("rocky9", True), ("ubuntu", False), ("rocky10", False)],
)
def test_state_absent_removes_packages_holds_and_blacklist(lab, rerun_site, host_name, has_dcgm):
    """NVIDIA's repository is removed too, unless DCGM needs it."""
    options = build_driver_options(host_name, upgrade=True, state="absent")
    assert rerun_site(*options).list_changes(host_name)[-2:] == ["remove the driver", "unblock nouveau and nova"]
    assert (list_nvidia_kernel_modules(lab, host_name), find_driver_packages(lab, host_name)) == ([], set())
    assert (
        run_on_host(lab, host_name, "apt-mark showhold; cat /etc/dnf/plugins/versionlock.list 2>/dev/null || true")
        == ""
    )
    assert bool(run_on_host(lab, host_name, "find /etc -name 'gpufleet-nvidia.*'")) == has_dcgm
    assert rerun_site(*options).list_changes(host_name) == []
