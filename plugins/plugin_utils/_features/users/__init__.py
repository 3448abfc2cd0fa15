"""Manages accounts with their groups and SSH keys. The planner allocates uids and gids across hosts."""

from ..._feature_api.feature import Feature
from . import planner
from .config import UsersConfig, list_user_secrets, validate_users

FEATURE = Feature(
    role_name="users",
    config_type=UsersConfig,
    task_name="Accounts",
    requires_root=True,
    warning_codes=("gid-mismatch", "ssh-login-refused"),
    validate_config=validate_users,
    list_secrets=list_user_secrets,
    plan_resources=planner.plan_resources,
)
