"""Tests the validation of `gpufleet_gpu`, and the settings that are planned from it."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.original_settings import GpuSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.gpu.resource import GpuSettingsSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.host_class import DriverPlan, HostClass
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.gpu import FEATURE
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.records import HardwareRecord, ResolvedDriverRecord
from tests.unit.builders import A100, TODAY, build_declaration, build_facts, plan_feature


def plan_gpu_specs(gpu_count=2, managed_driver=None, **variables):
    hardware = HardwareRecord(arch="x86_64", glibc="2.36", gpus=(A100,) * gpu_count)
    host_class = HostClass(build_declaration(**variables), hardware, TODAY, DriverPlan(managed_driver))
    return plan_feature(FEATURE, host_class, build_facts(is_root=True))


def test_gpu_inherits_host_settings_unless_overridden():
    settings = {"mig": {"1g.5gb": 2, "3g.20gb": 1}, "power_limit": 250, "cards": [{"index": 1, "mig": False}]}
    specs = plan_gpu_specs(gpu=settings)
    assert specs["gpu"].gpus == (GpuSpec(0, ("3g.20gb", "1g.5gb", "1g.5gb"), 250), GpuSpec(1, (), 250))
    assert "\nmig 0 3g.20gb,1g.5gb,1g.5gb ||" in specs["files"][0].content
    assert "\nmig 1 '' ||" in specs["files"][0].content


def test_plan_resources_requires_gpu_and_either_settings_or_managed_driver():
    driver = ResolvedDriverRecord(release="580.95.05", kernel_modules="open", source="nvidia")
    assert plan_gpu_specs(driver={}, managed_driver=driver)["gpu"] == GpuSettingsSpec()
    assert plan_gpu_specs(driver={}) == {}
    assert plan_gpu_specs(gpu_count=0, driver={}, gpu={}) == {}


def test_plan_resources_raises_host_error_for_index_out_of_range():
    with pytest.raises(HostError, match="names GPU 2, and this host's last is 1"):
        plan_gpu_specs(gpu={"cards": [{"index": [0, 2], "power_limit": 200}]})


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"mig": {"1g.5gb; reboot": 1}}, "is not a MIG profile"),
        ({"mig": {"4g.20gb": 2}}, "need 8 slices"),
        ({"mig": ["1g.5gb"]}, "number of instances of each profile"),
        ({"mig": True}, "number of instances of each profile"),
        ({"power_limit": "250W"}, "whole number"),
        ({"cards": [{"index": [0, 1]}, {"index": 1}]}, "GPU 1 is named twice"),
    ],
)
def test_invalid_gpu_settings_are_rejected(settings, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(gpu=settings)
