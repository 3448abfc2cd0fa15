"""This module generates a lab's SSH keys and a client configuration that verifies the host keys."""

from collections.abc import Mapping
from pathlib import Path

from tests.harness.commands import run_command


def generate_ssh_key(path: Path) -> str:
    """Generate an Ed25519 key pair at `path` and return the public key."""
    run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "gpufleet-lab", "-f", path)
    return Path(f"{path}.pub").read_text().strip()


def write_config(directory: Path, ip_addresses: Mapping[str, str], host_keys: Mapping[str, str]) -> None:
    """Write ssh_config and known_hosts into `directory`. `ip_addresses` and `host_keys` are keyed by hostname."""
    (directory / "known_hosts").write_text("".join(f"{ip_addresses[name]} {key}\n" for name, key in host_keys.items()))
    host_sections = "".join(f"Host {name}\n  HostName {ip_address}\n" for name, ip_address in ip_addresses.items())
    (directory / "ssh_config").write_text(
        f"{host_sections}Host *\n"
        "  User root\n"
        f'  IdentityFile "{directory}/id_ed25519"\n'
        "  IdentitiesOnly yes\n"
        "  BatchMode yes\n"
        "  StrictHostKeyChecking yes\n"
        f'  UserKnownHostsFile "{directory}/known_hosts"\n'
        "  GlobalKnownHostsFile /dev/null\n"
        "  UpdateHostKeys no\n"
    )
