"""Tests the commands that Apt runs, the output that it parses, and its rollback with a real dpkg."""

import shutil
import subprocess
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._facts import installed_packages
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.apt import Apt, parse_apt_simulation
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import (
    apply_transaction_with_rollback,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import (
    AvailablePackage,
    PackageOperation,
    PackageTransaction,
    RepositoryConfig,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.fake_system import CommandError
from tests.unit.host.resources.packages.fake_apt import DEBIAN_URL, NVIDIA_URL

LOCK_ERROR = "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 812 (apt-get)\n"


@pytest.fixture
def manager(fake_host, apt):
    with fake_host.context.lock_prefix():
        yield Apt(fake_host.context, RepositoryConfig())


def test_parse_apt_simulation_returns_installs_upgrades_and_removals():
    output = "Purg old [1-1]\nInst libcuda1:amd64 [535.1-1] (580.2-1 NVIDIA [amd64]) []\nInst new (2-1 x [all])\n"
    assert parse_apt_simulation(output) == [
        PackageOperation("old"),
        PackageOperation("libcuda1", "580.2-1"),
        PackageOperation("new", "2-1"),
    ]


def test_list_available_packages_returns_driver_packages_and_header_metapackages(manager, apt):
    apt.publish_packages("libcuda1", version="580.95.05-1", url=NVIDIA_URL)
    apt.publish_packages("linux-headers-amd64", "linux-headers-6.1.0-9-amd64", "munge")
    assert manager.list_available_packages() == [
        AvailablePackage("libcuda1", "580.95.05-1", is_from_nvidia=True),
        AvailablePackage("linux-headers-amd64", "1.0-1", is_from_nvidia=False),
    ]


@pytest.mark.parametrize("changes_driver", [False, True])
def test_apply_transaction_allows_removals_and_downgrades_only_for_driver(manager, apt, system, changes_driver):
    apt.publish_packages("libcuda1")
    manager.apply_transaction(PackageTransaction(("libcuda1",), changes_driver=changes_driver))
    (command,) = system.list_commands("apt-get")
    assert ("--allow-downgrades" in command, "--no-remove" in command) == (changes_driver, not changes_driver)


def test_apply_transaction_reinstalls_half_installed_package(manager, apt):
    apt.publish_packages("munge", "slurmd")
    apt.installed, apt.states = {"munge": "1.0-1"}, {"munge": "half-installed"}
    manager.apply_transaction(PackageTransaction(("slurmd",)))
    assert (set(apt.installed), apt.states) == ({"munge", "slurmd"}, {})


def test_set_driver_holds_releases_only_removed_driver_packages(manager, apt):
    apt.installed, apt.held = {"libcuda1": "580.95.05-1"}, {"nvidia-kernel-dkms", "munge"}
    manager.set_driver_holds(apt.installed)
    assert manager.list_held_packages() == {"libcuda1", "munge"}


def test_refresh_repositories_retries_until_lock_is_released(manager, system):
    def update_package_lists(_argv):
        if system.elapsed_seconds < 10:
            raise CommandError(LOCK_ERROR, 100)

    system.add_handler("apt-get .* update", update_package_lists)
    manager.refresh_repositories()
    assert system.elapsed_seconds == 10


@pytest.mark.parametrize(("output", "expected_seconds"), [(LOCK_ERROR, 302), ("E: Malformed entry 1\n", 0)])
def test_refresh_repositories_retries_only_lock_errors_until_timeout(manager, system, output, expected_seconds):
    system.host.add_command("apt-get .* update", output, status=100)
    with pytest.raises(HostError, match=output[:20]):
        manager.refresh_repositories()
    assert system.elapsed_seconds == expected_seconds


def test_refresh_repositories_updates_again_after_enabling_components(manager, system):
    system.host.write_files({"/etc/apt/sources.list": f"deb {DEBIAN_URL} bookworm main\n"})
    Apt(manager.host, RepositoryConfig(components=("contrib",))).refresh_repositories()
    assert "Components: contrib\n" in Path("/etc/apt/sources.list.d/gpufleet.sources").read_text()
    assert len(system.list_commands(" update")) == 2


def test_refresh_repositories_reports_unreachable_distribution_archive(manager, fake_host):
    fake_host.add_command("apt-get .* update", f"W: Failed to fetch {DEBIAN_URL}/dists/bookworm/InRelease\n")
    fake_host.add_command("apt-get .* indextargets", "")
    with pytest.raises(HostError, match=r"InRelease\nCheck gpufleet_network\.proxy"):
        Apt(manager.host, RepositoryConfig(components=("contrib",))).refresh_repositories()


@pytest.fixture
def build_package(tmp_path, monkeypatch):
    """Confine the real apt and dpkg to a temporary root directory, and return a function that builds a package."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        pytest.skip("apt and dpkg are not installed")
    root = tmp_path / "root"
    for directory in ("etc/apt/preferences.d", "var/cache/apt/archives", "var/lib/dpkg", "var/log/apt"):
        (root / directory).mkdir(parents=True)
    (root / "var/lib/dpkg/status").touch()
    (root / "apt.conf").write_text(f'Dir "{root}";\n')
    (root / ".dpkg.cfg").write_text("log /dev/null\n")
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("APT_CONFIG", str(root / "apt.conf"))
    monkeypatch.setenv("DPKG_ROOT", str(root))
    monkeypatch.setenv("DPKG_ADMINDIR", str(root / "var/lib/dpkg"))
    monkeypatch.setenv("DPKG_FORCE", "not-root,script-chrootless,bad-path")

    def build_deb(name, postinst_status):
        control = f"Package: {name}\nVersion: 550.1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
        filesystem.write_file(tmp_path / name / "DEBIAN/control", control)
        filesystem.write_file(tmp_path / name / "DEBIAN/postinst", f"#!/bin/sh\nexit {postinst_status}\n", 0o755)
        subprocess.run(["dpkg-deb", "--build", tmp_path / name], check=True)
        return f"{tmp_path / name}.deb"

    return build_deb


@pytest.mark.parametrize(
    ("changes_driver", "expected_names"), [(False, {"nvidia-kernel-dkms", "good"}), (True, {"good"})]
)
def test_rollback_purges_broken_driver_only_in_driver_transaction(
    tmp_path, build_package, changes_driver, expected_names
):
    subprocess.run(["dpkg", "--install", build_package("nvidia-kernel-dkms", 1)], check=False)
    transaction = PackageTransaction((build_package("good", 0), build_package("bad", 1)), changes_driver=changes_driver)
    host = HostContext(HostSettings(str(tmp_path / "prefix")))
    with host.lock_prefix(), pytest.raises(HostError, match="nvidia-kernel-dkms"):
        apply_transaction_with_rollback(Apt(host, RepositoryConfig()), transaction)
    assert set(installed_packages.get_package_versions("apt")) == expected_names
