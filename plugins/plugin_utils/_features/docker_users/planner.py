"""Plans the resources of the role docker_users."""

from collections.abc import Iterator
from typing import Any

from ....module_utils._resources.docker.users import DOCKER_USERS, DockerUsersSpec
from ....module_utils._resources.users.selection import UserSelector
from ..._feature_api.contexts import PlanContext
from ..._feature_api.resource import Resource
from ..docker.config import DockerSettings
from ..users.selectors import select_docker_users
from .config import DockerUsersConfig


def plan_resources(context: PlanContext[DockerUsersConfig]) -> Iterator[Resource[Any]]:
    """Yield the Docker users of `context`, if any needs a daemon, a revocation or the removal of proxy credentials."""
    config = context.config
    spec = build_docker_users(config)
    may_have_leaked_proxy = config.network.has_private_proxy and (config.users or config.docker)
    if spec.rootless or spec.revoked or may_have_leaked_proxy:
        yield Resource(DOCKER_USERS, spec)


def build_docker_users(config: DockerUsersConfig) -> DockerUsersSpec:
    """Return the users of `config` who have a rootless daemon, use the shared daemon, or lose their rootless one."""
    revoked_users = [user for user in config.users if user.state != "present" or user.docker in ("group", "none")]
    return DockerUsersSpec(
        rootless=select_docker_users(config, "rootless"),
        shared=select_docker_users(config, "group"),
        revoked=UserSelector(
            users=tuple(user.name for user in revoked_users if user.name),
            directory_groups=tuple(user.directory_group for user in revoked_users if user.directory_group),
        ),
        data_root=(config.docker or DockerSettings()).rootless.data or "",
    )
