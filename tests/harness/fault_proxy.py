"""This module provides a TLS reverse proxy that injects faults in front of a registry or a package channel."""

import contextlib
import shutil
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.lab import Lab

_FORWARDED_HEADERS = (
    "Accept",
    "Authorization",
    "Content-Type",
    "Content-Length",
    "Docker-Content-Digest",
    "WWW-Authenticate",
)


class FaultProxy(ThreadingHTTPServer):
    """The proxy forwards requests to `upstream_url` and injects `fault` into the responses for matching paths."""

    upstream_url: str
    upstream_ssl_context: ssl.SSLContext
    fault: int | str | None = None  # an HTTP status code, "cut" (a truncated body) or "corrupt"
    fault_path_substring = ""  # only request paths that contain it are affected
    injected_fault_count = 0

    @property
    def authority(self) -> str:
        return f"{self.server_address[0]}:{self.server_port}"

    def handle_error(self, request, client_address) -> None:
        """Ignore the error: clients close the connection when they receive an injected fault."""


class _FaultProxyHandler(BaseHTTPRequestHandler):
    server: FaultProxy

    def do_GET(self) -> None:
        fault = self.server.fault if self.server.fault_path_substring in self.path else None
        self.server.injected_fault_count += bool(fault)
        if isinstance(fault, int):
            self.send_error(fault)
            return
        headers = {name: ", ".join(self.headers.get_all(name)) for name in _FORWARDED_HEADERS if name in self.headers}
        request = urllib.request.Request(self.server.upstream_url + self.path, headers=headers, method=self.command)
        try:
            response = urllib.request.urlopen(request, context=self.server.upstream_ssl_context, timeout=120)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self.send_response(response.status)
            for name in filter(response.headers.get, _FORWARDED_HEADERS):
                self.send_header(name, response.headers[name])
            self.end_headers()
            if fault and response.status == 200 and (body := response.read()):
                midpoint = len(body) // 2
                self.wfile.write(body[:midpoint] if fault == "cut" else body[:midpoint] + body[midpoint:][::-1])
            else:
                shutil.copyfileobj(response, self.wfile)

    do_HEAD = do_GET  # noqa: N815 - http.server's name

    def log_message(self, *_) -> None:
        """Suppress the request log."""


@contextlib.contextmanager
def run_fault_proxy(lab: Lab, upstream_url: str) -> Iterator[FaultProxy]:
    """Run a FaultProxy for `upstream_url` on the bridge of `lab`, with the registry's certificate."""
    server_ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_ssl_context.load_cert_chain(lab.directory / "registry.pem", lab.directory / "registry.key")
    with FaultProxy((lab.variables["lab_registry"].partition(":")[0], 0), _FaultProxyHandler) as server:
        server.socket = server_ssl_context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.upstream_url, server.upstream_ssl_context = (
            upstream_url,
            ssl.create_default_context(cafile=lab.variables["lab_ca_bundle"]),
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
