"""The arguments that the planner passes to the hooks of a feature."""

from dataclasses import dataclass
from functools import cached_property

from ...module_utils._core.host_context import HostSettings
from ...module_utils._facts.host_facts import HostFacts
from .._config.base import BaseConfig
from .fleet_context import FleetContext
from .host_class import HostClass
from .host_settings import build_prefix_settings
from .resolved_prefix import LockedSolutions


@dataclass(frozen=True)
class HostClassContext[Config: BaseConfig]:
    """A class of equivalent hosts, with the solutions that are locked so far."""

    host_class: HostClass[Config]
    solutions: LockedSolutions
    fleet: FleetContext[Config]

    @property
    def config(self) -> Config:
        """Return the declaration of the host class."""
        return self.host_class.declaration


@dataclass(frozen=True)
class ContainerToolkitPlan:
    """The plan for NVIDIA's Container Toolkit on a host. Docker, the CDI spec and workspaces depend on it."""

    is_managed: bool = False
    will_install: bool = False
    is_available: bool = False  # after this run, including an unmanaged installation
    skip_reason: str = ""


@dataclass(frozen=True)
class PlanContext[Config: BaseConfig](HostClassContext[Config]):
    """The context of one probed host."""

    host_name: str
    facts: HostFacts
    settings: HostSettings
    container_toolkit: ContainerToolkitPlan

    @cached_property
    def prefix_settings(self) -> HostSettings:
        """Return the settings for the prefix that users load from. They differ from `settings` if it is shared."""
        return build_prefix_settings(self.config, self.facts, self.settings)
