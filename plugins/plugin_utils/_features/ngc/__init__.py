"""Installs credentials for NGC and other container registries."""

from ..._feature_api.feature import Feature
from . import planner
from .config import NgcConfig, list_registry_secrets, validate_registries

FEATURE = Feature(
    role_name="ngc",
    config_type=NgcConfig,
    task_name="Registry logins",
    related_variables=("users",),
    validate_config=validate_registries,
    list_secrets=list_registry_secrets,
    plan_resources=planner.plan_resources,
)
