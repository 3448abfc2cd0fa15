"""Plans the resources of all roles on one host. The plan refers to secrets by id, and contains none."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ...module_utils._core.host_context import HostSettings
from ...module_utils._facts.host_facts import HostFacts
from ...module_utils._utils.errors import HostError
from .._feature_api.contexts import PlanContext
from .._feature_api.fleet_context import FleetContext
from .._feature_api.host_settings import build_host_settings
from .._feature_api.resolved_prefix import EnvironmentModule, LockedSolutions
from .._feature_registry import FEATURES, FEATURES_BY_ROLE, Declaration
from .._features.docker.container_toolkit import plan_container_toolkit
from .._features.driver.candidates import RepositoryResults
from .._features.macos.planner import MacPlan
from .prefix_hosts import PrefixRelations, get_prefix_relations
from .prefix_plan import REMOVALS_ROLE, plan_permissions, plan_prefix
from .role_plan import RolePlan, build_role_plans


@dataclass(frozen=True)
class HostExecutionPlan:
    """The arguments of all roles for one host, or the error that prevents planning them."""

    settings: HostSettings | None = None
    role_plans: tuple[RolePlan, ...] = ()
    become: bool = False
    usage_hints: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    prefix_relations: PrefixRelations = field(default_factory=PrefixRelations)
    error_message: str = ""  # fails this host, and no other


def plan_host(
    host_name: str,
    fleet: FleetContext[Declaration],
    facts: HostFacts,
    solutions: LockedSolutions,
    repository_results: RepositoryResults,
) -> HostExecutionPlan:
    """Run each feature's hooks for the Linux host `host_name` of `fleet`.

    `facts` are its probed facts, and `repository_results` are the results of its repository queries.
    """
    host_class = fleet.host_classes[host_name]
    toolkit = plan_container_toolkit(host_class, facts, repository_results)
    try:
        settings = build_host_settings(host_class.declaration, facts)
        context = PlanContext(host_class, solutions, fleet, host_name, facts, settings, toolkit)
        prefix_plan = plan_prefix(context)
        role_plans = list(prefix_plan.role_plans)
        for feature in FEATURES:
            role_plans += build_role_plans(feature.role_name, feature.plan_resources(context))
    except HostError as error:
        return HostExecutionPlan(error_message=str(error))
    return HostExecutionPlan(
        settings=settings,
        role_plans=_sort_role_plans([*plan_permissions(context, role_plans), *role_plans]),
        become=context.config.scope == "system" and not facts.is_root,
        usage_hints=_format_usage_hints(context, prefix_plan.modules),
        prefix_relations=get_prefix_relations(host_name, fleet, context.prefix_settings.prefix),
        notices=(f"Docker containers get no GPU here. {toolkit.skip_reason}",) if toolkit.skip_reason else (),
    )


def plan_mac_host(mac_plan: MacPlan, facts: HostFacts) -> HostExecutionPlan:
    """Return the plan for the host with `facts`, which declares `gpufleet_macos`."""
    try:
        settings = build_host_settings(mac_plan.declaration, facts)
        prefix = PurePosixPath(settings.prefix)
        role_plans = build_role_plans("macos", mac_plan.plan_resources(prefix))
    except HostError as error:
        return HostExecutionPlan(error_message=str(error))
    return HostExecutionPlan(settings, tuple(role_plans), not facts.is_root, mac_plan.list_usage_hints(prefix))


def _sort_role_plans(role_plans: Sequence[RolePlan]) -> tuple[RolePlan, ...]:
    """Return `role_plans` in the order of site.yml, and raise ValueError if two have the same name."""
    names = [role_plan.name for role_plan in role_plans]
    if duplicate_names := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"plan_prefix and plan_resources both plan {min(duplicate_names)}: give one its own section.")
    role_names = [*FEATURES_BY_ROLE, REMOVALS_ROLE]
    return tuple(sorted(role_plans, key=lambda role_plan: role_names.index(role_plan.role_name)))


def _format_usage_hints(context: PlanContext[Declaration], modules: Sequence[EnvironmentModule]) -> tuple[str, ...]:
    init_comment = "in each new shell" if context.config.scope == "user" else "or log in again"
    comments = {f"source {context.prefix_settings.prefix}/init.sh": init_comment} if modules else {}
    comments |= {f"module load {module.name}": module.description for module in modules}
    for feature in FEATURES:
        comments |= feature.list_usage_hints(context.config)
    width = max(map(len, comments), default=0)
    return tuple(f"{command:{width}}  # {comment}" for command, comment in comments.items())
