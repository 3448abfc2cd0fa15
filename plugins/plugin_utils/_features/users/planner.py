"""Plans the resources of the role users."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils._resources.accounts.resource import ACCOUNTS
from ....module_utils._resources.users.account_spec import AccountSpec
from ..._feature_api.contexts import PlanContext
from ..._feature_api.resource import Resource
from .config import UserConfig, UsersConfig, get_password_secret_id

_DOCKER_GROUPS = ("docker",)


def plan_resources(context: PlanContext[UsersConfig]) -> Iterator[Resource[Any]]:
    """Yield the accounts of the host in `context`."""
    yield Resource(ACCOUNTS, build_accounts(context.config, context.fleet.uids, context.fleet.gids))


def build_accounts(config: UsersConfig, uids: Mapping[str, int], gids: Mapping[str, int]) -> tuple[AccountSpec, ...]:
    """Return the account of each user in `config`, with the allocated `uids` and `gids`."""
    return tuple(_build_account(user, uids, gids) for user in config.users)


def _build_account(user: UserConfig, uids: Mapping[str, int], gids: Mapping[str, int]) -> AccountSpec:
    name = user.name or user.directory_group or ""
    joins_docker_group = user.docker == "group" and user.state == "present"
    is_docker_unspecified = not user.docker and user.state == "present"
    return AccountSpec(
        name=name,
        kind="directory_group" if user.directory_group else "directory" if user.directory else "local",
        state=user.state,
        uid=user.uid,
        preferred_uid=uids.get(name) if user.name and not (user.uid or user.directory) else None,
        secret_id=get_password_secret_id(user) if user.password_hash else "",
        groups=(*user.groups, *(_DOCKER_GROUPS if joins_docker_group else ())),
        gids={group: gids[group] for group in user.groups if group in gids},
        forbidden_groups=() if joins_docker_group or is_docker_unspecified else _DOCKER_GROUPS,
        is_rootless=user.has_docker and not joins_docker_group,
        ssh_keys=user.ssh_keys,
        revoked_ssh_keys=user.revoked_ssh_keys,
    )
