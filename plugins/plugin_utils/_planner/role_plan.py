"""Groups the resources of a feature into the arguments of its role."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._core.host_context import HostSettings
from ...module_utils._core.resource_type import ResourceType
from ...module_utils._resource_types import RESOURCE_TYPES
from .._feature_api.resource import Resource


@dataclass(frozen=True)
class RolePlan:
    """The resources of one section of a role: at most one of each type, in the order of the role's tasks."""

    role_name: str
    resources: tuple[Resource[Any], ...]
    section: str = ""
    settings: HostSettings | None = None  # only where they differ from the host's own

    @property
    def name(self) -> str:
        """Return the term under which the lookup `gpufleet.stack.plan` finds this plan, such as `modules.login`."""
        return f"{self.role_name}.{self.section}" if self.section else self.role_name

    def get_spec[Spec](self, resource_type: ResourceType[Spec]) -> Spec | None:
        """Return the spec of the resource of `resource_type`, or None if there is none."""
        return next((resource.spec for resource in self.resources if resource.resource_type is resource_type), None)


def build_role_plans(role_name: str, resources: Iterable[Resource[Any]]) -> list[RolePlan]:
    """Return a plan for each section of `resources`. Tuples of one type are merged, and empty ones are dropped."""
    sections: dict[str, dict[str, Resource[Any]]] = defaultdict(dict)
    for resource in resources:
        name, section = resource.resource_type.name, sections[resource.section]
        if RESOURCE_TYPES.get(name) is not resource.resource_type:
            raise LookupError(f"The role {role_name} plans the resource type {name!r}, which is not in RESOURCE_TYPES.")
        section[name] = _merge_resources(section[name], resource) if name in section else resource
    return [
        RolePlan(role_name, section_resources, section_name, section_resources[0].settings)
        for section_name, section in sections.items()
        if (section_resources := tuple(resource for resource in section.values() if resource.spec != ()))
    ]


def list_items[Item](role_plans: Iterable[RolePlan], resource_type: ResourceType[tuple[Item, ...]]) -> list[Item]:
    """Return the items of all resources of `resource_type` in `role_plans`."""
    return [item for role_plan in role_plans for item in role_plan.get_spec(resource_type) or ()]


def _merge_resources(first: Resource[Any], second: Resource[Any]) -> Resource[Any]:
    if not isinstance(first.spec, tuple):
        raise ValueError(
            f"Two resources of type {first.resource_type.name!r} in one section: give one its own section."
        )
    return replace(first, spec=(*first.spec, *(item for item in second.spec if item not in first.spec)))
