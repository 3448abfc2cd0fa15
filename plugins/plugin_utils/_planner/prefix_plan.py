"""Plans the contents of a prefix. A host that does not write it gets the paths that it must find there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from ...module_utils._resources.cleanup.removals import REMOVALS, AbsentItem, RemovalsSpec
from ...module_utils._resources.files.resource import FILES
from ...module_utils._resources.images.resource import IMAGES
from ...module_utils._resources.prefixes.permissions import PERMISSIONS, PermissionsSpec
from ...module_utils._resources.prefixes.resource import PREFIXES
from ...module_utils._resources.prefixes.shared_prefix import SHARED, SharedPrefixSpec
from .._feature_api.contexts import PlanContext
from .._feature_api.host_class import HostClass
from .._feature_api.modulefiles import plan_modulefiles
from .._feature_api.resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from .._feature_api.resource import Resource
from .._feature_registry import FEATURES, Declaration
from .._features.modules.planner import plan_non_ascii_marker
from .role_plan import RolePlan, build_role_plans, list_items

REMOVALS_ROLE = "removals"  # no role of its own: the play Remove runs it through the roles cuda and images


@dataclass(frozen=True)
class PrefixPlan:
    """The role plans that install a prefix, or that verify it on a host that only reads it."""

    role_plans: tuple[RolePlan, ...]
    modules: tuple[EnvironmentModule, ...]  # those that users can load


def plan_prefix(context: PlanContext[Declaration]) -> PrefixPlan:
    """Collect what each feature installs in the prefix of the host of `context`, for all architectures."""
    resources, modules = _collect_resources(context)
    role_plans = [plan for name, role_resources in resources.items() for plan in build_role_plans(name, role_resources)]
    role_plans += build_role_plans(REMOVALS_ROLE, _plan_removals(context.host_class, role_plans))
    if shared := context.config.shared:
        if role_plans and not context.host_class.is_writer:
            expected = SharedPrefixSpec(shared.writer, _list_expected_paths(role_plans))
            role_plans = build_role_plans("shared", [Resource(SHARED, expected)])
        role_plans = [replace(role_plan, settings=context.prefix_settings) for role_plan in role_plans]
    present_modules = {module.name: module for module in modules if not module.absent}
    return PrefixPlan(tuple(role_plans), tuple(present_modules.values()))


def plan_permissions(context: PlanContext[Declaration], role_plans: Sequence[RolePlan]) -> list[RolePlan]:
    """Plan the permissions of each prefix that `role_plans` install into: a shared one, and the host's own."""
    installing_plans = (
        plan for plan in role_plans if plan.get_spec(PREFIXES) or (plan.name == "jobs" and plan.get_spec(FILES))
    )
    resources = []
    for settings in {(plan.settings or context.settings).prefix: plan.settings for plan in installing_plans}.values():
        files = list_items((plan for plan in role_plans if plan.settings == settings), FILES)
        excluded = tuple(
            file.path for file in files if not (file.link_target or file.create_only or file.append or file.absent)
        )
        spec = PermissionsSpec(context.config.scope == "system", excluded)
        resources.append(Resource(PERMISSIONS, spec, "shared_permissions" if settings else "permissions", settings))
    return build_role_plans("modules", resources)


def _collect_resources(
    context: PlanContext[Declaration],
) -> tuple[dict[str, list[Resource[Any]]], list[EnvironmentModule]]:
    """Return the resources by role name, including the modulefiles, and the modules that those define."""
    path, arch_prefixes = PurePosixPath(context.prefix_settings.prefix), context.host_class.arch_prefixes
    resources: dict[str, list[Resource[Any]]] = defaultdict(list)
    all_modules: list[EnvironmentModule] = []
    for arch_prefix in arch_prefixes:
        prefix = ResolvedArchPrefix(arch_prefix, context.facts, context.solutions, path, arch_prefixes)
        for feature in FEATURES:
            items = list(feature.plan_prefix(prefix))
            resources[feature.role_name] += (item for item in items if isinstance(item, Resource))
            if modules := [item for item in items if isinstance(item, EnvironmentModule)]:
                resources[feature.role_name].append(Resource(FILES, tuple(plan_modulefiles(prefix, modules))))
                all_modules += modules
    all_resources = [*role_resources for role_resources in resources.values()]
    files = [*resource.spec for resource in all_resources if resource.resource_type is FILES]
    resources["modules"].append(plan_non_ascii_marker(path, files))
    return resources, all_modules


def _plan_removals(
    host_class: HostClass[Declaration], role_plans: Sequence[RolePlan]
) -> Iterator[Resource[RemovalsSpec]]:
    def list_absent_items(variable: str) -> tuple[AbsentItem, ...]:
        items = (
            (item, arch_prefix.arch)
            for arch_prefix in host_class.arch_prefixes
            for item in getattr(arch_prefix.declaration, variable)
        )
        return tuple(AbsentItem(item.name, arch) for item, arch in items if item.state == "absent")

    planned_paths = tuple(image.path for image in list_items(role_plans, IMAGES))
    removals = RemovalsSpec(list_absent_items("cuda"), list_absent_items("images"), planned_paths)
    if removals.toolkits or removals.images:
        yield Resource(REMOVALS, removals)


def _list_expected_paths(role_plans: Sequence[RolePlan]) -> tuple[str, ...]:
    """Return paths that exist only once the writer has built this lock: links come last, and name generations."""
    files = (
        path for file in list_items(role_plans, FILES) if not file.absent for path in (file.path, file.link_target)
    )
    paths = (*files, *(image.path for image in list_items(role_plans, IMAGES)))
    return tuple(dict.fromkeys(path for path in paths if path.startswith("/")))
