"""Installs the `module` command, its shell integration, and the site's own modules."""

from ..._feature_api.feature import Feature
from . import bundles, planner
from .config import ModulesConfig, validate_modules

FEATURE = Feature(
    role_name="modules",
    config_type=ModulesConfig,
    task_name="Environment modules",
    prefix_variables=("modules",),
    validate_config=validate_modules,
    list_requirements=planner.list_requirements,
    list_prefix_requirements=bundles.list_prefix_requirements,
    plan_resources=planner.plan_resources,
    plan_prefix=planner.plan_prefix,
)
