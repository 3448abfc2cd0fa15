"""Lets a host fetch through the controller: a port on its loopback is forwarded over Ansible's SSH connection."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure
from ansible.plugins.connection import ConnectionBase

from .._feature_registry import Declaration
from . import proxy_server

_REMOTE_PORT_RANGE = range(20000, 32768)  # below Linux's range of ephemeral ports
_MAX_ATTEMPTS = 3
_SSH_ARGUMENTS_OPTION = "ssh_extra_args"


@contextmanager
def open_proxy_tunnel(connection: ConnectionBase, declaration: Declaration) -> Iterator[str]:
    """Serve a proxy for `declaration` through `connection`, and yield its URL as the host sees it."""
    with proxy_server.serve_proxy(_list_declared_endpoints(declaration)) as endpoint:
        if connection.transport == "local":
            yield f"http://{endpoint.credentials}@127.0.0.1:{endpoint.port}"
            return
        if connection.transport != "ssh":
            raise AnsibleActionFail(f"Fetching through the controller needs SSH, not {connection.transport}.")
        forward = _open_remote_forward(connection, endpoint.port)
        try:
            with _add_ssh_arguments(connection, f"-R {forward}"):  # again, for a connection that is not shared
                yield f"http://{endpoint.credentials}@{forward.rsplit(':', 2)[0]}"
        finally:
            with suppress(AnsibleConnectionFailure), _add_ssh_arguments(connection, f"-O cancel -R {forward}"):
                connection.exec_command("true", sudoable=False)


def _open_remote_forward(connection: ConnectionBase, port: int) -> str:
    for _ in range(_MAX_ATTEMPTS):
        forward = f"127.0.0.1:{secrets.choice(_REMOTE_PORT_RANGE)}:127.0.0.1:{port}"
        with (
            suppress(AnsibleConnectionFailure),
            _add_ssh_arguments(connection, f"-R {forward} -o ExitOnForwardFailure=yes"),
        ):
            if connection.exec_command("true", sudoable=False)[0] == 0:
                return forward
    connection.exec_command("true", sudoable=False)  # a host that is down is reported as that
    raise AnsibleActionFail(
        "This host is to fetch through the controller, and its sshd forwards no port. "
        "Set AllowTcpForwarding to remote or yes for this account, or give the host a proxy or mirrors."
    )


@contextmanager
def _add_ssh_arguments(connection: ConnectionBase, arguments: str) -> Iterator[None]:
    previous_arguments = connection.get_option(_SSH_ARGUMENTS_OPTION)
    connection.set_option(_SSH_ARGUMENTS_OPTION, f"{previous_arguments or ''} {arguments}")
    try:
        yield
    finally:
        connection.set_option(_SSH_ARGUMENTS_OPTION, previous_arguments)


def _list_declared_endpoints(declaration: Declaration) -> set[str]:
    urls = [*filter(None, vars(declaration.network.mirrors).values()), f"https://{declaration.ngc.registry}"]
    return {f"{url.hostname}:{proxy_server.get_url_port(url)}" for url in map(urlsplit, urls)}
