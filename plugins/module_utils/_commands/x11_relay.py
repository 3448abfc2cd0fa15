"""Relays an X11 connection from a container to the display of the user who owns the container.

sshd's displays listen on the host's loopback interface, which containers cannot reach, and each session has its own
display and cookie. So containers get one fixed socket. systemd runs this program for each connection, which is its
stdin. It switches to the connecting user, finds their newest session, and puts that session's cookie into the setup
request.
"""

from __future__ import annotations

import os
import pwd
import re
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_X11_BASE_PORT = 6000
_AUTH_PROTOCOL = b"MIT-MAGIC-COOKIE-1"
_BYTE_ORDER_PREFIXES = {b"l": "<", b"B": ">"}
# The byte order, the protocol version, and the lengths of the authorization's name and data.
_SETUP_REQUEST_FORMAT = "cx4H2x"
_TCP_LISTEN_STATE = "0A"
_LOOPBACK_ADDRESSES = {  # by their encoding in /proc/net/tcp and /proc/net/tcp6
    "0100007F": "127.0.0.1",
    "00000000": "127.0.0.1",
    "00000000000000000000000001000000": "::1",
}
_NO_DISPLAY_MESSAGE = (
    b"None of your sessions has a display. Connect with `ssh -Y`, or set ForwardX11 and ForwardX11Trusted.\n"
)


class X11Display(NamedTuple):
    """The values of DISPLAY and XAUTHORITY in a process."""

    name: str
    xauthority_path: str


def main() -> None:
    """Relay the connection on stdin, or reject it if the user has no display."""
    client = socket.socket(fileno=sys.stdin.fileno())
    _, uid, gid = struct.unpack("iII", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    with suppress(OSError, KeyError, struct.error):  # the client disconnected, or is not an X11 client
        byte_order, major, minor = _read_setup_request(client)
        for display in _list_displays():
            if server := _connect_to_display(display.name):
                server.sendall(build_setup_request(byte_order, major, minor, _read_cookie(display)))
                _forward_connection(client, server)
                return
        client.sendall(build_setup_failure(byte_order, major, minor, _NO_DISPLAY_MESSAGE))


def _read_setup_request(client: socket.socket) -> tuple[bytes, int, int]:
    client.settimeout(30)
    with client.makefile("rb") as stream:  # buffering loses nothing: the client waits for the reply
        header = stream.read(12)
        header_format = _BYTE_ORDER_PREFIXES[header[:1]] + _SETUP_REQUEST_FORMAT
        byte_order, major, minor, name_size, data_size = struct.unpack(header_format, header)
        stream.read(name_size + -name_size % 4 + data_size + -data_size % 4)
    client.settimeout(None)
    return byte_order, major, minor


def build_setup_request(byte_order: bytes, major: int, minor: int, cookie: bytes) -> bytes:
    """Return a setup request in `byte_order` for protocol version `major`.`minor`, with `cookie` unless it is empty."""
    name = _AUTH_PROTOCOL if cookie else b""
    header_format = _BYTE_ORDER_PREFIXES[byte_order] + _SETUP_REQUEST_FORMAT
    header = struct.pack(header_format, byte_order, major, minor, len(name), len(cookie))
    return header + _add_padding(name) + _add_padding(cookie)


def build_setup_failure(byte_order: bytes, major: int, minor: int, reason: bytes) -> bytes:
    """Return a Failed reply in `byte_order` for protocol version `major`.`minor`. Xlib prints `reason`."""
    body = _add_padding(reason)
    return struct.pack(f"{_BYTE_ORDER_PREFIXES[byte_order]}xB3H", len(reason), major, minor, len(body) // 4) + body


def _add_padding(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _list_displays() -> list[X11Display]:
    """Return the displays of the user's processes, newest first. The newest is usually `docker compose exec`."""
    return list(dict.fromkeys(display for _, display in sorted(_iter_process_displays(), reverse=True)))


def _iter_process_displays() -> Iterator[tuple[int, X11Display]]:
    default_xauthority = f"{pwd.getpwuid(os.getuid()).pw_dir}/.Xauthority"
    host_namespace = _get_pid_namespace(Path("/proc/self"))  # a process in another namespace is in a container
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited
            if process.stat().st_uid == os.getuid() and _get_pid_namespace(process) == host_namespace:
                entries = os.fsdecode((process / "environ").read_bytes()).split("\0")
                variables = dict(entry.partition("=")[::2] for entry in entries)
                start_time = int((process / "stat").read_bytes().rpartition(b")")[2].split()[19])
                xauthority_path = variables.get("XAUTHORITY", default_xauthority)
                yield start_time, X11Display(variables.get("DISPLAY", ""), xauthority_path)


def _get_pid_namespace(process: Path) -> str:
    return os.readlink(process / "ns/pid")


def _connect_to_display(name: str) -> socket.socket | None:
    """Connect to the display `name` if it belongs to this user, and otherwise return None.

    A process can outlive its session, whose display number may then be assigned to another user.
    """
    if not (display_match := re.fullmatch(r"([^:]*):(\d+)(\.\d+)?", name)):
        return None
    with suppress(OSError):
        if not display_match[1]:  # a local display
            path = f"/tmp/.X11-unix/X{display_match[2]}"
            if os.stat(path).st_uid in (0, os.getuid()):
                server = socket.socket(socket.AF_UNIX)
                server.connect(path)
                return server
        elif address := _find_user_listener_address(port := _X11_BASE_PORT + int(display_match[2])):
            server = socket.create_connection((address, port))
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
    return None


def _find_user_listener_address(port: int) -> str | None:
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            address, hex_port = row[1].split(":")
            is_user_listener = row[3] == _TCP_LISTEN_STATE and int(row[7]) == os.getuid()
            if is_user_listener and int(hex_port, 16) == port and address in _LOOPBACK_ADDRESSES:
                return _LOOPBACK_ADDRESSES[address]
    return None


def _read_cookie(display: X11Display) -> bytes:
    command = ["xauth", "-i", "-f", display.xauthority_path, "list", re.sub("^localhost:", "unix:", display.name)]
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
    cookie_match = re.search(_AUTH_PROTOCOL + rb"\s+([0-9a-f]+)", output)
    return bytes.fromhex(cookie_match[1].decode()) if cookie_match else b""


def _forward_connection(client: socket.socket, server: socket.socket) -> None:
    threading.Thread(target=_copy_stream, args=(client, server), daemon=True).start()
    _copy_stream(server, client)


def _copy_stream(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
