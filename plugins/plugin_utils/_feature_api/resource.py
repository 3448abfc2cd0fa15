"""A resource that a feature plans for a host."""

from dataclasses import dataclass

from ...module_utils._core.host_context import HostSettings
from ...module_utils._core.resource_type import ResourceType


@dataclass(frozen=True)
class Resource[Spec]:
    """The desired state for one call of the module of `resource_type`. An empty tuple as `spec` plans nothing."""

    resource_type: ResourceType[Spec]
    spec: Spec
    section: str = ""
    """Separates resources of one type in a role. The role reads them under the name `<role>.<section>`."""
    settings: HostSettings | None = None
    """Replaces the host's own settings, for a resource in a shared prefix."""
