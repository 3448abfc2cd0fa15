"""Groups hosts into deployments, and identifies the resources of each deployment in a region."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._facts.ec2_region import (
    ACTIVE_INSTANCE_STATES,
    DEPLOYMENT_TAG,
    HOST_TAG,
    KEY_TAG,
    Ec2Instance,
    Ec2RegionState,
    Ec2Resource,
    get_resource_name,
)
from .._feature_registry import Declaration
from .._features.ec2.config import Ec2Settings
from .keys import SshKeyPair
from .steps import Ec2Error

_SHARED_FIELDS = ("allow_from", "ports", "subnet", "key_file")


@dataclass(frozen=True)
class Ec2Deployment:
    """The hosts with the same `gpufleet_ec2.name` and region. They share a key pair and a security group."""

    name: str
    region: str
    declarations: Mapping[str, Declaration]  # of all its hosts, also under --limit

    def __str__(self) -> str:
        return f"{self.name} in {self.region}"

    @property
    def hosts(self) -> dict[str, Ec2Settings]:
        """Return the EC2 settings by host name."""
        return {host: declaration.ec2 for host, declaration in self.declarations.items() if declaration.ec2}

    @property
    def shared_config(self) -> Ec2Settings:
        """Return the settings of the first host, whose `_SHARED_FIELDS` are equal to those of all others."""
        return next(iter(self.hosts.values()))

    @property
    def key_file(self) -> Path:
        """Return the path of the private key on the controller."""
        return Path(self.shared_config.key_file or f"~/.ssh/{get_resource_name(self.name)}.pem").expanduser()

    def is_owner_of(self, resource: Ec2Resource) -> bool:
        """Return whether `resource` is tagged with the name of this deployment."""
        return resource.tags.get(DEPLOYMENT_TAG) == self.name

    def get_instances_by_host(self, region_state: Ec2RegionState) -> dict[str, Ec2Instance]:
        """Return this deployment's active instances in `region_state`, including those of undeclared hosts."""
        instances: dict[str, Ec2Instance] = {}
        for instance in region_state.instances:
            if (
                self.is_owner_of(instance)
                and instance.state in ACTIVE_INSTANCE_STATES
                and (host := instance.tags.get(HOST_TAG))
            ):
                if duplicate := instances.get(host):
                    raise Ec2Error(
                        f"Both {duplicate.id} and {instance.id} are tagged as {host} of {self}. Untag one of them."
                    )
                instances[host] = instance
        return instances

    def report_orphaned_instances(self, region_state: Ec2RegionState) -> Iterator[str]:
        """Yield a notice for each instance in `region_state` whose host is no longer in the inventory."""
        for host, instance in self.get_instances_by_host(region_state).items():
            if host not in self.hosts:
                message = f"{host} ({instance.id}) of {self} is no longer in the inventory, and still costs money."
                yield f"{message} Restore its entry, and tear it down."

    def require_matching_ssh_key(self, region_state: Ec2RegionState, ssh_key: SshKeyPair) -> None:
        """Raise Ec2Error if a resource of this deployment in `region_state` was not created with `ssh_key`.

        Two admins of one account can choose the same deployment name. The key fingerprint distinguishes their
        resources.
        """
        for resource in filter(None, (region_state.key_pair, *region_state.security_groups, *region_state.instances)):
            if self.is_owner_of(resource) and resource.tags.get(KEY_TAG) != ssh_key.fingerprint:
                key_state = "is missing" if ssh_key.unsaved_private_key else "is another key"
                raise Ec2Error(
                    f"{resource.id} of {self} was created with the key {resource.tags.get(KEY_TAG)}, and "
                    f"{self.key_file} {key_state}. If it is someone else's site, change gpufleet_ec2.name. If it is "
                    "yours, restore the key, or tear the site down with -e ec2_key_is_lost=true."
                )


def list_deployments(declarations: Mapping[str, Declaration]) -> Iterator[Ec2Deployment]:
    """Yield the deployments in `declarations`. Raise Ec2Error if the hosts of one differ in a shared field."""
    declarations_by_deployment: dict[tuple[str, str], dict[str, Declaration]] = defaultdict(dict)
    for host, declaration in declarations.items():
        if declaration.ec2:
            declarations_by_deployment[declaration.ec2.name, declaration.ec2.region][host] = declaration
    for (name, region), hosts in declarations_by_deployment.items():
        deployment = Ec2Deployment(name, region, hosts)
        for field_name in _SHARED_FIELDS:
            expected = getattr(deployment.shared_config, field_name)
            for host, settings in deployment.hosts.items():
                if getattr(settings, field_name) != expected:
                    raise Ec2Error(
                        f"{next(iter(hosts))} and {host} both belong to {deployment}, and differ in "
                        f"gpufleet_ec2.{field_name}. Set the same value for both, or give one of them another name."
                    )
        yield deployment
