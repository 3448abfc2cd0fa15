"""The base class of the EC2 actions."""

from abc import abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, override

from ...module_utils._facts.ec2_region import Ec2RegionQuery, Ec2RegionState
from ...module_utils._utils.serialization import deserialize, serialize
from .._ec2 import addresses
from .._ec2.deployments import Ec2Deployment, list_deployments
from .._ec2.steps import Ec2Error
from . import private_api
from .action_base import GpufleetAction
from .inventory_reader import InventoryReader

_INSTALL_HINT = 'Run `pip install ".[ec2]"` in the gpufleet checkout, or install boto3 and the collection amazon.aws.'


class Ec2Action(GpufleetAction):
    """An action that runs once for the inventory's EC2 deployments."""

    inventory: InventoryReader

    @abstractmethod
    def run_for_deployments(self, selected_deployments: Sequence[tuple[Ec2Deployment, list[str]]]) -> dict[str, Any]:
        """Run the task for `selected_deployments`, each with those of its hosts that are in this run."""

    @override
    def run_action(self) -> dict[str, Any]:
        play_hosts = set(self.task_variables["ansible_play_hosts_all"])
        self.inventory = InventoryReader(self._task, self._templar, self.task_variables)
        try:
            if issues := self.inventory.validation_issues:
                raise Ec2Error("\n".join(map(str, issues)))
            all_deployments = [
                (deployment, [host for host in deployment.hosts if host in play_hosts])
                for deployment in list_deployments(self.inventory.declarations)
            ]
            if not (selected_deployments := [(deployment, hosts) for deployment, hosts in all_deployments if hosts]):
                raise Ec2Error("No host of this run declares gpufleet_ec2. Declare it, or run site.yml.")
            if not (find_spec("boto3") and private_api.has_module("amazon.aws.ec2_instance")):
                raise Ec2Error(f"EC2 needs boto3 and amazon.aws, which are optional. {_INSTALL_HINT}")
            return self.run_for_deployments(selected_deployments)
        except Ec2Error as error:
            return {"failed": True, "msg": str(error)}

    def query_region(self, deployment: Ec2Deployment, query: Ec2RegionQuery) -> Ec2RegionState:
        """Return the result of `query` in the region of `deployment`."""
        result = self.call_module("gpufleet.stack.ec2_survey", {"region": deployment.region, "query": serialize(query)})
        if result.get("failed"):
            raise Ec2Error(result["msg"])
        return deserialize(Ec2RegionState, result["found"])

    def get_address_file(self, deployment: Ec2Deployment) -> Path:
        """Return the path of the inventory file that holds the addresses of `deployment`."""
        return addresses.get_address_file_path(
            deployment, self.inventory.base_directories[next(iter(deployment.hosts))]
        )
