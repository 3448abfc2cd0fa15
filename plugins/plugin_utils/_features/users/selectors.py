"""Selects the users that a resource applies to. The host expands directory groups to their members."""

from ....module_utils._resources.users.selection import UserSelector
from .config import DockerAccess, UsersConfig


def select_docker_users(config: UsersConfig, *access_types: DockerAccess) -> UserSelector:
    """Select the users of `config` with one of `access_types`. A user's `docker` overrides their directory group's."""
    selected = [user for user in config.users if user.docker in access_types and user.state == "present"]
    excluded = (user for user in config.users if user.docker not in (None, *access_types) or user.state != "present")
    directory_groups = tuple(user.directory_group for user in selected if user.directory_group)
    return UserSelector(
        users=tuple(user.name for user in selected if user.name and not user.directory),
        directory_users=tuple(user.name for user in selected if user.name and user.directory),
        directory_groups=directory_groups,
        excluded_users=tuple(user.name for user in excluded if user.name) if directory_groups else (),
    )
