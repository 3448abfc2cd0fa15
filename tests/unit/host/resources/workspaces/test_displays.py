"""The `displays` resource type: X11 forwarding in sshd, and the relay socket."""

import os
import stat
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.workspaces.displays import (
    DISPLAYS,
    DisplaySpec,
    find_file_disabling_x11,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.user_host import SSHD_INCLUDE

SSHD_CONFIG_PATH = "/etc/ssh/sshd_config"
DROP_IN_PATH = "/etc/ssh/sshd_config.d/40-gpufleet-x11.conf"
SOCKET_PATH = "/var/lib/gpufleet/x11/X0"
PRESENT, ABSENT = DisplaySpec("relay"), DisplaySpec("relay", "absent")


@pytest.fixture(autouse=True)
def _add_relay_unit(host):
    def start_unit(_argv, _stdin):
        host.filesystem.create_file(SOCKET_PATH, st_mode=stat.S_IFSOCK | 0o666)
        host.add_command("systemctl is-active relay", "active\n")

    host.add_command("systemctl restart relay", start_unit)
    host.add_command("systemctl stop relay", lambda *_: host.add_command("systemctl is-active", "inactive\n", status=3))


def test_relay_and_forwarding_are_enabled_and_disabled(host):
    assert host.apply_until_converged(DISPLAYS, PRESENT) == ["let sshd forward X11", "start relay"]
    assert host.apply_until_converged(DISPLAYS, ABSENT) == ["restore sshd's own X11Forwarding", "stop relay"]
    assert not os.path.exists(SOCKET_PATH)


def test_relay_is_restarted_if_socket_is_missing(host):
    host.apply_until_converged(DISPLAYS, PRESENT)
    os.unlink(SOCKET_PATH)
    assert host.apply_until_converged(DISPLAYS, PRESENT) == ["start relay"]


@pytest.mark.parametrize(
    ("text", "is_enabled_by_default"),
    [
        ("X11Forwarding no", False),
        ('\tx11forwarding = "no" # hardened', False),
        ("#X11Forwarding no", True),
        ("Match User user1\nX11Forwarding no", True),
    ],
)
def test_explicit_x11_refusal_applies_unless_overridden(host, text, is_enabled_by_default):
    host.write_files({SSHD_CONFIG_PATH: f"{SSHD_INCLUDE}{text}\n"})
    for spec, has_drop_in in (
        (PRESENT, is_enabled_by_default),
        (DisplaySpec("relay", override_sshd=True), True),
        (PRESENT, is_enabled_by_default),
        (ABSENT, False),
    ):
        host.apply_until_converged(DISPLAYS, spec)
        assert os.path.exists(DROP_IN_PATH) == has_drop_in


def test_find_file_disabling_x11_finds_later_drop_in(host):
    host.apply_until_converged(DISPLAYS, PRESENT)
    path = "/etc/ssh/sshd_config.d/90-hardening.conf"
    host.write_files({SSHD_CONFIG_PATH: f"{SSHD_INCLUDE}X11Forwarding yes\n", path: "X11Forwarding no\n"})
    assert find_file_disabling_x11(Path(SSHD_CONFIG_PATH)) == Path(path)


def test_edited_drop_in_is_preserved(host):
    host.write_files({DROP_IN_PATH: "X11Forwarding yes\nX11DisplayOffset 20\n"})
    assert host.plan_changes(DISPLAYS, ABSENT) == []


def test_missing_include_is_notice(host):
    host.write_files({SSHD_CONFIG_PATH: ""})
    assert host.plan_changes(DISPLAYS, PRESENT) == ["start relay"]
    assert "Put `X11Forwarding yes` at the top" in host.context.notices[0]


def test_drop_in_is_removed_if_sshd_rejects_configuration(host):
    host.add_command("sshd -t", stderr="/etc/ssh/sshd_config: line 9: Bad configuration option: Typo\n", status=255)
    with pytest.raises(HostError, match="Bad configuration option"):
        host.apply_changes(DISPLAYS, PRESENT)
    assert not os.path.exists(DROP_IN_PATH)


def test_failed_reload_is_retried(host):
    host.add_command("systemctl try-reload-or-restart", stderr="Job for ssh.service failed.\n", status=1)
    with pytest.raises(HostError, match="Job for ssh"):
        host.apply_changes(DISPLAYS, PRESENT)
    host.add_command("systemctl try-reload-or-restart")
    assert host.apply_until_converged(DISPLAYS, PRESENT) == ["reload sshd", "start relay"]
