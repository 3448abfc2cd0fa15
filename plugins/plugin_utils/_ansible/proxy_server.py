"""An HTTP proxy on the controller's loopback, for one host and one task. It follows the controller's own proxy."""

import base64
import http.client
import ipaddress
import secrets
import selectors
import socket
import threading
import urllib.request
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override
from urllib.parse import SplitResult, unquote, urlsplit

_TIMEOUT_SECONDS = 60
_CHUNK_SIZE = 2**18
_HOP_BY_HOP_HEADERS = {"connection", "keep-alive", "proxy-authorization", "proxy-connection"}


@dataclass(frozen=True)
class ProxyEndpoint:
    """Where the proxy listens on the controller's loopback."""

    port: int
    credentials: str  # user:password, since every user of the host can connect to the forwarded port


@contextmanager
def serve_proxy(declared_endpoints: Collection[str]) -> Iterator[ProxyEndpoint]:
    """Serve a proxy during the block. Of the controller's own services it reaches only `declared_endpoints`."""
    with _ProxyServer(f"gpufleet:{secrets.token_hex(16)}", declared_endpoints) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield ProxyEndpoint(server.server_port, server.credentials)
        finally:
            server.shutdown()


class _ProxyServer(ThreadingHTTPServer):
    request_queue_size = 128  # uv opens 50 connections at once
    block_on_close = False

    def __init__(self, credentials: str, declared_endpoints: Collection[str]) -> None:
        super().__init__(("127.0.0.1", 0), _ProxyRequestHandler)
        self.credentials, self.declared_endpoints = credentials, declared_endpoints


class _ProxyRequestHandler(BaseHTTPRequestHandler):
    server: _ProxyServer
    timeout = _TIMEOUT_SECONDS

    def do_CONNECT(self) -> None:
        with suppress(OSError), self._open_upstream(urlsplit(f"https://{self.path}")) as upstream:
            if upstream:
                self.send_response(HTTPStatus.OK)
                self.end_headers()
                _forward_data({self.connection: upstream, upstream: self.connection})

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        with suppress(OSError), self._open_upstream(url) as upstream:
            if upstream:
                proxy = _find_upstream_proxy(url)
                headers = {name: text for name, text in self.headers.items() if name.lower() not in _HOP_BY_HOP_HEADERS}
                headers |= {"Connection": "close", **(_build_proxy_auth_headers(proxy) if proxy else {})}
                path = self.path if proxy else url._replace(scheme="", netloc="").geturl() or "/"
                lines = [f"{self.command} {path} HTTP/1.1", *(f"{name}: {text}" for name, text in headers.items())]
                upstream.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
                _forward_data({upstream: self.connection})

    do_HEAD = do_GET  # noqa: N815 - http.server's name

    @override
    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: the client on the host reports errors."""

    @contextmanager
    def _open_upstream(self, url: SplitResult) -> Iterator[socket.socket | None]:
        upstream = None
        if not secrets.compare_digest(
            self.headers.get("Proxy-Authorization", "").encode(), _format_basic_auth(self.server.credentials).encode()
        ):
            self.send_response(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED)
            self.send_header("Proxy-Authenticate", 'Basic realm="gpufleet"')
            self.end_headers()
        else:
            try:
                upstream = _connect_upstream(url, self.server.declared_endpoints)
            except (OSError, ValueError) as error:
                self.send_error(
                    HTTPStatus.BAD_GATEWAY, f"The controller does not reach it: {error!s:.200}".split("\n")[0]
                )
        try:
            yield upstream
        finally:
            if upstream:
                upstream.close()


def _connect_upstream(url: SplitResult, declared_endpoints: Collection[str]) -> socket.socket:
    host, port = url.hostname or "", get_url_port(url)
    if proxy := _find_upstream_proxy(url):
        connection = http.client.HTTPConnection(proxy.hostname or "", get_url_port(proxy), _TIMEOUT_SECONDS)
        if url.scheme == "https":
            connection.set_tunnel(host, port, _build_proxy_auth_headers(proxy))
        connection.connect()
        return connection.sock
    ip_addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if f"{host}:{port}" not in declared_endpoints and any(map(is_local_address, ip_addresses)):
        raise PermissionError(f"{host}:{port} is on the controller itself, and is no declared mirror")
    for ip_address in ip_addresses[:-1]:  # by IP address, so that a second lookup cannot lead elsewhere
        with suppress(OSError):
            return socket.create_connection((ip_address, port), _TIMEOUT_SECONDS)
    return socket.create_connection((ip_addresses[-1], port), _TIMEOUT_SECONDS)


def is_local_address(ip_address: str) -> bool:
    """Return whether `ip_address` is loopback, or link-local, where clouds serve instance credentials."""
    address = ipaddress.ip_address(ip_address)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def get_url_port(url: SplitResult) -> int:
    """Return the port of `url`, or the default port of its scheme."""
    return url.port or (443 if url.scheme == "https" else 80)


def _find_upstream_proxy(url: SplitResult) -> SplitResult | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "//" in proxy else f"//{proxy}")


def _build_proxy_auth_headers(proxy: SplitResult) -> dict[str, str]:
    credentials = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"Proxy-Authorization": _format_basic_auth(credentials)} if proxy.username else {}


def _format_basic_auth(credentials: str) -> str:
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def _forward_data(routes: dict[socket.socket, socket.socket]) -> None:
    """Copy data from each key of `routes` to its value, until one of the sockets closes."""
    with selectors.DefaultSelector() as selector:
        for source, sink in routes.items():
            selector.register(source, selectors.EVENT_READ, sink)
        while True:
            for key, _ in selector.select():
                if not (data := next(source for source in routes if source is key.fileobj).recv(_CHUNK_SIZE)):
                    return
                key.data.sendall(data)
