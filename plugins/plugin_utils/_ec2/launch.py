"""Plans the calls that create a deployment's key pair, security group and instances."""

import ipaddress
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ...module_utils._facts.ec2_region import (
    ACTIVE_INSTANCE_STATES,
    DEPLOYMENT_TAG,
    HOST_TAG,
    KEY_TAG,
    AmiQuery,
    Ec2Image,
    Ec2Instance,
    Ec2RegionQuery,
    Ec2RegionState,
    Ec2Subnet,
    IngressRule,
    get_resource_name,
)
from .._features.ec2.instance_types import get_instance_architecture
from .deployments import Ec2Deployment
from .keys import SshKeyPair
from .steps import Ec2CallPlan, Ec2Error, Ec2ResourceKind

_SSH_PORT = 22
_ALL_PROTOCOLS = "-1"
_DOCUMENTATION_IP_PREFIXES = ("192.0.2.", "198.51.100.", "203.0.113.", "2001:db8:")


def build_region_query(deployment: Ec2Deployment) -> Ec2RegionQuery:
    """Return the query for the resources, instance types and images of `deployment`."""
    instance_types = tuple(dict.fromkeys(settings.type for settings in deployment.hosts.values()))
    return Ec2RegionQuery(
        deployment.name,
        instance_types,
        tuple(dict.fromkeys(_build_image_query(deployment, host) for host in deployment.hosts)),
    )


def _build_image_query(deployment: Ec2Deployment, host: str) -> AmiQuery:
    selector = deployment.hosts[host].ami_selector
    arch = get_instance_architecture(deployment.declarations[host]).replace("aarch64", "arm64")
    return AmiQuery(selector.name_pattern, selector.owner, arch)


@dataclass(frozen=True)
class LaunchPlanner:
    """Compares `deployment` with `region_state`, and adds the calls that reconcile them to `call_plan`."""

    deployment: Ec2Deployment
    region_state: Ec2RegionState
    ssh_key: SshKeyPair
    call_plan: Ec2CallPlan

    def plan_hosts(self, hosts: Collection[str]) -> None:
        """Plan the shared resources and the instances of `hosts`.

        Raise Ec2Error for a request that EC2 is known to reject, so that the run fails before it creates anything.
        """
        self.deployment.require_matching_ssh_key(self.region_state, self.ssh_key)
        vpc = self._list_subnets()[0].vpc
        self._plan_key_pair()
        self._plan_security_group(vpc)
        for host in hosts:
            self._plan_instance(host)
        self.call_plan.notices.extend(self.deployment.report_orphaned_instances(self.region_state))

    @property
    def _resource_name(self) -> str:
        return get_resource_name(self.deployment.name)

    @property
    def _tags(self) -> dict[str, str]:
        return {DEPLOYMENT_TAG: self.deployment.name, KEY_TAG: self.ssh_key.fingerprint}

    @property
    def _instances(self) -> dict[str, Ec2Instance]:
        return self.deployment.get_instances_by_host(self.region_state)

    def _add_call(self, kind: Ec2ResourceKind, summary: str, **arguments: Any) -> None:
        self.call_plan.add_call(kind, summary, region=self.deployment.region, **arguments)

    def _build_unmanaged_resource_error(self, resource_label: str) -> Ec2Error:
        message = f"{self.deployment.region} has a {resource_label} {self._resource_name} that gpufleet did not create."
        return Ec2Error(f"{message} Change gpufleet_ec2.name.")

    def _plan_key_pair(self) -> None:
        if not self.region_state.key_pair:
            self._add_call(
                "key_pairs",
                f"import key pair {self._resource_name}",
                name=self._resource_name,
                key=self.ssh_key.public_key,
                tags=self._tags,
            )
        elif not self.deployment.is_owner_of(self.region_state.key_pair):
            raise self._build_unmanaged_resource_error("key pair")

    def _plan_security_group(self, vpc: str) -> None:
        config = self.deployment.shared_config
        group = next((group for group in self.region_state.security_groups if group.vpc == vpc), None)
        if group and not self.deployment.is_owner_of(group):
            raise self._build_unmanaged_resource_error("security group")
        ports = sorted({_SSH_PORT, *config.ports})
        networks = [ipaddress.ip_network(cidr) for cidr in config.allow_from]
        desired_rules = {IngressRule(str(network), "tcp", port, port) for network in networks for port in ports}
        rules: list[dict[str, Any]] = [
            {"proto": "tcp", "ports": ports, "cidr_ip" if network.version == 4 else "cidr_ipv6": str(network)}
            for network in networks
        ]
        summary = f"ports {', '.join(map(str, ports))} from {', '.join(config.allow_from)}"
        if len(self.deployment.hosts) > 1:
            desired_rules.add(IngressRule(group.id if group else "", _ALL_PROTOCOLS))
            rules.append({"proto": "all", "group_name": self._resource_name})
            summary += ", and all among its instances"
        if not group or set(group.rules) != desired_rules:
            summary = f"{'set' if group else 'create'} security group {self._resource_name}: {summary}"
            self._add_call("security_groups", summary, name=self._resource_name, vpc=vpc, rules=rules, tags=self._tags)
        if all(cidr.startswith(_DOCUMENTATION_IP_PREFIXES) for cidr in config.allow_from):
            self.call_plan.notices.append("gpufleet_ec2.allow_from has only example addresses, so nobody can connect.")

    def _plan_instance(self, host: str) -> None:
        settings, instance = self.deployment.hosts[host], self._instances.get(host)
        if not instance:
            self._plan_instance_launch(host)
            return
        if instance.type != settings.type:
            message = f"{host} is a {instance.type}, and {settings.type} is declared. The instance is not changed."
            self.call_plan.notices.append(f"{message} Tear it down to replace it, or declare its current type.")
        if instance.state in ("stopping", "stopped"):
            self._add_call("instances", f"start {host} ({instance.id})", id=instance.id)

    def _plan_instance_launch(self, host: str) -> None:
        settings, subnet, image = self.deployment.hosts[host], self._select_subnet(host), self._select_image(host)
        tags = self._tags | {HOST_TAG: host}
        volume = {"volume_size": settings.disk, "volume_type": "gp3", "encrypted": True, "delete_on_termination": True}
        self._add_call(
            "instances",
            f"launch {host}: {settings.type} in {subnet.zone}, from {image.name}, with {settings.disk} GiB",
            name=host,
            type=settings.type,
            image=image.id,
            subnet=subnet.id,
            key_pair=self._resource_name,
            interface={"assign_public_ip": settings.public_address, "groups": [self._resource_name]},
            volume={"device_name": image.root_device, "ebs": volume},
            tags=tags,
            filters={f"tag:{key}": value for key, value in tags.items()}
            | {"instance-state-name": list(ACTIVE_INSTANCE_STATES)},
        )

    def _list_subnets(self) -> list[Ec2Subnet]:
        subnet_id = self.deployment.shared_config.subnet
        if subnets := [
            subnet
            for subnet in self.region_state.subnets
            if (subnet.id == subnet_id if subnet_id else subnet.is_default)
        ]:
            return subnets
        description = f"subnet {subnet_id}" if subnet_id else "default subnet"
        raise Ec2Error(f"{self.deployment.region} has no {description}. Set gpufleet_ec2.subnet to one that it has.")

    def _select_subnet(self, host: str) -> Ec2Subnet:
        """Select a subnet for `host`, preferring zones in use: traffic between zones is slower and is billed."""
        settings = self.deployment.hosts[host]
        zones = sorted(offering.zone for offering in self.region_state.offerings if offering.type == settings.type)
        if not zones:
            raise Ec2Error(f"{self.deployment.region} does not offer {settings.type}. Choose another type or region.")
        candidates = [
            subnet for subnet in self._list_subnets() if subnet.zone in zones and settings.zone in (None, subnet.zone)
        ]
        if not candidates:
            message = f"{settings.type} is offered in {', '.join(zones)}, and {host} has no subnet there."
            raise Ec2Error(f"{message} Change gpufleet_ec2.zone or subnet.")
        used_zones = {instance.zone for instance in self._instances.values()}
        return min(candidates, key=lambda subnet: (subnet.zone not in used_zones, subnet.zone))

    def _select_image(self, host: str) -> Ec2Image:
        query, disk_size = _build_image_query(self.deployment, host), self.deployment.hosts[host].disk
        image = next((image for image in self.region_state.images if image.query == query), None)
        if not image:
            message = f"{self.deployment.region} has no {query.arch} image named {query.name} from {query.owner}."
            raise Ec2Error(f"{message} Change gpufleet_ec2.os, or image and image_owner.")
        if image.root_volume_size > disk_size:
            raise Ec2Error(
                f"{image.name} needs {image.root_volume_size} GiB, and {host} has {disk_size}. Raise gpufleet_ec2.disk."
            )
        return image
