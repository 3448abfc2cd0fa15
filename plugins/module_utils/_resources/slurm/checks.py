"""Runs the read-only checks that a new slurm.conf must pass before any host activates it."""

from __future__ import annotations

import socket
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

from ..._utils.errors import HostError
from . import config_text
from .config_text import NODE_LINE_PREFIX
from .node import SlurmClient

_DEFAULT_SLURMD_PORT = 6818
_CONNECT_TIMEOUT_SECONDS = 3
_MAX_CONCURRENT_CONNECTIONS = 64


def validate_slurm_config(slurm: SlurmClient, text: str) -> None:
    """Parse `text` with the host's own Slurm, if it is installed. `show hostnames` contacts no daemon."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="gpufleet-", suffix=".conf") as file:
        file.write(text)
        file.flush()
        result = slurm.run_scontrol("show", "hostnames", "localhost", config_path=file.name)
    if result.exit_status != 0 and not result.is_command_missing:
        errors = result.stderr.replace(file.name, "slurm.conf").strip()
        raise HostError(f"Slurm rejects the new slurm.conf. Correct the settings in gpufleet_slurm.\n{errors}")


def find_running_nodes(text: str, node_names: Sequence[str]) -> set[str]:
    """Return those of `node_names` whose slurmd accepts connections at its address in the slurm.conf `text`.

    Slurm's own node state lags by up to SlurmdTimeout.
    """
    lines = config_text.index_lines(text)
    port = int(config_text.get_value(text, "SlurmdPort") or _DEFAULT_SLURMD_PORT)

    def is_running(name: str) -> bool:
        address = config_text.get_value(lines[NODE_LINE_PREFIX + name], "NodeAddr") or name
        try:
            socket.create_connection((address, port), _CONNECT_TIMEOUT_SECONDS).close()
        except OSError:
            return False
        return True

    listed_names = [name for name in node_names if NODE_LINE_PREFIX + name in lines]
    with ThreadPoolExecutor(_MAX_CONCURRENT_CONNECTIONS) as executor:
        return set(compress(listed_names, executor.map(is_running, listed_names)))
