"""Plans the removal of EC2 resources. Only resources with the deployment's tag are removed."""

from collections.abc import Collection

from ...module_utils._facts.ec2_region import HOST_TAG, Ec2RegionState, get_resource_name
from .deployments import Ec2Deployment
from .steps import Ec2CallPlan


def plan_teardown(
    deployment: Ec2Deployment, region_state: Ec2RegionState, hosts: Collection[str], call_plan: Ec2CallPlan
) -> None:
    """Add the calls that terminate the instances of `hosts` to `call_plan`.

    The key pair and the security group of `deployment` are deleted only if no instance remains in `region_state`.
    """
    name, remaining_ids = get_resource_name(deployment.name), []
    for instance in region_state.instances:
        if deployment.is_owner_of(instance) and (host := instance.tags.get(HOST_TAG)) in hosts:
            summary = f"terminate {host} ({instance.id}), with its disk"
            call_plan.add_call("instances", summary, region=deployment.region, id=instance.id)
        else:
            remaining_ids.append(instance.id)
    call_plan.notices.extend(deployment.report_orphaned_instances(region_state))
    if remaining_ids:
        call_plan.notices.append(
            f"The key pair and the security group {name} stay, for {', '.join(sorted(remaining_ids))}."
        )
        return
    for group in filter(deployment.is_owner_of, region_state.security_groups):
        call_plan.add_call("security_groups", f"delete security group {name}", region=deployment.region, id=group.id)
    if region_state.key_pair and deployment.is_owner_of(region_state.key_pair):
        call_plan.add_call("key_pairs", f"delete key pair {name}", region=deployment.region, name=name)
