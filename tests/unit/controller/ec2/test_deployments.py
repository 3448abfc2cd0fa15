"""Tests of the EC2 calls that are planned for a given region state. No test uses an AWS client."""

from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import ec2_region
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.addresses import build_connection_variables
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.deployments import list_deployments
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.keys import load_or_generate_key
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.launch import LaunchPlanner, build_region_query
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.steps import Ec2CallPlan, Ec2Error
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.teardown import plan_teardown
from tests.unit.builders import build_declaration

SETTINGS = {"name": "lab", "region": "us-east-1", "type": "g6.xlarge", "allow_from": "10.1.0.0/16"}
SSH_KEY = replace(load_or_generate_key(Path("/nonexistent")), unsaved_private_key=b"")
MANAGED_TAGS = {ec2_region.DEPLOYMENT_TAG: "lab", ec2_region.KEY_TAG: SSH_KEY.fingerprint}
SECURITY_GROUP = ec2_region.SecurityGroup(
    "sg-1", MANAGED_TAGS, "vpc-1", (ec2_region.IngressRule("10.1.0.0/16", "tcp", 22, 22),)
)
INSTANCE = ec2_region.Ec2Instance(
    "i-1", MANAGED_TAGS | {ec2_region.HOST_TAG: "gpu1"}, "g6.xlarge", "running", "c", ("sg-1",), "192.0.2.1", "10.0.0.1"
)
LAUNCHED_STATE = {
    "key_pair": ec2_region.Ec2Resource("key-1", MANAGED_TAGS),
    "security_groups": (SECURITY_GROUP,),
    "instances": (INSTANCE,),
}
UNMANAGED_KEY_PAIR = ec2_region.Ec2Resource("key-1", {})
UNMANAGED_SECURITY_GROUP = replace(SECURITY_GROUP, tags={})


def build_deployment(hosts=("gpu1",), **settings):
    [deployment] = list_deployments(dict.fromkeys(hosts, build_declaration(ec2=SETTINGS | settings)))
    return deployment


def build_launch_plan(deployment, **state):
    """Plan `deployment` in a region with subnets in the zones a, b and c. `state` overrides the region's fields."""
    queries = build_region_query(deployment).images
    defaults = {
        "images": tuple(ec2_region.Ec2Image(query, "ami-1", "image", "/dev/sda1", 30) for query in queries),
        "subnets": tuple(ec2_region.Ec2Subnet(f"subnet-{zone}", "vpc-1", zone, is_default=True) for zone in "abc"),
        "offerings": tuple(ec2_region.InstanceTypeOffering("g6.xlarge", zone) for zone in "bc"),
    }
    call_plan = Ec2CallPlan()
    LaunchPlanner(deployment, ec2_region.Ec2RegionState(**defaults | state), SSH_KEY, call_plan).plan_hosts(
        deployment.hosts
    )
    return call_plan


def build_teardown_plan(deployment, **state):
    call_plan = Ec2CallPlan()
    plan_teardown(deployment, ec2_region.Ec2RegionState(**state), deployment.hosts, call_plan)
    return call_plan


def test_launch_selects_zone_that_offers_instance_type():
    assert build_launch_plan(build_deployment()).calls["instances"][0]["subnet"] == "subnet-b"


def test_launch_prefers_zone_of_existing_instances():
    call_plan = build_launch_plan(build_deployment(["gpu1", "gpu2"]), **LAUNCHED_STATE)
    assert [call["subnet"] for call in call_plan.calls["instances"]] == ["subnet-c"]


def test_launch_of_complete_deployment_needs_no_image_and_no_call():
    assert build_launch_plan(build_deployment(), **LAUNCHED_STATE, images=(), offerings=()) == Ec2CallPlan()


def test_launch_reports_changed_instance_type_without_stopping_instance():
    call_plan = build_launch_plan(build_deployment(type="g5.xlarge"), **LAUNCHED_STATE)
    assert not call_plan.changes
    assert "gpu1 is a g6.xlarge" in call_plan.notices[0]


def test_launch_removes_undeclared_ingress_rule():
    group = replace(SECURITY_GROUP, rules=(*SECURITY_GROUP.rules, ec2_region.IngressRule("0.0.0.0/0", "tcp", 22, 22)))
    call_plan = build_launch_plan(build_deployment(), **LAUNCHED_STATE | {"security_groups": (group,)})
    assert call_plan.changes == ["set security group gpufleet-lab: ports 22 from 10.1.0.0/16"]


def test_launch_warns_about_documentation_address_range():
    assert "nobody can connect" in build_launch_plan(build_deployment(allow_from="203.0.113.0/24")).notices[0]


@pytest.mark.parametrize(
    ("settings", "state", "expected_message"),
    [
        ({}, {"key_pair": UNMANAGED_KEY_PAIR}, "key pair gpufleet-lab that gpufleet did not create"),
        (
            {},
            {"security_groups": (UNMANAGED_SECURITY_GROUP,)},
            "security group gpufleet-lab that gpufleet did not create",
        ),
        (
            {},
            {"key_pair": ec2_region.Ec2Resource("key-1", MANAGED_TAGS | {ec2_region.KEY_TAG: "SHA256:other"})},
            "someone else's site",
        ),
        ({}, {"instances": (INSTANCE, replace(INSTANCE, id="i-2"))}, "Both i-1 and i-2"),
        ({}, {"images": ()}, "no x86_64 image"),
        ({}, {"subnets": ()}, "no default subnet"),
        ({"subnet": "subnet-a"}, {}, "offered in b, c"),
        ({"disk": 20}, {}, "needs 30 GiB"),
    ],
)
def test_launch_rejects_conflicting_region_state(settings, state, expected_message):
    with pytest.raises(Ec2Error, match=expected_message):
        build_launch_plan(build_deployment(**settings), **state)


def test_build_region_query_uses_ec2_name_of_architecture():
    assert build_region_query(build_deployment(type="g5g.xlarge")).images[0].arch == "arm64"


def test_list_deployments_rejects_hosts_that_differ_in_shared_field():
    declarations = {
        "gpu1": build_declaration(ec2=SETTINGS),
        "gpu2": build_declaration(ec2=SETTINGS | {"ports": [8888]}),
    }
    with pytest.raises(Ec2Error, match=r"gpu1 and gpu2 .* differ in gpufleet_ec2\.ports"):
        list(list_deployments(declarations))


def test_teardown_of_last_instance_deletes_shared_resources():
    assert build_teardown_plan(build_deployment(), **LAUNCHED_STATE).changes == [
        "terminate gpu1 (i-1), with its disk",
        "delete security group gpufleet-lab",
        "delete key pair gpufleet-lab",
    ]


@pytest.mark.parametrize("tags", [{}, MANAGED_TAGS | {ec2_region.HOST_TAG: "undeclared"}])
def test_teardown_keeps_other_instances_and_shared_resources(tags):
    instances = (INSTANCE, replace(INSTANCE, id="i-2", tags=tags))
    call_plan = build_teardown_plan(build_deployment(), **LAUNCHED_STATE | {"instances": instances})
    assert call_plan.changes == ["terminate gpu1 (i-1), with its disk"]
    assert "stay, for i-2" in call_plan.notices[-1]


def test_teardown_keeps_unmanaged_resources_with_same_name():
    state = {"key_pair": UNMANAGED_KEY_PAIR, "security_groups": (UNMANAGED_SECURITY_GROUP,)}
    assert not build_teardown_plan(build_deployment(), **state).changes


def test_build_connection_variables_uses_private_address_of_private_instance():
    region_state = ec2_region.Ec2RegionState(instances=(INSTANCE,))
    variables = build_connection_variables(build_deployment(public_address=False), region_state)["gpu1"]
    assert variables["ansible_host"] == "10.0.0.1"
    assert variables["ansible_ssh_private_key_file"] == "~/.ssh/gpufleet-lab.pem"
