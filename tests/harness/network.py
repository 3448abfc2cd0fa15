"""This module creates a bridge for each lab, on a subnet that the local machine does not use."""

import json
import re
from collections.abc import Iterable
from ipaddress import IPv4Network
from pathlib import Path

from tests.harness.commands import HarnessError, run_command

# These avoid 172.17.0.0/12 and 192.168.0.0/16, from which Docker on a host allocates its networks.
SUBNET_POOLS = (IPv4Network("10.213.0.0/16"), IPv4Network("198.18.0.0/16"))


def find_free_subnet(used_networks: Iterable[IPv4Network]) -> IPv4Network:
    """Return the first /24 in SUBNET_POOLS that overlaps none of `used_networks`."""
    # a VPN's default route is two /1 routes
    specific_networks = [network for network in used_networks if network.prefixlen > 1]
    for pool in SUBNET_POOLS:
        for subnet in pool.subnets(new_prefix=24):
            if not any(subnet.overlaps(network) for network in specific_networks):
                return subnet
    raise HarnessError(f"This machine's routes cover all of {' and '.join(map(str, SUBNET_POOLS))}.")


def list_used_networks() -> list[IPv4Network]:
    """Return every route's destination and gateway, and the name servers, which may use the default route."""
    routes = json.loads(run_command("ip", "-json", "-4", "route", "show", "table", "all"))
    addresses = [route[key] for route in routes for key in ("dst", "gateway") if route.get(key, "default") != "default"]
    addresses += re.findall(r"^nameserver\s+([\d.]+)\s*$", Path("/etc/resolv.conf").read_text(), re.MULTILINE)
    return [IPv4Network(address, strict=False) for address in addresses]


def add_bridge(bridge: str) -> IPv4Network:
    """Create `bridge` on a free subnet and return the subnet. The local machine gets its first IP address."""
    subnet = find_free_subnet(list_used_networks())
    # Without a fixed MAC address, a bridge uses that of one of its ports, which changes when a host reboots.
    mac_address = "02:00:" + subnet[1].packed.hex(":")
    run_command("ip", "link", "add", bridge, "address", mac_address, "type", "bridge")
    run_command("ip", "address", "add", f"{subnet[1]}/{subnet.prefixlen}", "dev", bridge)
    run_command("ip", "link", "set", bridge, "up")
    return subnet


def remove_bridge(bridge: str) -> None:
    """Delete `bridge` if it exists."""
    if Path("/sys/class/net", bridge).exists():
        run_command("ip", "link", "delete", bridge)
