"""Tests the resource type `packages` and repository queries, with apt."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.repository_query import (
    RepositoryQuery,
    RepositoryResult,
    query_repositories,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import PACKAGES, PackagesSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import RepositoryConfig
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.fake_system import CommandError
from tests.unit.host.resources.packages.fake_apt import (
    NVIDIA_ENTRY_PATH,
    NVIDIA_KEY_PATH,
    NVIDIA_REPOSITORY,
    NVIDIA_URL,
    publish_repository,
)

NVIDIA_CONFIG = RepositoryConfig(repositories=(NVIDIA_REPOSITORY,))
DCGM_SPEC = PackagesSpec(("datacenter-gpu-manager",), NVIDIA_CONFIG)


@pytest.fixture(autouse=True)
def publish_packages(fake_host, apt):
    publish_repository(fake_host)
    apt.publish_packages("munge", "datacenter-gpu-manager")


@pytest.mark.parametrize(
    ("package_state", "is_enabled", "is_active", "start_at_next_boot", "expected_changes"),
    [
        ("not-installed", False, False, False, ["install munge"]),
        ("not-installed", False, False, True, ["install munge"]),
        ("half-configured", True, False, False, ["install munge"]),
        ("installed", False, True, False, ["start munge"]),
        ("installed", True, False, False, ["start munge"]),
        ("installed", False, False, True, ["enable munge"]),
        ("installed", True, False, True, []),
        ("installed", True, True, False, []),
    ],
)
def test_packages_converge_package_and_service(
    fake_host, system, apt, package_state, is_enabled, is_active, start_at_next_boot, expected_changes
):
    apt.installed, apt.states = {"munge": "1.0-1"}, {"munge": package_state}
    system.enabled_units.update(["munge"] * is_enabled)
    system.active_units.update(["munge"] * is_active)
    spec = PackagesSpec(("munge",), services=("munge",), start_at_next_boot=start_at_next_boot)
    assert fake_host.apply_changes(PACKAGES, spec) == expected_changes
    assert (system.enabled_units, "munge" in system.active_units) == ({"munge"}, not start_at_next_boot)
    assert fake_host.plan_changes(PACKAGES, spec) == []


def test_packages_add_repository_with_verified_key(fake_host):
    assert fake_host.apply_changes(PACKAGES, DCGM_SPEC) == [f"install datacenter-gpu-manager, from {NVIDIA_URL}"]
    assert f"URIs: {NVIDIA_URL}/\nSuites: /\nSigned-By: {NVIDIA_KEY_PATH}\n" in Path(NVIDIA_ENTRY_PATH).read_text()
    assert Path(NVIDIA_KEY_PATH).read_text().startswith("-----BEGIN PGP PUBLIC KEY BLOCK-----")
    assert fake_host.plan_changes(PACKAGES, DCGM_SPEC) == []


@pytest.mark.parametrize(
    ("files", "expected_change", "keeps_entry"),
    [
        ({NVIDIA_KEY_PATH: "stale\n"}, f"renew the entry and the key of {NVIDIA_URL}", True),
        ({NVIDIA_ENTRY_PATH: "Types: deb\n"}, f"renew the entry and the key of {NVIDIA_URL}", True),
        (
            {"/etc/apt/sources.list.d/cuda.list": f"deb {NVIDIA_URL} /\n"},
            f"leave {NVIDIA_URL} to the host's own entry",
            False,
        ),
    ],
)
def test_packages_correct_drifted_repository_entry(fake_host, files, expected_change, keeps_entry):
    fake_host.apply_changes(PACKAGES, DCGM_SPEC)
    fake_host.write_files(files)
    assert fake_host.apply_changes(PACKAGES, DCGM_SPEC) == [expected_change]
    assert os.path.exists(NVIDIA_ENTRY_PATH) == os.path.exists(NVIDIA_KEY_PATH) == keeps_entry
    assert fake_host.plan_changes(PACKAGES, DCGM_SPEC) == []


@pytest.mark.parametrize(
    "warning", ["W: Failed to fetch", "W: GPG error:", "W: OpenPGP signature verification failed:"]
)
def test_packages_remove_new_entry_when_apt_warns_about_it(fake_host, apt, warning):
    fake_host.add_command("apt-get .* update", f"{warning} {NVIDIA_URL} InRelease\n")
    with pytest.raises(HostError, match=f"so none was added.\n{warning}"):
        fake_host.apply_changes(PACKAGES, DCGM_SPEC)
    assert (os.path.exists(NVIDIA_ENTRY_PATH), os.path.exists(NVIDIA_KEY_PATH), apt.installed) == (False, False, {})


def test_packages_purge_only_new_broken_package_after_failure(fake_host, apt):
    def fail_configuration():
        apt.states["munge"] = "half-configured"
        raise CommandError("E: Sub-process /usr/bin/dpkg returned an error code (1)\n", 100)

    apt.installed, apt.states = {"existing": "1.0-1"}, {"existing": "half-configured"}
    apt.after_transaction = fail_configuration
    with pytest.raises(HostError, match="dpkg returned an error code"):
        fake_host.apply_changes(PACKAGES, PackagesSpec(("munge",)))
    assert set(apt.installed) == {"existing"}


@pytest.mark.parametrize(
    ("config", "expected_release"), [(NVIDIA_CONFIG, "580.95.05"), (RepositoryConfig(), "535.261.03")]
)
def test_query_repositories_lists_releases_of_one_source_in_sandbox(fake_host, system, apt, config, expected_release):
    fake_host.write_files({"/etc/apt/sources.list.d/debian.sources": ""})
    apt.publish_packages("libcuda1", version="580.95.05-1", url=NVIDIA_URL)
    apt.publish_packages("libcuda1", version="535.261.03-1")
    result = query_repositories(fake_host.context, RepositoryQuery(config))
    assert result == RepositoryResult({"libcuda1": [expected_release]})
    assert os.listdir("/etc/apt/sources.list.d") == ["debian.sources"]
    assert all("--config-file /tmp/gpufleet-" in command for command in system.list_commands("apt-"))


def test_query_repositories_returns_download_error_without_running_apt(fake_host):
    query = RepositoryQuery(NVIDIA_CONFIG, keys_only=True)
    assert query_repositories(fake_host.context, query) == RepositoryResult()
    os.remove("/srv/nvidia.gpg")
    assert "cannot be fetched" in query_repositories(fake_host.context, query).error_message
    assert fake_host.commands == []
