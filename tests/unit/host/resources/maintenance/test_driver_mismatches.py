"""Tests the detection of a loaded driver that requires a reboot."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts.host_facts import DriverInfo
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.resource import GpuSettingsSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.maintenance.health import (
    HealthQuery,
    find_driver_mismatches,
)

OLD, NEW = DriverInfo("580.82.07", "open"), DriverInfo("580.95.05", "open")


@pytest.mark.parametrize(
    ("query", "loaded_driver", "installed_driver", "expected_messages"),
    [
        (HealthQuery("580", "open"), OLD, OLD, []),
        (HealthQuery(), OLD, None, []),
        (HealthQuery(), None, NEW, ["open driver 580.95.05 is not loaded"]),
        (HealthQuery(), OLD, NEW, ["open driver 580.82.07 is loaded in place of open driver 580.95.05"]),
        (
            HealthQuery("580", "proprietary"),
            OLD,
            OLD,
            ["open driver 580.82.07 is loaded in place of proprietary driver 580"],
        ),
        (HealthQuery(gpu_settings=GpuSettingsSpec(absent=True)), OLD, None, ["open driver 580.82.07 is still loaded"]),
    ],
)
def test_find_driver_mismatches_compares_loaded_with_desired(query, loaded_driver, installed_driver, expected_messages):
    assert list(find_driver_mismatches(query, loaded_driver, installed_driver)) == expected_messages
