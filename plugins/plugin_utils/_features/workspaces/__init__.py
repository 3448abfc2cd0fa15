"""Installs Docker Compose projects for users."""

from ..._feature_api.feature import Feature
from . import planner
from .config import WorkspacesConfig, validate_workspaces

FEATURE = Feature(
    role_name="workspaces",
    config_type=WorkspacesConfig,
    task_name="Workspaces",
    related_variables=("users",),
    requires_root=True,
    warning_codes=("workspace-collides", "workspace-unused"),
    validate_config=validate_workspaces,
    list_findings=planner.list_findings,
    plan_resources=planner.plan_resources,
    list_usage_hints=planner.list_usage_hints,
)
