"""Tests the resource type `munge`."""

import base64
import stat
from dataclasses import replace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import PackagesSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.munge import (
    MUNGE,
    MUNGE_KEY_PATH,
    MungeSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

CLUSTER_KEY, OTHER_KEY = b"c" * 128, b"o" * 128
CONTROLLER_SPEC = MungeSpec(PackagesSpec(("munge",), services=("munge",)))
NODE_SPEC = replace(CONTROLLER_SPEC, source_host="head", key_base64=base64.b64encode(CLUSTER_KEY).decode())
INSTALL_CLUSTER_KEY = "install munge, with the key of head"
BACKUP_PATH = MUNGE_KEY_PATH.with_name("munge.key.before-gpufleet")
MUNGE_UID = 105


@pytest.fixture(autouse=True)
def publish_munge(fake_host, apt):
    """Publish a package that generates its own key, as Debian's does."""
    fake_host.add_user("munge", MUNGE_UID)
    apt.publish_packages("munge")
    apt.after_transaction = lambda: (
        None if MUNGE_KEY_PATH.exists() else fake_host.write_files({MUNGE_KEY_PATH: b"p" * 128})
    )


@pytest.mark.parametrize(
    ("spec", "expected_change"), [(CONTROLLER_SPEC, "install munge, with a new key"), (NODE_SPEC, INSTALL_CLUSTER_KEY)]
)
def test_munge_installs_private_key_and_starts_service(fake_host, system, spec, expected_change):
    assert fake_host.apply_changes(MUNGE, spec) == [expected_change]
    key, status = MUNGE_KEY_PATH.read_bytes(), MUNGE_KEY_PATH.stat()
    assert key == CLUSTER_KEY if spec.source_host else len(set(key)) > 1
    assert (len(key), stat.S_IMODE(status.st_mode), status.st_uid) == (128, 0o400, MUNGE_UID)
    assert system.enabled_units == system.active_units == {"munge"}
    assert fake_host.plan_changes(MUNGE, spec) == []


def test_munge_keeps_existing_key_of_controller(fake_host):
    fake_host.write_files({MUNGE_KEY_PATH: OTHER_KEY})
    assert fake_host.apply_changes(MUNGE, CONTROLLER_SPEC) == [f"make {MUNGE_KEY_PATH} private", "install munge"]
    assert MUNGE_KEY_PATH.read_bytes() == OTHER_KEY
    assert fake_host.plan_changes(MUNGE, CONTROLLER_SPEC) == []


def test_munge_replaces_unmanaged_key_only_with_take_over(fake_host):
    fake_host.write_files({MUNGE_KEY_PATH: OTHER_KEY})
    with pytest.raises(HostError, match="differs from the key of head, and gpufleet did not create it"):
        fake_host.plan_changes(MUNGE, NODE_SPEC)
    assert fake_host.apply_changes(MUNGE, replace(NODE_SPEC, take_over=True)) == [INSTALL_CLUSTER_KEY]
    assert (MUNGE_KEY_PATH.read_bytes(), BACKUP_PATH.read_bytes()) == (CLUSTER_KEY, OTHER_KEY)


def test_munge_replaces_managed_key_without_backup(fake_host):
    fake_host.apply_changes(MUNGE, CONTROLLER_SPEC)
    assert fake_host.apply_changes(MUNGE, NODE_SPEC) == [INSTALL_CLUSTER_KEY]
    assert (MUNGE_KEY_PATH.read_bytes(), BACKUP_PATH.exists()) == (CLUSTER_KEY, False)


def test_munge_needs_source_key_only_on_host_without_key(fake_host):
    spec_without_key = replace(NODE_SPEC, key_base64=None)
    with pytest.raises(HostError, match="could not be read on head"):
        fake_host.apply_changes(MUNGE, spec_without_key)
    fake_host.apply_changes(MUNGE, NODE_SPEC)
    assert fake_host.plan_changes(MUNGE, spec_without_key) == []


def test_munge_repeats_failed_restart(fake_host, system):
    fake_host.add_command("systemctl restart munge", "Job for munge.service failed.\n", status=1)
    with pytest.raises(HostError, match=r"munge\.service failed"):
        fake_host.apply_changes(MUNGE, NODE_SPEC)
    fake_host.add_command("systemctl restart munge")
    assert fake_host.apply_changes(MUNGE, NODE_SPEC) == ["start munge", "restart munge"]
    assert fake_host.plan_changes(MUNGE, NODE_SPEC) == []


@pytest.mark.parametrize(
    ("is_accepted", "expected_changes"), [(True, []), (False, ["compare the munge key with that of head"])]
)
def test_detect_drift_trusts_key_that_controller_accepts(fake_host, slurm, is_accepted, expected_changes):
    fake_host.apply_changes(MUNGE, NODE_SPEC)
    slurm.has_remote_controller = is_accepted
    changes = MUNGE.detect_drift(fake_host.context, replace(NODE_SPEC, key_base64=None))
    assert [change.summary for change in changes] == expected_changes


def test_detect_drift_predicts_new_key_on_controller(fake_host):
    changes = MUNGE.detect_drift(fake_host.context, CONTROLLER_SPEC)
    assert [change.summary for change in changes] == ["install munge, with a new key"]
