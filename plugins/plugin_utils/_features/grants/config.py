"""Combines the variables that the role grants reads."""

from ..docker_users.config import DockerUsersConfig
from ..macos.config import MacosConfig


class GrantsConfig(DockerUsersConfig, MacosConfig):
    """The role has no variable of its own."""
