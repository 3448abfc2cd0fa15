"""An optional service is disabled when it is no longer declared, but only if gpufleet enabled it."""

from dataclasses import replace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import PACKAGES, PackagesSpec


@pytest.mark.parametrize(("was_enabled", "expected"), [(False, ["stop and disable exporter"]), (True, [])])
def test_optional_service_is_disabled_only_if_gpufleet_enabled_it(fake_host, was_enabled, expected):
    spec = PackagesSpec((), services=("exporter",), optional_services=("exporter",))
    fake_host.add_command("systemctl (enable|disable)")
    fake_host.add_command(
        "systemctl is-enabled exporter", "enabled\n" if was_enabled else "disabled\n", status=int(not was_enabled)
    )
    fake_host.apply_changes(PACKAGES, spec)
    fake_host.add_command("systemctl is-enabled exporter", "enabled\n")
    fake_host.add_command("systemctl is-active exporter", "active\n")
    assert fake_host.plan_changes(PACKAGES, spec) == []
    assert fake_host.apply_changes(PACKAGES, replace(spec, services=())) == expected
    assert fake_host.plan_changes(PACKAGES, replace(spec, services=())) == []
