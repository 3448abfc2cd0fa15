"""Tests the resource type `driver`: installation, replacement, removal, kernel modules and the nouveau blacklist."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import host_facts
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.driver.resource import DRIVER
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.driver.transaction import DriverSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import RepositoryConfig
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.driver.fake_driver import (
    BUILD_LOG,
    BUILD_LOG_PATH,
    HEADERS_PACKAGE,
    LIBRARY_PACKAGE,
    MODULE_PACKAGE,
    NEW_RELEASE,
    OLD_RELEASE,
    build_spec,
)
from tests.unit.host.resources.fake_system import KERNEL, CommandError
from tests.unit.host.resources.packages.fake_apt import NVIDIA_ENTRY_PATH, NVIDIA_URL, publish_repository

BLACKLIST_PATH = Path("/etc/modprobe.d/gpufleet-nouveau.conf")
BUILD_MODULE, BLOCK_NOUVEAU = f"build driver {NEW_RELEASE} for kernel {KERNEL}", "block nouveau and nova"
NEWER_KERNEL = "6.1.0-10-amd64"

pytestmark = pytest.mark.usefixtures("driver")


@pytest.mark.parametrize(
    ("installed_release", "expected_changes"),
    [
        (None, [f"install driver {NEW_RELEASE} (open)", BUILD_MODULE, BLOCK_NOUVEAU]),
        (OLD_RELEASE, [f"replace driver {OLD_RELEASE} with {NEW_RELEASE} (open)", BUILD_MODULE, BLOCK_NOUVEAU]),
        (NEW_RELEASE, ["hold the driver's packages", BLOCK_NOUVEAU]),
    ],
)
def test_driver_converges_to_held_packages_and_built_module(
    fake_host, apt, driver, installed_release, expected_changes
):
    if installed_release:
        driver.install_release(installed_release)
    assert [change.summary for change in DRIVER.detect_drift(fake_host.context, build_spec())] == expected_changes
    assert fake_host.apply_changes(DRIVER, build_spec()) == expected_changes
    assert apt.held == {MODULE_PACKAGE, LIBRARY_PACKAGE}
    assert host_facts.detect_installed_driver(KERNEL) == host_facts.DriverInfo(NEW_RELEASE, "open")
    assert "blacklist nouveau\n" in BLACKLIST_PATH.read_text()
    assert fake_host.plan_changes(DRIVER, build_spec()) == []


def test_driver_installs_requested_branch_and_records_source(fake_host, apt):
    fake_host.apply_changes(DRIVER, build_spec(version="570"))
    assert apt.installed[LIBRARY_PACKAGE] == f"{OLD_RELEASE}-1"
    assert filesystem.read_record(host_facts.DRIVER_RECORD_PATH) == {"source": "distro"}


@pytest.mark.parametrize("is_loaded", [False, True])
def test_driver_starts_services_only_when_loaded(fake_host, system, is_loaded):
    if is_loaded:
        system.load_driver(NEW_RELEASE)
    fake_host.apply_changes(DRIVER, build_spec(services=("nvidia-persistenced",)))
    assert (system.enabled_units, bool(system.active_units)) == ({"nvidia-persistenced"}, is_loaded)
    assert bool(fake_host.context.notices) != is_loaded


def test_reboot_notice_names_loaded_and_bound_drivers(fake_host, system):
    system.load_driver(OLD_RELEASE)
    system.add_pci_gpu(0, "nvidia")
    system.add_pci_gpu(1, "nouveau")
    fake_host.plan_changes(DRIVER, build_spec())
    (notice,) = fake_host.context.notices
    assert f"reboot: {OLD_RELEASE} (open) is loaded, nouveau is bound to the GPU 0000:02:00.0." in notice


def test_driver_builds_module_for_newest_kernel_but_not_rescue_image(fake_host, driver):
    fake_host.apply_changes(DRIVER, build_spec())
    driver.add_kernel(NEWER_KERNEL)
    fake_host.write_files({"/boot/vmlinuz-9-rescue": ""})
    assert fake_host.apply_changes(DRIVER, build_spec()) == [f"build driver {NEW_RELEASE} for kernel {NEWER_KERNEL}"]
    assert fake_host.plan_changes(DRIVER, build_spec()) == []


def test_driver_builds_module_for_kernel_that_transaction_installed(fake_host, apt, driver):
    apt.after_transaction = lambda: driver.add_kernel(NEWER_KERNEL)
    fake_host.apply_changes(DRIVER, build_spec())
    assert host_facts.detect_installed_driver(NEWER_KERNEL) == host_facts.DriverInfo(NEW_RELEASE, "open")


def test_driver_installs_missing_companion_package(fake_host, apt):
    fake_host.apply_changes(DRIVER, build_spec())
    apt.publish_packages("nvtop")
    assert fake_host.apply_changes(DRIVER, build_spec(unversioned_packages=("nvtop",))) == ["install nvtop"]
    assert "nvtop" in apt.installed.keys() - apt.held


@pytest.mark.parametrize(
    ("is_loaded", "allow_replace_loaded", "is_resumed"),
    [(False, False, True), (True, True, True), (True, False, False)],
)
def test_driver_resumes_interrupted_change_unless_loaded(
    fake_host, system, is_loaded, allow_replace_loaded, is_resumed
):
    spec = build_spec(allow_replace_loaded=allow_replace_loaded)
    fake_host.apply_changes(DRIVER, spec)
    filesystem.write_record(host_facts.DRIVER_RECORD_PATH, source="distro", unfinished=True)
    if is_loaded:
        system.load_driver(OLD_RELEASE)
    assert fake_host.apply_changes(DRIVER, spec) == [f"finish installing driver {NEW_RELEASE}"] * is_resumed
    assert fake_host.plan_changes(DRIVER, spec) == []


@pytest.mark.parametrize("has_container_toolkit", [False, True])
def test_driver_removal_keeps_repository_only_for_other_nvidia_packages(fake_host, apt, driver, has_container_toolkit):
    driver.publish_releases(NVIDIA_URL)
    config = RepositoryConfig(repositories=(publish_repository(fake_host),))
    changes = fake_host.apply_changes(DRIVER, build_spec(source="nvidia", repository_config=config))
    assert changes[0] == f"add the repository {NVIDIA_URL}"
    other_versions = {"nvidia-container-toolkit": "1.20.0-1"} if has_container_toolkit else {}
    apt.installed |= other_versions
    assert fake_host.apply_changes(DRIVER, DriverSpec(state="absent"))[-2:] == [
        "remove the driver",
        f"un{BLOCK_NOUVEAU}",
    ]
    assert (set(apt.installed), apt.held) == ({HEADERS_PACKAGE, *other_versions}, set())
    assert (os.path.exists(NVIDIA_ENTRY_PATH), BLACKLIST_PATH.exists()) == (has_container_toolkit, False)
    assert fake_host.plan_changes(DRIVER, DriverSpec(state="absent")) == []


def test_detect_drift_fails_before_modifying_host(fake_host, apt):
    with pytest.raises(
        HostError, match=rf"Cannot install driver 590 \(open\): .* It has {NEW_RELEASE}, {OLD_RELEASE}\."
    ):
        list(DRIVER.detect_drift(fake_host.context, build_spec(version="590")))
    assert (apt.installed, host_facts.DRIVER_RECORD_PATH.exists()) == ({}, False)


def test_failed_package_script_reports_compiler_error_and_purges_package(fake_host, apt):
    def fail_build():
        fake_host.write_files({BUILD_LOG_PATH: BUILD_LOG})
        apt.states[MODULE_PACKAGE] = "half-configured"
        raise CommandError("E: Sub-process /usr/bin/dpkg returned an error code (1)\n", 100)

    apt.after_transaction = fail_build
    with pytest.raises(HostError, match=f"Driver {NEW_RELEASE} does not build for kernel {KERNEL}:\n.*follow_pfn"):
        fake_host.apply_changes(DRIVER, build_spec())
    assert MODULE_PACKAGE not in apt.installed
    assert filesystem.read_record(host_facts.DRIVER_RECORD_PATH)["unfinished"]


@pytest.mark.parametrize(
    ("dkms_status", "log", "overrides", "expected_message"),
    [
        (10, BUILD_LOG, {}, "follow_pfn'\nDeclare another driver"),
        (10, "", {}, "Bad return status"),
        (0, "", {}, rf"has no driver, expected driver {NEW_RELEASE} \(open\). See `dkms status`"),
        (0, "", {"headers_package": ""}, "has no driver, .* Update the lock"),
    ],
)
def test_missing_kernel_module_is_an_error(fake_host, dkms_status, log, overrides, expected_message):
    fake_host.write_files({BUILD_LOG_PATH: log})
    fake_host.add_command("dkms", "Error! Bad return status for module build\n" * bool(dkms_status), status=dkms_status)
    with pytest.raises(HostError, match=expected_message):
        fake_host.apply_changes(DRIVER, build_spec(**overrides))


def test_driver_verifies_release_after_successful_transaction(fake_host, apt):
    apt.after_transaction = lambda: apt.installed.update({LIBRARY_PACKAGE: f"{OLD_RELEASE}-1"})
    with pytest.raises(HostError, match=f"apt reported success, but {LIBRARY_PACKAGE} is missing or does not belong"):
        fake_host.apply_changes(DRIVER, build_spec())


@pytest.mark.parametrize("command", ["update-initramfs -u -k all", "dracut --force --regenerate-all"])
def test_failed_initramfs_rebuild_is_repeated(fake_host, system, command):
    system.add_executable(f"/usr/sbin/{command.split()[0]}")
    fake_host.add_command(command, "No space left on device\n", status=1)
    with pytest.raises(HostError, match="No space left"):
        fake_host.apply_changes(DRIVER, build_spec())
    fake_host.add_command(command)
    assert fake_host.apply_changes(DRIVER, build_spec()) == ["rebuild the initramfs"]
    assert system.list_commands(command) == [command, command]
    assert fake_host.plan_changes(DRIVER, build_spec()) == []
