"""Tests the plan for a legacy Mac."""

from pathlib import Path

import pytest
import yaml

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import ROOT, TODAY, build_declaration, build_facts, get_spec, list_finding_codes

EXAMPLE_TEXT = (ROOT / "inventories/legacy-mac/group_vars/macs.yml").read_text()
EXAMPLE_VARIABLES = {
    name.removeprefix("gpufleet_"): value
    for name, value in yaml.safe_load(EXAMPLE_TEXT).items()
    if name.startswith("gpufleet_")
}


def build_mac_facts(macos_build="17F77", os="macos-10.13.5", gpus=("10de:0fd5",)):
    return build_facts(*gpus, os=os, glibc="", kernel="17.6.0", home="/Users/user1", macos_build=macos_build)


def plan_mac(facts=None, **variables):
    declaration = build_declaration(**EXAMPLE_VARIABLES | variables)
    locks = LockStore(Path("/nonexistent"), offline=True)
    return plan_fleet({"mac": declaration}, {"mac": facts} if facts else {}, locks, TODAY)["mac"]


def test_web_driver_matches_probed_build():
    spec = get_spec(plan_mac(build_mac_facts("17E202", "macos-10.13.4")), "macos", "mac")
    assert spec.web_driver.installer_path == "/Users/user1/Downloads/WebDriver-387.10.10.10.30.107.pkg"


def test_unknown_build_requires_table_row():
    facts = build_mac_facts("17G9999")
    assert [finding.code for finding in plan_mac(facts).findings] == ["web-driver-mismatch"]
    row = {"build": "17G9999", "driver": "387.10.10.10.40.199"}
    plan = plan_mac(facts, tables={"web_drivers": [row]})
    assert (plan.findings, plan.resolved["driver"]) == ((), row["driver"])


@pytest.mark.parametrize(
    ("variables", "expected_code"),
    [
        ({"macos__other": {"xcode": {"version": "9.4"}}}, "xcode-too-new"),
        ({"macos__other": {"cuda": {"version": "11.0"}}}, "macos-unsupported"),
        ({"hardware__other": {"os": "macos-10.14"}}, "macos-unsupported"),
    ],
)
def test_list_findings_reports_incompatible_stack(variables, expected_code):
    assert expected_code in list_finding_codes(plan_mac(**variables))


def test_plan_resources_fails_host_that_is_not_a_mac_with_nvidia_gpu():
    assert "runs debian-13" in plan_mac(build_mac_facts("", "debian-13")).execution_plan.error_message
    assert "no NVIDIA GPU" in plan_mac(build_mac_facts(gpus=())).execution_plan.error_message


def test_validate_macos_rejects_linux_variable():
    with pytest.raises(DeclarationError, match="gpufleet_driver: This is for Linux"):
        plan_mac(driver={})
