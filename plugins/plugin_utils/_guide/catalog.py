"""Lists the software that users can load or run, each item once, with a login host that can run it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._config.environment_files import parse_conda_package_name
from .._feature_api.fleet_context import FleetContext
from .._feature_api.host_class import HostClass
from .._feature_registry import Declaration
from .._features.docker.config import DockerSettings
from .._features.guide import ssh_routes
from .._planner import HostPlan

_FRAMEWORKS = {"torch": "torch", "pytorch": "torch", "tensorflow": "tensorflow", "jax": "jax"}
_PER_HOST_VARIABLES = ("workspaces", "jobs")


@dataclass
class CatalogEntry:
    """An item in `site.has`. Templates read its attributes, so their names are public."""

    name: str
    """The item's name, or for `site.has.pull` the image reference."""
    item: Any
    """The item as declared, such as an entry of `gpufleet_envs`."""
    resolved: Mapping[str, Any] = field(default_factory=dict)
    """The versions that the plan resolved, under keys such as `python`, `cuda` and `pip`."""
    architectures: list[str] = field(default_factory=list)
    """The CPU architectures that the item is installed for."""
    login: str = ""
    """The SSH alias of a login host that can run the item. Empty if only other hosts can."""

    @property
    def packages(self) -> list[str]:
        """Return the names of the packages that an environment declares, without versions or URLs."""
        definition = self.item.definition
        names = map(parse_conda_package_name, (*definition.conda, *definition.pip.named))
        return list(dict.fromkeys([*names, *self.item.builds]))

    @property
    def framework(self) -> str:
        """Return `torch`, `tensorflow` or `jax`, whichever an environment declares first, or an empty string."""
        return next((_FRAMEWORKS[name] for name in self.packages if name in _FRAMEWORKS), "")


def build_catalog(
    fleet: FleetContext[Declaration], plans: Mapping[str, HostPlan], login_routes: Sequence[ssh_routes.SshRoute]
) -> dict[str, tuple[CatalogEntry, ...]]:
    """Return the items of `fleet` by variable name, with their versions in `plans`.

    The `login` of an entry is the first of `login_routes` whose host can run it.
    """
    entries: dict[str, dict[str, CatalogEntry]] = {
        name: {} for name in (*Declaration.PREFIX_VARIABLES, *_PER_HOST_VARIABLES, "pull")
    }
    ssh_names = {route.host: route.name for route in reversed(login_routes)}
    visited_classes = set()
    for host in dict.fromkeys([*(route.host for route in login_routes if route.host), *fleet.declarations]):
        if host not in fleet.host_classes or (host_class := fleet.host_classes[host]) in visited_classes:
            continue
        visited_classes.add(host_class)
        writer = host_class.declaration.shared.writer if host_class.declaration.shared else host
        components = plans[writer if writer in plans else host].resolved.get("parts", {})
        for variable, name, item, arch in _iter_catalog_items(host_class, fleet.host_classes.get(writer, host_class)):
            subject = f"{variable.removesuffix('s')} {name.removeprefix('cuda/')}"
            entry = entries[variable].setdefault(name, CatalogEntry(name, item, components.get(subject, {})))
            entry.architectures += [arch] if arch not in entry.architectures else []
            entry.login = entry.login or (ssh_names.get(host, "") if arch == host_class.hardware.arch else "")
    return {variable: tuple(entries_by_name.values()) for variable, entries_by_name in entries.items()}


def _iter_catalog_items(
    host_class: HostClass[Declaration], writer_class: HostClass[Declaration]
) -> Iterator[tuple[str, str, Any, str]]:
    """Yield the variable, name, item and architecture of each item of `host_class` and of its writer's prefix."""
    host_arch = host_class.hardware.arch
    sources = [
        (variable, arch_prefix.declaration, arch_prefix.arch)
        for arch_prefix in writer_class.arch_prefixes
        for variable in Declaration.PREFIX_VARIABLES
    ]
    sources += ((variable, host_class.declaration, host_arch) for variable in _PER_HOST_VARIABLES)
    for variable, declaration, arch in sources:
        for item in getattr(declaration, variable):
            if getattr(item, "state", "present") == "present":
                yield variable, item.name, item, arch
    for image in (host_class.declaration.docker or DockerSettings()).pull:
        yield "pull", image, image, host_arch
