"""Tests which packages a driver transaction installs and removes, and which transactions are rejected."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.driver.transaction import (
    build_validated_transaction,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import create_package_manager
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.driver.fake_driver import (
    HEADERS_PACKAGE,
    LIBRARY_PACKAGE,
    MODULE_PACKAGE,
    NEW_RELEASE,
    OLD_RELEASE,
    build_spec,
)
from tests.unit.host.resources.fake_system import KERNEL

pytestmark = pytest.mark.usefixtures("driver")


def build_transaction(fake_host, **overrides):
    spec = build_spec(**overrides)
    with fake_host.context.lock_prefix():
        return build_validated_transaction(create_package_manager(fake_host.context, spec.repository_config), spec)


@pytest.mark.parametrize(
    ("name", "installed_release", "available_release", "expected_action"),
    [
        ("nvidia-smi", OLD_RELEASE, NEW_RELEASE, "install"),
        ("nvidia-smi", NEW_RELEASE, NEW_RELEASE, None),
        ("nvidia-smi", OLD_RELEASE, OLD_RELEASE, "remove"),
        ("nvidia-modprobe", OLD_RELEASE, "580.82.07", "install"),  # Debian versions it independently
        ("nvidia-kernel-dkms", NEW_RELEASE, NEW_RELEASE, "remove"),  # the proprietary modules
        ("linux-modules-nvidia-570-generic", "6.8.0", "6.8.0", "remove"),
        ("nvidia-container-toolkit", "1.19.0", "1.20.0", None),
    ],
)
def test_transaction_upgrades_or_removes_packages_of_old_driver(
    fake_host, apt, name, installed_release, available_release, expected_action
):
    apt.installed[name] = f"{installed_release}-1"
    apt.publish_packages(name, version=f"{available_release}-1")
    transaction = build_transaction(fake_host)
    assert (name in transaction.install, name in transaction.remove) == (
        expected_action == "install",
        expected_action == "remove",
    )


def test_transaction_installs_headers_for_running_and_future_kernels(fake_host, apt):
    apt.installed = dict.fromkeys(("linux-image-amd64", "linux-image-unpublished", f"linux-image-{KERNEL}"), "6.1.27-1")
    expected = (MODULE_PACKAGE, LIBRARY_PACKAGE, HEADERS_PACKAGE, "linux-headers-amd64")
    assert build_transaction(fake_host).install == expected


def test_transaction_for_unchanged_driver_keeps_installed_versions(fake_host, apt, driver):
    driver.install_release("580.82.07")
    apt.publish_packages("nvtop")
    transaction = build_transaction(fake_host, version="580", unversioned_packages=("nvtop",))
    assert (transaction.install, transaction.remove) == (("nvtop",), ())
    assert transaction.pins == dict.fromkeys((MODULE_PACKAGE, LIBRARY_PACKAGE), "580.82.07-1")


@pytest.mark.parametrize(
    ("simulation_line", "expected_message"),
    [
        ("Remv application [1.0-1]", "would remove application, which is not part of the driver"),
        ("Inst dkms [3.0-1] (3.1-1 Debian:12/stable [all])", "would change the held package dkms to version 3.1-1"),
        ("Inst nvidia-dkms-590-open (590.48.01-1 Debian:12/stable [amd64])", "would install nvidia-dkms-590-open 590"),
    ],
)
def test_transaction_rejects_side_effects(fake_host, apt, simulation_line, expected_message):
    apt.installed, apt.held = {"application": "1.0-1", "dkms": "3.0-1"}, {"dkms"}
    apt.extra_simulation_output = f"{simulation_line}\n"
    with pytest.raises(HostError, match=expected_message):
        build_transaction(fake_host)


@pytest.mark.parametrize("state", ["present", "absent"])
def test_transaction_changes_loaded_driver_only_when_allowed(fake_host, system, driver, state):
    driver.install_release(OLD_RELEASE)
    system.load_driver(OLD_RELEASE)
    with pytest.raises(HostError, match=f"while driver {OLD_RELEASE} is loaded. Run `gpufleet upgrade`"):
        build_transaction(fake_host, state=state)
    transaction = build_transaction(fake_host, state=state, allow_replace_loaded=True)
    assert MODULE_PACKAGE in (transaction.remove if state == "absent" else transaction.install)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"headers_package": "headers-{kernel}"}, f"No repository has headers-{KERNEL}, .* run again.$"),
        ({"headers_package": "", "per_kernel_packages": ("modules-{kernel}",)}, "has modules-.* Prebuilt modules"),
        ({"unversioned_packages": ("unknown",)}, "(?s)apt cannot resolve the transaction.*locate package unknown"),
        ({"packages": ("nvidia-unknown",)}, f"The source `distro` has no nvidia-unknown {NEW_RELEASE}. It has none"),
    ],
)
def test_transaction_explains_unavailable_package(fake_host, overrides, expected_message):
    with pytest.raises(HostError, match=expected_message):
        build_transaction(fake_host, **overrides)
