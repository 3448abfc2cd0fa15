"""Reads a deployment's resources in an EC2 region through a boto3 client."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Optional

from .._utils.serialization import store_as

DEPLOYMENT_TAG, HOST_TAG, KEY_TAG = "gpufleet:site", "gpufleet:host", "gpufleet:key"
ACTIVE_INSTANCE_STATES = ("pending", "running", "stopping", "stopped")


def get_resource_name(deployment_name: str) -> str:
    """Return the name of the EC2 key pair and security group of `deployment_name`."""
    return f"gpufleet-{deployment_name}"


@dataclass(frozen=True)
class AmiQuery:
    """The name pattern, owner and architecture that select an AMI."""

    name: str
    owner: str
    arch: str


@dataclass(frozen=True)
class Ec2RegionQuery:
    """The deployment, instance types and AMIs to look up in a region."""

    deployment_name: str = field(metadata=store_as("site"))
    instance_types: tuple[str, ...] = field(default=(), metadata=store_as("types"))
    images: tuple[AmiQuery, ...] = ()


@dataclass(frozen=True)
class Ec2Resource:
    """An EC2 resource with its tags. A key pair has no other fields."""

    id: str
    tags: dict[str, str]


@dataclass(frozen=True)
class IngressRule:
    """An inbound rule of a security group, for one source."""

    source: str  # a CIDR range, or the id of a security group or a prefix list
    protocol: str = "tcp"
    from_port: Optional[int] = field(default=None, metadata=store_as("first"))
    to_port: Optional[int] = field(default=None, metadata=store_as("last"))


@dataclass(frozen=True)
class SecurityGroup(Ec2Resource):
    """A security group with its inbound rules."""

    vpc: str
    rules: tuple[IngressRule, ...] = ()


@dataclass(frozen=True)
class Ec2Instance(Ec2Resource):
    """An instance that has not terminated."""

    type: str
    state: str
    zone: str
    security_group_ids: tuple[str, ...] = field(default=(), metadata=store_as("groups"))
    public_ip_address: Optional[str] = field(default=None, metadata=store_as("public_address"))
    private_ip_address: Optional[str] = field(default=None, metadata=store_as("private_address"))


@dataclass(frozen=True)
class Ec2Image:
    """The newest AMI that matches `query`."""

    query: AmiQuery
    id: str
    name: str
    root_device: str
    root_volume_size: int = field(metadata=store_as("size"))


@dataclass(frozen=True)
class Ec2Subnet:
    """An available subnet."""

    id: str
    vpc: str
    zone: str
    is_default: bool


@dataclass(frozen=True)
class InstanceTypeOffering:
    """An availability zone that offers an instance type."""

    type: str
    zone: str


@dataclass(frozen=True)
class Ec2RegionState:
    """The result of an Ec2RegionQuery."""

    key_pair: Optional[Ec2Resource] = None
    # The groups that have the deployment's resource name, even if gpufleet did not create them.
    security_groups: tuple[SecurityGroup, ...] = field(default=(), metadata=store_as("groups"))
    instances: tuple[Ec2Instance, ...] = ()  # those with the deployment's tag or in one of `security_groups`
    images: tuple[Ec2Image, ...] = ()  # one for each AmiQuery that has a match
    subnets: tuple[Ec2Subnet, ...] = ()
    offerings: tuple[InstanceTypeOffering, ...] = ()


def describe_region(client: Any, query: Ec2RegionQuery) -> Ec2RegionState:
    """Return the state of the region of `client` for `query`."""
    name = get_resource_name(query.deployment_name)
    key_pairs = client.describe_key_pairs(Filters=_build_filters({"key-name": [name]}))["KeyPairs"]
    group_descriptions = _iter_paginated_results(client, "security_groups", "SecurityGroups", {"group-name": [name]})
    groups = tuple(map(_parse_security_group, group_descriptions))
    instances = _fetch_instances(client, {f"tag:{DEPLOYMENT_TAG}": [query.deployment_name]})
    if groups:
        instances |= _fetch_instances(client, {"instance.group-id": [group.id for group in groups]})
    return Ec2RegionState(
        key_pair=next((Ec2Resource(pair["KeyPairId"], _parse_tags(pair)) for pair in key_pairs), None),
        security_groups=groups,
        instances=tuple(instances.values()),
        images=tuple(filter(None, (_find_latest_image(client, ami_query) for ami_query in query.images))),
        subnets=tuple(_iter_subnets(client)) if query.instance_types else (),
        offerings=tuple(_iter_offerings(client, query.instance_types)) if query.instance_types else (),
    )


def _build_filters(filters: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"Name": name, "Values": list(values)} for name, values in filters.items()]


def _iter_paginated_results(
    client: Any, resource_kind: str, result_key: str, filters: Mapping[str, Any], **options: Any
) -> Iterator[Any]:
    for page in client.get_paginator(f"describe_{resource_kind}").paginate(Filters=_build_filters(filters), **options):
        yield from page[result_key]


def _parse_tags(description: Any) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in description.get("Tags", ())}


def _parse_security_group(description: Any) -> SecurityGroup:
    source_keys = {
        "IpRanges": "CidrIp",
        "Ipv6Ranges": "CidrIpv6",
        "UserIdGroupPairs": "GroupId",
        "PrefixListIds": "PrefixListId",
    }
    rules = (
        IngressRule(source[value_key], rule["IpProtocol"], rule.get("FromPort"), rule.get("ToPort"))
        for rule in description["IpPermissions"]
        for list_key, value_key in source_keys.items()
        for source in rule.get(list_key, ())
    )
    return SecurityGroup(description["GroupId"], _parse_tags(description), description["VpcId"], tuple(rules))


def _fetch_instances(client: Any, filters: Mapping[str, Any]) -> dict[str, Ec2Instance]:
    """Return the instances that match `filters`, by id. One that is shutting down still uses its security group."""
    state_filter = {"instance-state-name": [*ACTIVE_INSTANCE_STATES, "shutting-down"]}
    return {
        instance["InstanceId"]: Ec2Instance(
            id=instance["InstanceId"],
            tags=_parse_tags(instance),
            type=instance["InstanceType"],
            state=instance["State"]["Name"],
            zone=instance["Placement"]["AvailabilityZone"],
            security_group_ids=tuple(group["GroupId"] for group in instance.get("SecurityGroups", ())),
            public_ip_address=instance.get("PublicIpAddress"),
            private_ip_address=instance.get("PrivateIpAddress"),
        )
        for reservation in _iter_paginated_results(client, "instances", "Reservations", {**filters, **state_filter})
        for instance in reservation["Instances"]
    }


def _find_latest_image(client: Any, query: AmiQuery) -> Ec2Image | None:
    filters = {"name": [query.name], "architecture": [query.arch], "state": ["available"]}
    images = _iter_paginated_results(client, "images", "Images", filters, Owners=[query.owner])
    if not (latest := max(images, key=lambda image: (image["CreationDate"], image["Name"]), default=None)):
        return None
    root_device = latest["RootDeviceName"]
    root_mappings = (mapping for mapping in latest["BlockDeviceMappings"] if mapping["DeviceName"] == root_device)
    sizes = (mapping.get("Ebs", {}).get("VolumeSize", 0) for mapping in root_mappings)
    return Ec2Image(query, latest["ImageId"], latest["Name"], root_device, next(sizes, 0))


def _iter_subnets(client: Any) -> Iterator[Ec2Subnet]:
    for subnet in _iter_paginated_results(client, "subnets", "Subnets", {"state": ["available"]}):
        yield Ec2Subnet(subnet["SubnetId"], subnet["VpcId"], subnet["AvailabilityZone"], subnet["DefaultForAz"])


def _iter_offerings(client: Any, instance_types: tuple[str, ...]) -> Iterator[InstanceTypeOffering]:
    filters = {"instance-type": instance_types}
    for offering in _iter_paginated_results(
        client, "instance_type_offerings", "InstanceTypeOfferings", filters, LocationType="availability-zone"
    ):
        yield InstanceTypeOffering(offering["InstanceType"], offering["Location"])
