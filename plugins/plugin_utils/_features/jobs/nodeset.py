"""Plans ClusterShell's `nodeset` in the prefix, for an unmanaged cluster. A managed cluster installs the OS package."""

from collections.abc import Iterator
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.prefixes.resource import PREFIXES
from ..._feature_api.arch_prefix import ArchPrefix
from ..._feature_api.feature import TargetedRequirement
from ..._feature_api.resolved_prefix import ResolvedArchPrefix
from ..._feature_api.resource import Resource
from ..._lock.records import RequirementSpec
from ..slurm.config import NODESET_TOOL
from .config import JobsConfig

CLUSTERSHELL = RequirementSpec(kind="tools", name="clustershell", conda=("clustershell",))


def list_prefix_requirements(arch_prefix: ArchPrefix[JobsConfig]) -> Iterator[TargetedRequirement]:
    """Yield the requirement of ClusterShell, if `arch_prefix` needs `nodeset`."""
    if _needs_nodeset(arch_prefix):
        yield CLUSTERSHELL, arch_prefix.get_target_hardware(NODESET_TOOL)


def plan_prefix(resolved_prefix: ResolvedArchPrefix[JobsConfig]) -> Iterator[Resource[Any]]:
    """Yield ClusterShell and the symlink to its `nodeset`, if `resolved_prefix` needs it."""
    if _needs_nodeset(resolved_prefix.arch_prefix):
        spec = resolved_prefix.build_prefix_spec(CLUSTERSHELL, "bin/nodeset", "--version")
        link = FileSpec(str(resolved_prefix.root / "bin/nodeset"), link_target=f"{spec.path}/bin/nodeset")
        yield Resource(PREFIXES, (spec,))
        yield Resource(FILES, (link,))


def _needs_nodeset(arch_prefix: ArchPrefix[JobsConfig]) -> bool:
    return (type(NODESET_TOOL), NODESET_TOOL.name) in arch_prefix.hardware_by_item
