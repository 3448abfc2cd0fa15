"""Tests of the validation of `gpufleet_ec2`, and of the hardware that an instance type implies."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.ec2.instance_types import get_expected_hardware
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import HardwareRecord, LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import TODAY, build_declaration

SETTINGS = {"name": "lab", "region": "us-east-1", "type": "g6.xlarge", "allow_from": "10.1.0.0/16"}


def build_instance_declaration(instance_type, **variables):
    return build_declaration(ec2=SETTINGS | {"type": instance_type}, **variables)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"allow_from": "0.0.0.0/0"}, "allows public access"),
        ({"allow_from": ["0.0.0.0/1", "128.0.0.0/1"]}, "allows public access"),
        ({"allow_from": "::/0"}, "allows public access"),
        ({"allow_from": "10.1.2.3/16"}, "could mean"),
        ({"allow_from": []}, "allow_from"),
        ({"type": "g6.huge"}, "gpufleet_hardware"),
        ({"region": "us-east-1a"}, "A zone goes under zone"),
        ({"image": "Deep Learning *", "os": "ubuntu-24.04"}, "Add image_owner"),
        ({"os": "rocky-9"}, "give image, image_owner and user"),
    ],
)
def test_declaration_rejects_invalid_ec2_settings(settings, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(ec2=SETTINGS | settings)


def test_get_expected_hardware_derives_hardware_from_instance_type():
    assert get_expected_hardware(build_instance_declaration("g5g.xlarge"), None).arch == "aarch64"
    hardware = get_expected_hardware(build_instance_declaration("p5.48xlarge"), None)
    assert (len(hardware.gpus), hardware.has_nvswitch) == (8, True)
    assert get_expected_hardware(build_instance_declaration("m7i.large", hardware={"gpus": []}), None).gpus == ()


def test_get_expected_hardware_uses_locked_record_until_instance_type_changes():
    locked = HardwareRecord(arch="x86_64", os="ubuntu-24.04", glibc="2.39", gpus=("10de:27b8",), driver="580.95.05")
    assert get_expected_hardware(build_instance_declaration("g6.xlarge"), locked) == locked
    assert get_expected_hardware(build_instance_declaration("g5.xlarge"), locked).gpus == ("g5.xlarge",)


def test_plan_fleet_resolves_stack_of_retired_p3_instance(tmp_path):
    images = [{"name": "tf", "source": "nvcr.io/nvidia/tensorflow:17.10"}]
    declaration = build_instance_declaration("p3.2xlarge", driver={}, images=images)
    plan = plan_fleet({"gpu1": declaration}, {}, LockStore(tmp_path, offline=True), TODAY)["gpu1"]
    assert [finding.code for finding in plan.findings if finding.severity != "note"] == ["instance-type-retired"]
    assert (plan.resolved["driver"], plan.resolved["kernel_modules"]) == ("580", "proprietary")
