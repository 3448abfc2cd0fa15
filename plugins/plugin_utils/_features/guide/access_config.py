"""Defines `gpufleet_access`: the VPN, gateways, login nodes and GPU nodes that users connect to."""

from typing import Annotated, Self

from pydantic import model_validator

from ..._config import scalars
from ..._config.model import ConfigModel
from ..._config.scalars import Alias, OneOrMany, Port, build_pattern_validator

DIRECT_CONNECTION = "direct"
HOST_ADDRESS_PATTERN = r"(?a)[\w:][\w.:-]*"

HostAddress = Annotated[
    str,
    build_pattern_validator(
        r"(?a)\w[\w.-]*|[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}",
        "Give a host name or an IP address alone. The user and the port have keys of their own.",
    ),
]
IdentityFilePath = Annotated[
    str, build_pattern_validator(r"[\w~/][\w ./:+@-]*", "Write it like ~/.ssh/id_ed25519, with / as the separator.")
]
_HttpUrl = Annotated[str, build_pattern_validator(r"https?://[^\s<>\"]+", "Give an http:// or https:// URL.")]


class VpnConfig(ConfigModel):
    """Declares the VPN that users must join."""

    name: str = "the VPN"
    """The name by which users know it."""
    url: _HttpUrl | None = None
    """The URL of its setup instructions."""


class PortForwardConfig(ConfigModel):
    """Declares one local port forward."""

    name: Alias
    """The name of the service. `ssh <entry>-<name>` opens the forward."""
    port: Port
    """The port that the service listens on."""
    local_port: Port | None = None
    """The port on the loopback interface of the user's own machine. Defaults to `port`."""
    to: HostAddress = "localhost"
    """The address of the service, as seen from the entry's machine."""


class SshHostConfig(ConfigModel):
    """Declares one machine, or one inventory group, in the users' SSH configuration."""

    name: Alias | None = None
    """The alias that users type after `ssh`. Defaults to `<site>-<host>`. For a group, the part before `-<host>`."""
    host: scalars.InventoryName | None = None
    """A host of the inventory."""
    group: scalars.InventoryName | None = None
    """A group of the inventory, for one entry per host."""
    address: HostAddress | None = None
    """The public address, or that of a machine outside the inventory. Defaults to the host's `ansible_host`."""
    port: Port | None = None
    """The SSH port. Without `address`, defaults to the host's `ansible_port`."""
    via: Alias | None = None
    """An earlier entry to jump through, or `direct`. By default logins use the first gateway, nodes the first login."""
    x11: bool = False
    """Adds the alias `<name>-x11`, which forwards X11 windows to the user's screen."""
    forwards: OneOrMany[PortForwardConfig] = ()
    """Ports to forward from the user's own machine."""

    @model_validator(mode="after")
    def _validate_host_selection(self) -> Self:
        if self.group and (self.host or self.address):
            raise ValueError(
                "group is mutually exclusive with host and address. Remove host and address, or the group."
            )
        if not (self.group or self.host or self.address):
            raise ValueError("The entry names no machine. Give host, group or address.")
        return self


class LoginNodeConfig(SshHostConfig):
    """Declares a machine that users work on."""

    gpu_shell: Alias | None = None
    """With Slurm, the alias that opens a shell on a GPU node through this login. Defaults to `<name>-gpu`."""

    @model_validator(mode="after")
    def _validate_gpu_shell(self) -> Self:
        if self.group and self.gpu_shell:
            raise ValueError("gpu_shell is one name, and a group has many hosts. Remove it, or name one host.")
        return self


class AccessConfig(ConfigModel):
    """Declares how users connect to a site."""

    name: Alias = "gpu"
    """The site's short name, used in the names of its SSH file and its entries."""
    vpn: VpnConfig | None = None
    """The VPN that users must join first."""
    user: scalars.UserName | None = None
    """The account, if all users share one."""
    identity_file: IdentityFilePath | None = None
    """The path of the private key for this site on the users' own machines."""
    gateways: OneOrMany[SshHostConfig] = ()
    """The jump hosts."""
    logins: OneOrMany[LoginNodeConfig] = ()
    """Machines that users work on: login nodes, or servers."""
    nodes: OneOrMany[SshHostConfig] = ()
    """GPU nodes that users may connect to directly, such as one that runs their job."""
