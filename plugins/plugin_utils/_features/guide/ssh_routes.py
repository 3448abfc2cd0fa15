"""Builds the SSH routes into a site, and the client configuration that defines an alias for each."""

import ipaddress
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..._config.issues import format_suggestion
from ..._feature_api import templates
from ..._feature_api.contexts import HostClassContext
from ..._findings import Finding
from .access_config import (
    DIRECT_CONNECTION,
    HOST_ADDRESS_PATTERN,
    AccessConfig,
    LoginNodeConfig,
    PortForwardConfig,
    SshHostConfig,
)
from .config import GuideConfig

SshRouteKind = Literal["gateway", "login", "node", "gpu_shell", "x11", "forward"]


class AccessConfigError(ValueError):
    """Reports an entry of `gpufleet_access` that conflicts with another entry or with the inventory."""

    def __init__(self, message: str, fix: str) -> None:
        self.finding = Finding("error", "access", f"gpufleet_access: {message}", fix)
        super().__init__(f"{self.finding.message} {fix}")


@dataclass(frozen=True)
class SshEndpoint:
    """Holds the address and port at which Ansible connects to a host."""

    address: str
    port: int | None = None


@dataclass(frozen=True)
class SshRoute:
    """Describes one alias in the users' SSH configuration."""

    name: str
    kind: SshRouteKind
    machine: str  # the alias of the gateway, login or node that it connects to; equals `name` except in a variant
    address: str
    port: int | None = None
    via: str | None = None
    host: str | None = None  # the inventory name
    command: str | None = None
    forward: PortForwardConfig | None = None

    @property
    def local_port(self) -> int | None:
        """Return the port that the route forwards from the user's machine, if any."""
        return (self.forward.local_port or self.forward.port) if self.forward else None

    @property
    def is_internal(self) -> bool:
        """Return whether `address`, like node001 or 10.0.0.1, may identify another machine at another site."""
        try:
            return bool(self.via) and ipaddress.ip_address(self.address).is_private
        except ValueError:
            return bool(self.via) and "." not in self.address


@dataclass
class _SshRouteBuilder:
    """Collects routes in order, so that each can jump through an earlier one."""

    site_name: str
    groups: Mapping[str, Sequence[str]]
    endpoints: Mapping[str, SshEndpoint]
    routes: dict[str, SshRoute] = field(default_factory=dict)

    def find_first_route_name(self, kind: SshRouteKind) -> str | None:
        """Return the name of the first route of `kind`, if any."""
        return next((route.name for route in self.routes.values() if route.kind == kind), None)

    def add_route(self, route: SshRoute) -> None:
        """Add `route`. Raise AccessConfigError if its name is in use or its address is invalid."""
        if route.name in self.routes:
            raise AccessConfigError(f"Two entries are called {route.name}.", "Give one of them another name.")
        if not re.fullmatch(HOST_ADDRESS_PATTERN, route.address):
            message = f"Users cannot reach {route.host} as {route.address!r}."
            raise AccessConfigError(message, "Give its entry an address.")
        self.routes[route.name] = route

    def iter_host_routes(self, kind: SshRouteKind, entry: SshHostConfig, default_via: str | None) -> Iterator[SshRoute]:
        """Yield a route of `kind` to each host of `entry`, through its `via` or else through `default_via`."""
        via = self._resolve_jump_host(entry.via or default_via or DIRECT_CONNECTION)
        for host in self._list_hosts(entry):
            if host and (entry.group or not entry.name):
                name = f"{entry.name or self.site_name}-{re.sub(r'[^A-Za-z0-9_.-]', '-', host)}"
            else:
                name = entry.name or (self.site_name if kind == "login" else f"{self.site_name}-{kind}")
            if entry.address:
                endpoint = SshEndpoint(entry.address)
            else:
                endpoint = self.endpoints.get(str(host), SshEndpoint(str(host)))
            yield SshRoute(name, kind, name, endpoint.address, entry.port or endpoint.port, via, host)

    def _resolve_jump_host(self, name: str) -> str | None:
        if name == DIRECT_CONNECTION:
            return None
        jump_hosts = [route.name for route in self.routes.values() if route.name == route.machine]
        if name not in jump_hosts:
            fix = format_suggestion(name, [*jump_hosts, DIRECT_CONNECTION])
            raise AccessConfigError(f"via names {name}, which is not an earlier entry.", fix)
        return name

    def _list_hosts(self, entry: SshHostConfig) -> Sequence[str | None]:
        if entry.group and entry.group not in self.groups:
            fix = format_suggestion(entry.group, self.groups)
            raise AccessConfigError(f"The inventory has no group {entry.group}.", fix)
        if entry.host and entry.host not in self.groups["all"]:
            fix = "Correct it, or use address for a machine outside the inventory."
            raise AccessConfigError(f"The inventory has no host {entry.host}.", fix)
        return self.groups[entry.group] if entry.group else [entry.host]


def build_ssh_routes(
    access: AccessConfig,
    groups: Mapping[str, Sequence[str]],
    endpoints: Mapping[str, SshEndpoint] | None = None,
    *,
    logins: Sequence[str] = (),
    gpu_shell: str | None = None,
) -> tuple[SshRoute, ...]:
    """Return the routes to the gateways, logins and nodes of `access`, each followed by its variants.

    `groups` and `endpoints` come from the inventory. `logins` are the hosts that users work on if `access` lists none.
    `gpu_shell` is the command that opens a shell on a GPU node when it runs on a login node.
    """
    builder = _SshRouteBuilder(access.name, groups, endpoints or {})
    entries_by_kind: dict[SshRouteKind, Sequence[SshHostConfig]] = {
        "gateway": access.gateways,
        "login": access.logins or [LoginNodeConfig.model_construct(host=host) for host in logins],
        "node": access.nodes,
    }
    default_via = None
    for kind, entries in entries_by_kind.items():
        for entry in entries:
            for host_route in builder.iter_host_routes(kind, entry, default_via):
                for route in (host_route, *_iter_route_variants(host_route, entry, gpu_shell)):
                    builder.add_route(route)
        default_via = builder.find_first_route_name(kind) or default_via
    return tuple(builder.routes.values())


def _iter_route_variants(route: SshRoute, entry: SshHostConfig, gpu_shell: str | None) -> Iterator[SshRoute]:
    """Yield the variants of `route` for a GPU shell, X11 and each port forward.

    Each has its own alias, so that scp and editors can use the plain one, and no session forwards more than requested.
    """
    if gpu_shell and isinstance(entry, LoginNodeConfig):
        name = entry.gpu_shell or f"{route.name}-gpu"
        yield replace(route, name=name, kind="gpu_shell", command=f"exec bash -lc {shlex.quote(gpu_shell)}")
    if entry.x11:
        yield replace(route, name=f"{route.name}-x11", kind="x11")
    for forward in entry.forwards:
        yield replace(route, name=f"{route.name}-{forward.name}", kind="forward", forward=forward)


def list_findings(context: HostClassContext[GuideConfig]) -> Iterator[Finding]:
    """Yield the first error in the `gpufleet_access` of `context` that only the complete inventory reveals."""
    if context.config.access:
        try:
            build_ssh_routes(context.config.access, context.fleet.groups)
        except AccessConfigError as error:
            yield error.finding


def render_ssh_client_files(access: AccessConfig, routes: Sequence[SshRoute]) -> dict[str, str]:
    """Return the SSH configuration for `routes` and a script that embeds and installs it, by file name."""
    if not routes:
        return {}
    ssh_config = templates.render_template("guide", "ssh/site.conf", access=access, ways=routes)
    script = templates.render_template("guide", "ssh/install.sh", access=access, ways=routes, config=ssh_config)
    return {f"{access.name}.conf": ssh_config, f"{access.name}-ssh.sh": script}
