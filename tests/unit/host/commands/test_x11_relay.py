"""The X11 relay, between a socket pair and a fake X server on the loopback interface. /proc is fake."""

import os
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import x11_relay

UID = 2001
HOST_NAMESPACE = "pid:[4026531836]"
# Connection setup in the X11 protocol: little-endian, version 11.0, an 18-byte name and 2 bytes of data, each padded.
SETUP_HEADER = b"l\0\x0b\0\0\0\x12\0\x02\0\0\0MIT-MAGIC-COOKIE-1\0\0"
CLIENT_REQUEST = SETUP_HEADER + b"\x00\x00\0\0"
RELAYED_REQUEST = SETUP_HEADER + b"\xab\xcd\0\0"


@pytest.fixture
def server(fake_host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server


@pytest.fixture
def add_session(fake_host, server):
    """Return a function that adds a process whose DISPLAY is `server`."""
    port = server.getsockname()[1]
    fake_host.add_user("user1", UID)
    fake_host.filesystem.create_symlink("/proc/self/ns/pid", HOST_NAMESPACE)

    def add_session(pid, start_time=1, uid=UID, listener_uid=UID, namespace=HOST_NAMESPACE):
        fake_host.write_files(
            {
                f"/proc/{pid}/environ": f"DISPLAY=localhost:{port - 6000}.0\0XAUTHORITY=/auth/{pid}\0",
                f"/proc/{pid}/stat": f"{pid} (a) b) S {'0 ' * 18}{start_time} 0\n",
                "/proc/net/tcp": "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid\n"
                f"   0: 0100007F:{port:04X} 00000000:0000 0A 00000000:00000000 00:00000000 00000000  {listener_uid}\n",
            }
        )
        fake_host.filesystem.create_symlink(f"/proc/{pid}/ns/pid", namespace)
        os.chown(f"/proc/{pid}", uid, uid)

    return add_session


@pytest.fixture
def client(fake_host, monkeypatch):
    """The container's end of the relay's stdin. The relay sees UID as its peer."""
    client, relay_socket = socket.socketpair()
    opened_sockets, identity = [client, relay_socket], {}

    class RelaySocket(socket.socket):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            opened_sockets.append(self)  # the relay relies on its exit to close them

        def getsockopt(self, level, option, size):
            assert (level, option) == (socket.SOL_SOCKET, socket.SO_PEERCRED)
            return struct.pack("iII", 1, UID, UID)

    monkeypatch.setattr(socket, "socket", RelaySocket)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(fileno=relay_socket.detach))
    monkeypatch.setattr(os, "setgid", lambda gid: identity.update(gid=gid))
    monkeypatch.setattr(os, "setuid", lambda uid: identity.update(uid=uid))
    os.getuid = lambda: identity.get("uid", 0)  # FakeHost restores the attribute
    client.settimeout(30)
    yield client
    for opened_socket in opened_sockets:
        opened_socket.close()


def serve_one_connection(server):
    """Return all that the client sends, and then reply."""
    connection, _ = server.accept()
    with connection:
        received = b"".join(iter(lambda: connection.recv(100), b""))
        connection.sendall(b"reply")
    return received


def test_relay_substitutes_cookie_of_newest_session(fake_host, server, add_session, client):
    for pid, start_time in ((10, 9), (11, 100), (12, 20)):
        add_session(pid, start_time)
    fake_host.add_command(r"xauth -i -f /auth/11 list unix:\d+\.0$", "node1/unix:10  MIT-MAGIC-COOKIE-1  abcd\n")
    client.sendall(CLIENT_REQUEST)
    client.shutdown(socket.SHUT_WR)
    with ThreadPoolExecutor() as executor:
        received = executor.submit(serve_one_connection, server)
        x11_relay.main()
    assert (received.result(), client.recv(100)) == (RELAYED_REQUEST, b"reply")


@pytest.mark.parametrize("session", [{"uid": 2002}, {"listener_uid": 2002}, {"namespace": "pid:[4026532999]"}])
def test_relay_rejects_client_without_own_display(add_session, client, session):
    add_session(10, **session)
    client.sendall(CLIENT_REQUEST)
    x11_relay.main()
    reply = client.recv(1000)
    status, reason_size, major, minor, word_count = struct.unpack_from("<BB3H", reply)
    assert (status, major, minor, len(reply)) == (0, 11, 0, 8 + 4 * word_count)
    assert reply[8 : 8 + reason_size].startswith(b"None of your sessions has a display.")


def test_relay_ignores_other_protocol(fake_host, add_session, client):
    add_session(10)
    client.sendall(b"GET / HTTP/1.1\r\n\r\n")
    x11_relay.main()
    assert fake_host.commands == []


def test_build_setup_request_omits_authorization_without_cookie():
    assert x11_relay.build_setup_request(b"B", 11, 0, b"") == b"B\0\0\x0b" + bytes(8)
