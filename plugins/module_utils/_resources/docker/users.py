"""The `docker_users` resource type: users' rootless daemons and Docker client configuration."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils.formatting import format_truncated_list
from ..._utils.serialization import store_as
from ..users import homes, selection
from ..users.selection import UserSelector
from . import client, rootless, user_containers


@dataclass(frozen=True)
class DockerUsersSpec:
    """The users of each kind of Docker access."""

    rootless: UserSelector = field(default_factory=UserSelector)
    """The users who get a rootless daemon."""
    shared: UserSelector = field(default_factory=UserSelector)
    """The users of the shared daemon."""
    revoked: UserSelector = field(default_factory=UserSelector)
    """The users whose rootless daemon is revoked, unless C(rootless) also selects them. Its data is preserved."""
    data_root: str = field(default="", metadata=store_as("data"))
    """A local directory for the data of all rootless daemons."""


def plan_rootless_revocations(
    host: HostContext, spec: DockerUsersSpec, undeclared_users: Collection[str] = ()
) -> Iterator[Change]:
    """Yield the changes that revoke the daemons of `spec.revoked` and `undeclared_users`.

    A migration to the shared daemon is deferred while the user has running containers.
    """
    candidates = set(rootless.list_rootless_users()) - set(selection.resolve_users(host, spec.rootless))
    if not candidates:
        return
    migrating_users = set(selection.resolve_users(host, spec.shared))
    for user in sorted(candidates.intersection([*selection.resolve_users(host, spec.revoked), *undeclared_users])):
        home = homes.find_home(user)
        if home and user in migrating_users and (containers := user_containers.list_rootless_containers(home)):
            host.notices.append(
                f"{user} keeps their own Docker daemon while these containers run: "
                f"{format_truncated_list(containers, 10)}. Run again when they have stopped."
            )
        else:
            yield Change(
                f"take away the Docker daemon of {user}",
                partial(rootless.revoke_rootless_daemon, user),
                is_revocation=True,
            )


def plan_docker_user_changes(host: HostContext, spec: DockerUsersSpec) -> Iterator[Change]:
    """Yield the changes that bring users' rootless daemons and Docker clients to `spec`."""
    yield from plan_rootless_revocations(host, spec)
    rootless_users = selection.resolve_users(host, spec.rootless)
    blocked_users = [user for user in rootless_users if rootless.is_migration_blocked(host, user)]
    ready_users = [user for user in rootless_users if user not in blocked_users]
    yield from rootless.plan_rootless_changes(host, ready_users, spec.data_root)
    selectors = (spec.rootless, spec.shared, spec.revoked)
    yield from client.plan_proxy_removals(
        host, (user for selector in selectors for user in selection.resolve_users(host, selector))
    )
    proxies = client.build_client_proxies(host.settings.network)
    is_rootless_by_user = dict.fromkeys(selection.resolve_users_with_homes(host, spec.shared) if proxies else (), False)
    is_rootless_by_user |= {
        user: user not in blocked_users for user in selection.resolve_users_with_homes(host, spec.rootless)
    }
    for user, is_rootless in is_rootless_by_user.items():
        summary = f"set up the Docker client of {user}"
        planner = partial(client.plan_client_changes, summary, proxies, is_rootless)
        yield from homes.plan_home_changes(host, user, planner, summary)


DOCKER_USERS = ResourceType("docker_users", DockerUsersSpec, plan_docker_user_changes)
"""Provision rootless Docker daemons, and configure users' Docker clients.

Allocates subordinate ids, enables lingering, and creates a local data directory if the home is not on a local file
system. Starts no daemon.

Configures each client with its user's daemon and the site's proxy.

Refuses rootless daemons on a host where slurmd runs.

Examples:
    - name: Give a user a daemon
      gpufleet.stack.docker_users:
        site: {prefix: /opt/gpufleet}
        docker_users:
          rootless: {users: [user1]}
"""
