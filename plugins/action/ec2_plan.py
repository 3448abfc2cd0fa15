"""Compares each region with the hosts that declare an instance there, and plans the calls that make them match."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ansible.utils.display import Display

from ..module_utils._facts.ec2_region import Ec2RegionQuery
from ..plugin_utils._ansible.ec2_action import Ec2Action
from ..plugin_utils._ec2 import keys, launch, teardown
from ..plugin_utils._ec2.deployments import Ec2Deployment
from ..plugin_utils._ec2.steps import Ec2CallPlan


@dataclass(frozen=True)
class Ec2PlanOptions:
    state: Literal["present", "absent"] = "present"
    """Whether to plan a launch or a teardown."""
    key_is_lost: bool = False
    """In a teardown, select resources by the site's name alone, whatever key they were created with."""


class ActionModule(Ec2Action):
    options_type = Ec2PlanOptions

    def run_for_deployments(self, selected_deployments: Sequence[tuple[Ec2Deployment, list[str]]]) -> dict[str, Any]:
        options = self.parse_options(Ec2PlanOptions)
        call_plan = Ec2CallPlan()
        keys_by_path: dict[Path, keys.SshKeyPair] = {}
        for deployment, hosts in selected_deployments:
            self.get_address_file(deployment)  # an unmanaged file there fails the run before anything is launched
            if options.state == "present":
                key = keys_by_path.setdefault(deployment.key_file, keys.load_or_generate_key(deployment.key_file))
                launch.LaunchPlanner(
                    deployment, self.query_region(deployment, launch.build_region_query(deployment)), key, call_plan
                ).plan_hosts(hosts)
            else:
                region_state = self.query_region(deployment, Ec2RegionQuery(deployment.name))
                if not options.key_is_lost:
                    deployment.require_matching_ssh_key(region_state, keys.load_or_generate_key(deployment.key_file))
                teardown.plan_teardown(deployment, region_state, hosts, call_plan)
        new_keys = [key for key in keys_by_path.values() if key.unsaved_private_key]
        for key in () if self._task.check_mode else new_keys:
            key.save_private_key()
        changes = [*(f"write private key {key.path}" for key in new_keys), *call_plan.changes]
        for change in changes:
            Display().display(f"{'would' if self._task.check_mode else 'will'} {change}")
        for notice in call_plan.notices:
            Display().warning(notice)
        return {"changed": bool(changes), "changes": changes, **call_plan.calls}
