"""Checks the Docker access of users."""

from collections.abc import Iterator

from ....module_utils._resources.docker.rootless_paths import SLURM_CONFLICT_MESSAGE
from ....module_utils._utils.formatting import format_truncated_list
from ..._feature_api.contexts import HostClassContext
from ..._findings import Finding
from ..slurm import membership
from ..users.selectors import select_docker_users
from .config import DockerUsersConfig


def list_findings(context: HostClassContext[DockerUsersConfig]) -> Iterator[Finding]:
    """Yield the findings about the Docker users in `context`."""
    config = context.config
    if members := select_docker_users(config, "group"):
        user_count = len(members.users) + len(members.directory_users)
        descriptions = [f"{user_count} declared user(s)"] if user_count else []
        descriptions += [f"all of {group}" for group in members.directory_groups]
        message = f"The docker group equals root, and {' and '.join(descriptions)} are in it."
        fix = "Grant it only to users who may have root access, and `docker: rootless` to the others."
        yield Finding("note", "docker-equals-root", message, fix)
    if config.network.has_private_proxy and select_docker_users(config, "rootless", "group"):
        message = "The proxy's URL has credentials, so users' builds, containers and rootless daemons get no proxy."
        fix = "Set gpufleet_network.share_proxy_password to true if users may read them."
        yield Finding("warning", "proxy-not-shared", message, fix)
    if select_docker_users(config, "rootless"):
        compute_nodes = membership.list_compute_nodes(config, context.fleet.groups)
        if hosts := [host for host in compute_nodes if context.fleet.host_classes.get(host) is context.host_class]:
            message = f"{format_truncated_list(hosts, 1)}: Slurm runs jobs there. {SLURM_CONFLICT_MESSAGE}"
            fix = "Give `docker: rootless` only on other hosts, through gpufleet_users__NAME. Jobs can use Apptainer."
            yield Finding("error", "rootless-on-compute-node", message, fix)
