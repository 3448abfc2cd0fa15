"""Tests the enrollment of the DKMS signing key under Secure Boot."""

import stat
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.driver.resource import DRIVER
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.driver.fake_driver import MODULE_PACKAGE, NEW_RELEASE, build_spec

PASSWORD_PATH = Path("/var/lib/gpufleet/mok-password")
ENROLL_KEY, INSTALL_DRIVER = "enrol DKMS's key for Secure Boot", f"install driver {NEW_RELEASE} (open)"


class FakeMokutil:
    """It exists only once its package is installed."""

    def __init__(self, apt):
        self._apt, self.key_state, self.import_inputs = apt, "is not enrolled", []

    def run_command(self, argv, stdin):
        if "mokutil" not in self._apt.installed:
            raise FileNotFoundError(argv[0])
        if argv[1] == "--test-key":
            return f"{argv[2]} {self.key_state}\n"
        self.import_inputs.append(stdin)
        self.key_state = "is already in the enrollment request"
        return "input password: \ninput password again: \n"


@pytest.fixture(autouse=True)
def mokutil(fake_host, apt, driver):
    """Enable Secure Boot, and return the fake mokutil."""
    variable_path = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
    fake_host.write_files({variable_path: b"\x06\x00\x00\x00\x01"})
    apt.publish_packages("mokutil", "openssl")
    fake = FakeMokutil(apt)
    fake_host.add_command("mokutil", fake.run_command)
    fake_host.add_command(
        "openssl req", lambda argv, _: fake_host.write_files({argv[-3]: "key", argv[-1]: "certificate"})
    )
    return fake


def test_enrollment_is_requested_once_and_blocks_installation(fake_host, system, apt, mokutil):
    for _ in range(2):
        assert fake_host.plan_changes(DRIVER, build_spec()) == [ENROLL_KEY]
        with pytest.raises(HostError, match="Enroll MOK"):
            fake_host.apply_changes(DRIVER, build_spec())
    assert mokutil.import_inputs == [PASSWORD_PATH.read_text() * 2]
    assert stat.S_IMODE(PASSWORD_PATH.stat().st_mode) == 0o600
    assert system.list_commands(PASSWORD_PATH.read_text().strip()) == []
    assert len(system.list_commands("openssl req")) == 1
    assert MODULE_PACKAGE not in apt.installed
    mokutil.key_state = "is already enrolled"
    assert fake_host.plan_changes(DRIVER, build_spec())[0] == INSTALL_DRIVER


def test_prebuilt_modules_need_no_enrollment(fake_host):
    assert fake_host.plan_changes(DRIVER, build_spec(headers_package=""))[0] == INSTALL_DRIVER


@pytest.mark.parametrize(
    ("distribution", "dkms_config", "expected_path"),
    [
        ("debian", '# mok_certificate="/root/dkms.der"\n', "/var/lib/dkms/mok.pub"),
        ("ubuntu", "", "/var/lib/shim-signed/mok/MOK.der"),
        ("ubuntu", 'mok_certificate="/root/dkms.der"\n', "/root/dkms.der"),
    ],
)
def test_enrollment_imports_certificate_that_dkms_uses(fake_host, system, distribution, dkms_config, expected_path):
    system.set_operating_system(distribution, "24.04")
    fake_host.write_files({"/etc/dkms/framework.conf.d/signing.conf": dkms_config})
    with pytest.raises(HostError, match="Enroll MOK"):
        fake_host.apply_changes(DRIVER, build_spec())
    assert system.list_commands("--import") == [f"mokutil --import {expected_path}"]


def test_key_enrolled_before_mokutil_was_installed_is_not_imported(fake_host, mokutil):
    mokutil.key_state = "is already enrolled"
    with pytest.raises(HostError, match=r"is already enrolled, .* Run again"):
        fake_host.apply_changes(DRIVER, build_spec())
    assert mokutil.import_inputs == []


def test_failed_import_redacts_password(fake_host):
    fake_host.add_command("mokutil --import", lambda _, stdin: f"{stdin}Failed to enroll new keys\n", status=255)
    with pytest.raises(HostError, match=r"(?s)did not import .*Failed to enroll new keys") as error:
        fake_host.apply_changes(DRIVER, build_spec())
    assert PASSWORD_PATH.read_text().strip() not in str(error.value)
