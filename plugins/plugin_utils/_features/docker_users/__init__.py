"""Configures each user's Docker client and rootless daemon."""

from ..._feature_api.feature import Feature
from . import checks, planner
from .config import DockerUsersConfig

FEATURE = Feature(
    role_name="docker_users",
    config_type=DockerUsersConfig,
    task_name="Docker for each user",
    extra_tags=("docker", "users"),
    related_variables=("docker", "users"),
    warning_codes=("proxy-not-shared",),
    list_findings=checks.list_findings,
    plan_resources=planner.plan_resources,
)
