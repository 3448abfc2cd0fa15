"""The topics of the run store that connect the probe, the plan, drift detection and the roles."""

from dataclasses import dataclass, field
from typing import Any, Self

from ...module_utils._facts.host_facts import HostFacts
from ...module_utils._resources.packages.repository_query import RepositoryResult
from ...module_utils._utils.serialization import serialize
from .._features.slurm.rollout import HostRollout
from .._planner.host_plan import HostExecutionPlan
from .._planner.prefix_hosts import PrefixRelations
from . import host_variables
from .run_store import Topic


@dataclass(frozen=True)
class StoredRolePlan:
    """A `RolePlan` whose values stay serialized, since they are only passed on to modules."""

    role_name: str
    name: str
    specs: dict[str, Any]  # by resource type name, in the order of the role's tasks
    settings: dict[str, Any] | None = None  # only where they differ from the host's own


@dataclass(frozen=True)
class StoredHostPlan:
    """A `HostExecutionPlan` whose module arguments stay serialized."""

    settings: dict[str, Any] = field(default_factory=dict)
    role_plans: tuple[StoredRolePlan, ...] = ()
    become: bool = False
    usage_hints: tuple[str, ...] = ()  # of hosts that have the same hints, only the first
    notices: tuple[str, ...] = ()
    prefix_relations: PrefixRelations = field(default_factory=PrefixRelations)
    error_message: str = ""
    fingerprint: str | None = None  # of the variables that it was planned from

    @classmethod
    def from_execution_plan(cls, plan: HostExecutionPlan, fingerprint: str | None) -> Self:
        """Return the stored form of `plan`, which was made from variables with `fingerprint`."""
        role_plans = tuple(
            StoredRolePlan(
                role_plan.role_name,
                role_plan.name,
                {resource.resource_type.name: serialize(resource.spec) for resource in role_plan.resources},
                serialize(role_plan.settings),
            )
            for role_plan in plan.role_plans
        )
        values = {"settings": serialize(plan.settings), "role_plans": role_plans, "fingerprint": fingerprint}
        return cls(**vars(plan) | values)

    def find_role_plan(self, name: str) -> StoredRolePlan | None:
        """Return the role plan called `name`, such as `modules.login`, or None."""
        return next((role_plan for role_plan in self.role_plans if role_plan.name == name), None)

    def get_settings(self, role_plan: StoredRolePlan) -> dict[str, Any]:
        """Return the option `site` for the modules of `role_plan`."""
        return role_plan.settings or self.settings


@dataclass(frozen=True)
class HostDrift:
    """What drift detection found on one host."""

    pending_modules: dict[str, list[str]]  # the modules that have changes, by role name
    converged_calls: list[str]  # the `hash_module_call` of each call that would change nothing
    revocations: list[str]  # the summaries of the changes that the role grants applies


def hash_module_call(settings: Any, spec: Any) -> str:
    """Return a digest of the two options of a resource's module."""
    return host_variables.hash_value([settings, spec])


HOST_FACTS = Topic("probe", HostFacts)
INACTIVITY_TIMEOUT = Topic("timeout", int)
REPOSITORY_RESULTS = Topic("offers", dict[str, RepositoryResult])
HOST_PLAN = Topic("plan", StoredHostPlan)
GRANTS_PLAN = Topic("grants", StoredRolePlan)
"""Apart from `HOST_PLAN`, since it also serves a run whose plan has failed."""
HOST_DRIFT = Topic("drift", HostDrift)
HAS_REVOCATIONS = Topic("revocations", bool)
"""Stored under `ALL_HOSTS`."""
CALLED_MODULES = Topic("calls", list[str])
"""Each resource module that ran, as `<role>:<module>`."""
SLURM_ROLLOUT = Topic("slurm", HostRollout)
