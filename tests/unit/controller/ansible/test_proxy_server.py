"""The proxy through which hosts fetch from the controller, against servers of the test's own."""

import http.client
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._ansible import proxy_server


class EchoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers.get('Proxy-Authorization')}".encode())


@pytest.fixture
def server(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{http_server.server_port}"
        http_server.shutdown()


@contextmanager
def open_proxy_client(declared, credentials=None):
    with proxy_server.serve_proxy(declared) as endpoint:
        proxy = urllib.request.ProxyHandler(
            {"http": f"http://{credentials or endpoint.credentials}@127.0.0.1:{endpoint.port}"}
        )
        yield lambda url: urllib.request.build_opener(proxy).open(url).read().decode()


def test_proxy_serves_declared_mirror_without_forwarding_credentials(server):
    with open_proxy_client({server}) as fetch_url:
        assert fetch_url(f"http://{server}/a?b=c") == "/a?b=c None"


def test_connect_tunnel_forwards_both_directions(server):
    with proxy_server.serve_proxy({server}) as endpoint:
        connection = http.client.HTTPConnection("127.0.0.1", endpoint.port)
        connection.set_tunnel(
            server, headers={"Proxy-Authorization": proxy_server._format_basic_auth(endpoint.credentials)}
        )
        connection.request("GET", "/inside")
        assert connection.getresponse().read() == b"/inside None"


def test_proxy_rejects_wrong_credentials(server):
    with (
        open_proxy_client({server}, credentials="gpufleet:guess") as fetch_url,
        pytest.raises(urllib.error.HTTPError, match="407") as raised,
    ):
        fetch_url(f"http://{server}/")
    raised.value.close()


def test_proxy_rejects_undeclared_local_service(server):
    with (
        open_proxy_client(set()) as fetch_url,
        pytest.raises(urllib.error.HTTPError, match="no declared mirror") as raised,
    ):
        fetch_url(f"http://{server}/")
    raised.value.close()


def test_proxy_uses_upstream_proxy_of_controller(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://site:p%40ss@{server}")
    with open_proxy_client(set()) as fetch_url:
        assert (
            fetch_url("http://mirror.invalid/a")
            == f"http://mirror.invalid/a {proxy_server._format_basic_auth('site:p@ss')}"
        )


@pytest.mark.parametrize(
    ("ip_address", "is_local"),
    [("127.0.0.2", True), ("::ffff:127.0.0.1", True), ("169.254.1.1", True), ("0.0.0.0", True), ("10.1.2.3", False)],
)
def test_is_local_address(ip_address, is_local):
    assert proxy_server.is_local_address(ip_address) is is_local
