"""These tests check the permissions in the prefix after toolkits, environments and images are installed."""

import pytest


@pytest.mark.parametrize("host_name", ["gpu1", "server1"])
def test_prefix_is_writable_by_root_only_and_world_readable(fleet, host_name):
    assert fleet.run_as_root(host_name, "find /opt/gpufleet ! -type l -perm /022 | head") == ""
    assert fleet.run_as_root(host_name, "find /opt/gpufleet/x86_64 ! -type l ! -perm -444 | head") == ""
