"""Tests how a host verifies a shared prefix that another host populates."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes.shared_prefix import (
    SHARED,
    SharedPrefixSpec,
    verify_shared_prefix,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

SPEC = SharedPrefixSpec("login", ("/opt/gpufleet/init.sh", "/opt/gpufleet/x86_64/modules/a"))


def test_visible_prefix_needs_no_change(fake_host):
    fake_host.write_files(dict.fromkeys(SPEC.paths, ""))
    assert fake_host.plan_changes(SHARED, SPEC) == []
    assert verify_shared_prefix(fake_host.context, SPEC) == {}


def test_missing_path_is_drift_and_fails_verification(fake_host):
    fake_host.write_files({SPEC.paths[0]: ""})
    assert fake_host.plan_changes(SHARED, SPEC) == ["see that login has filled /opt/gpufleet"]
    with pytest.raises(HostError, match="does not see /opt/gpufleet/x86_64/modules/a, which login"):
        verify_shared_prefix(fake_host.context, SPEC)
