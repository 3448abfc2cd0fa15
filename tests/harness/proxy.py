"""This module starts the HTTP proxy, which is a test host's only route to other networks."""

from ipaddress import IPv4Network

from tests.harness.commands import wait_for_port
from tests.harness.lab_state import LabState

PORT = 3128


def start_proxy(lab_state: LabState, subnet: IPv4Network) -> str:
    """Start the proxy for `subnet` and return its URL. Its log lists every request."""
    ip_address = str(subnet[1])
    config_path = lab_state.directory / "tinyproxy.conf"
    config_path.write_text(
        f"User nobody\nGroup nogroup\nListen {ip_address}\nPort {PORT}\nAllow {subnet}\n"
        "Timeout 600\nMaxClients 500\nLogLevel Connect\n"
    )
    wait_for_port(ip_address, PORT, lab_state.start_daemon("proxy", "tinyproxy", "-d", "-c", config_path))
    return f"http://{ip_address}:{PORT}"
