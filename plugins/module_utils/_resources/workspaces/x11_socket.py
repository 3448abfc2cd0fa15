"""The path of the X11 relay socket, which the resource shares with the relay command."""

from __future__ import annotations

from pathlib import Path

X11_SOCKET_PATH = Path("/var/lib/gpufleet/x11/X0")
