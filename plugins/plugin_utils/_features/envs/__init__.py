"""Installs conda and virtual environments, their Jupyter kernels, and conda for users."""

from collections.abc import Iterator
from typing import Any

from ..._feature_api.arch_prefix import ArchPrefix
from ..._feature_api.feature import Feature, TargetedRequirement
from ..._feature_api.resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from ..._feature_api.resource import Resource
from . import conda, kernels, planner
from .config import EnvsConfig, validate_environments


def _list_prefix_requirements(arch_prefix: ArchPrefix[EnvsConfig]) -> Iterator[TargetedRequirement]:
    yield from planner.list_prefix_requirements(arch_prefix)
    yield from conda.list_prefix_requirements(arch_prefix)


def _plan_prefix(resolved_prefix: ResolvedArchPrefix[EnvsConfig]) -> Iterator[Resource[Any] | EnvironmentModule]:
    yield from planner.plan_prefix(resolved_prefix)
    yield from conda.plan_prefix(resolved_prefix)


FEATURE = Feature(
    role_name="envs",
    config_type=EnvsConfig,
    task_name="Environments",
    prefix_variables=("envs", "conda"),
    warning_codes=("rolled-back",),
    validate_config=validate_environments,
    list_requirements=planner.list_installer_requirements,
    list_prefix_requirements=_list_prefix_requirements,
    list_findings=planner.list_findings,
    plan_resources=kernels.plan_resources,
    plan_prefix=_plan_prefix,
)
