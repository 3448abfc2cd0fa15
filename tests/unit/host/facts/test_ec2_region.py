"""The description of a region. botocore's Stubber validates each request and response against the EC2 API model."""

import botocore.session
import pytest
from botocore.stub import Stubber

from ansible_collections.gpufleet.stack.plugins.module_utils._facts import ec2_region
from ansible_collections.gpufleet.stack.plugins.module_utils._facts.ec2_region import (
    AmiQuery,
    Ec2Image,
    Ec2Instance,
    Ec2RegionQuery,
    Ec2RegionState,
    Ec2Resource,
    Ec2Subnet,
    IngressRule,
    InstanceTypeOffering,
    SecurityGroup,
)

AMI_QUERY = AmiQuery("debian-13-*", "123456789012", "x86_64")
STATE_FILTER = {"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped", "shutting-down"]}


@pytest.fixture
def stubber():
    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = botocore.session.Session().create_client(
        "ec2", "us-east-1", endpoint_url="http://127.0.0.1:1", **credentials
    )
    with Stubber(client) as stubber:
        yield stubber
        stubber.assert_no_pending_responses()


def build_reservations(*instance_ids):
    instance = {
        "InstanceType": "g5.xlarge",
        "State": {"Name": "running"},
        "Placement": {"AvailabilityZone": "us-east-1a"},
    }
    instance |= {"SecurityGroups": [{"GroupId": "sg-1"}], "PrivateIpAddress": "10.0.0.5"}
    return {"Reservations": [{"Instances": [{**instance, "InstanceId": instance_id} for instance_id in instance_ids]}]}


def build_image(image_id, creation_date):
    mappings = [{"DeviceName": "/dev/sdb"}, {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 8}}]
    image = {"ImageId": image_id, "Name": "debian-13-amd64", "CreationDate": creation_date}
    return {**image, "RootDeviceName": "/dev/xvda", "BlockDeviceMappings": mappings}


def test_describe_region_omits_unneeded_requests_for_empty_region(stubber):
    name_filter = {"Filters": [{"Name": "key-name", "Values": ["gpufleet-lab"]}]}
    stubber.add_response("describe_key_pairs", {"KeyPairs": []}, name_filter)
    stubber.add_response("describe_security_groups", {"SecurityGroups": []})
    tag_filter = {"Name": "tag:gpufleet:site", "Values": ["lab"]}
    stubber.add_response("describe_instances", {"Reservations": []}, {"Filters": [tag_filter, STATE_FILTER]})
    stubber.add_response("describe_images", {"Images": []})
    assert ec2_region.describe_region(stubber.client, Ec2RegionQuery("lab", images=(AMI_QUERY,))) == Ec2RegionState()


def test_describe_region_merges_pages_and_selects_latest_image(stubber):
    permissions = [
        {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 23, "IpRanges": [{"CidrIp": "192.0.2.0/24"}]},
        {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": "sg-1"}]},
    ]
    subnet = {"SubnetId": "subnet-1", "VpcId": "vpc-1", "AvailabilityZone": "us-east-1a", "DefaultForAz": True}
    for operation, response in [
        ("key_pairs", {"KeyPairs": [{"KeyPairId": "key-1", "Tags": [{"Key": "gpufleet:site", "Value": "lab"}]}]}),
        ("security_groups", {"SecurityGroups": [{"GroupId": "sg-1", "VpcId": "vpc-1", "IpPermissions": permissions}]}),
        ("instances", build_reservations("i-1")),
        ("instances", build_reservations("i-1", "i-2")),
        ("images", {"Images": [build_image("ami-1", "2026-01-01T00:00:00.000Z")], "NextToken": "page2"}),
        ("images", {"Images": [build_image("ami-2", "2026-06-01T00:00:00.000Z")]}),
        ("subnets", {"Subnets": [subnet]}),
        (
            "instance_type_offerings",
            {"InstanceTypeOfferings": [{"InstanceType": "g5.xlarge", "Location": "us-east-1a"}]},
        ),
    ]:
        stubber.add_response(f"describe_{operation}", response)
    rules = (IngressRule("192.0.2.0/24", "tcp", 22, 23), IngressRule("sg-1", "-1"))
    assert ec2_region.describe_region(
        stubber.client, Ec2RegionQuery("lab", ("g5.xlarge",), (AMI_QUERY,))
    ) == Ec2RegionState(
        key_pair=Ec2Resource("key-1", {"gpufleet:site": "lab"}),
        security_groups=(SecurityGroup("sg-1", {}, "vpc-1", rules),),
        instances=tuple(
            Ec2Instance(instance_id, {}, "g5.xlarge", "running", "us-east-1a", ("sg-1",), None, "10.0.0.5")
            for instance_id in ("i-1", "i-2")
        ),
        images=(Ec2Image(AMI_QUERY, "ami-2", "debian-13-amd64", "/dev/xvda", 8),),
        subnets=(Ec2Subnet("subnet-1", "vpc-1", "us-east-1a", is_default=True),),
        offerings=(InstanceTypeOffering("g5.xlarge", "us-east-1a"),),
    )
