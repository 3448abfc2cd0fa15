"""The protocol of a feature."""

from annotationlib import get_annotations
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import SecretStr

from .._config.base import BaseConfig
from .._config.issues import ValidationIssue
from .._findings import Finding
from .._lock.records import HardwareRecord, RequirementSpec
from .arch_prefix import ArchPrefix
from .contexts import HostClassContext, PlanContext
from .host_class import HostClass
from .resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from .resource import Resource

type TargetedRequirement = tuple[RequirementSpec, tuple[HardwareRecord, ...]]
"""A requirement to lock, and the hardware that its solution must support. All records have the same architecture."""


def _list_nothing(_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True, kw_only=True)
class Feature[Config: BaseConfig]:
    """A role with its variables and the hooks through which the planner plans it."""

    role_name: str
    config_type: type[Config]
    """Its own fields are the feature's `gpufleet_*` variables. It inherits those of other features that it reads."""
    task_name: str = ""
    """The name of the role's task in the play Converge of site.yml. Empty for a role that runs elsewhere."""
    has_own_playbook: bool = False
    """site.yml does not run the role, so its name is not a tag there."""
    extra_tags: tuple[str, ...] = ()
    """Tags that select the role in site.yml, beside its name."""
    related_variables: tuple[str, ...] = ()
    """Variables that the role's documentation lists beside its own."""
    prefix_variables: tuple[str, ...] = ()
    """Lists whose items have a `name` and are installed in `<prefix>/<arch>`."""
    requires_root: bool = False
    """Its variables are refused in user scope and on a Mac."""
    warning_codes: tuple[str, ...] = ()
    """The codes of its findings that `gpufleet_accept` takes."""

    validate_config: Callable[[Config], Iterable[ValidationIssue]] = _list_nothing
    """Yields the issues between values, each of which is valid by itself."""
    list_secrets: Callable[[Config], Iterable[tuple[str, SecretStr | None]]] = _list_nothing
    """Yields each secret with the id by which resources refer to it."""
    list_requirements: Callable[[HostClass[Config]], Iterable[TargetedRequirement]] = _list_nothing
    """Yields the requirements to lock for the host itself."""
    list_prefix_requirements: Callable[[ArchPrefix[Config]], Iterable[TargetedRequirement]] = _list_nothing
    """Yields the requirements to lock for one `<prefix>/<arch>`."""
    list_findings: Callable[[HostClassContext[Config]], Iterable[Finding]] = _list_nothing
    """Runs before and after locking. A finding of severity `error` stops the run before any host is changed."""
    plan_resources: Callable[[PlanContext[Config]], Iterable[Resource[Any]]] = _list_nothing
    """Yields the host's resources in the order of the role's tasks. A `HostError` fails only that host."""
    plan_prefix: Callable[[ResolvedArchPrefix[Config]], Iterable[Resource[Any] | EnvironmentModule]] = _list_nothing
    """Yields the resources and modules of one `<prefix>/<arch>`. In a shared prefix, only the writer applies them."""
    list_usage_hints: Callable[[Config], Iterable[tuple[str, str]]] = _list_nothing
    """Yields commands for users, each with a comment. They are printed at the end of a run."""

    @property
    def variables(self) -> tuple[str, ...]:
        """Return the names of the feature's own variables, without `gpufleet_`."""
        return tuple(name for name in get_annotations(self.config_type) if name in self.config_type.model_fields)
