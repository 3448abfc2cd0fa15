"""The Docker API client, against a fake daemon on a Unix socket in the test's directory."""

import socketserver
import threading

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils import docker_api
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError


class FakeDaemonHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.request_lines = [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]
        self.wfile.write(self.server.response.encode())


@pytest.fixture(autouse=True)
def socket_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # an absolute path could exceed the 108 bytes of sockaddr_un
    monkeypatch.setattr(docker_api, "_SOCKET_PATH", "daemon.sock")
    return "daemon.sock"


@pytest.fixture
def daemon(socket_path):
    with socketserver.UnixStreamServer(socket_path, FakeDaemonHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def build_response(status, body):
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n{body}"


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [("200 OK", '{"Id": "abc"}\n', {"Id": "abc"}), ("404 Not Found", '{"message": "No such image"}\n', None)],
)
def test_query_daemon_returns_object_or_none(daemon, status, body, expected):
    daemon.response = build_response(status, body)
    assert docker_api.query_daemon("/images/abc/json") == expected
    assert daemon.request_lines[0] == "GET /images/abc/json HTTP/1.1"


def test_query_daemon_returns_none_without_daemon():
    assert docker_api.query_daemon("/info") is None


def test_stream_post_request_sends_headers_and_yields_messages(daemon):
    daemon.response = build_response("200 OK", '{"status": "Pulling"}\r\n{"status": "Done"}\r\n')
    messages = list(docker_api.stream_post_request("/images/create", {"X-Registry-Auth": "token"}))
    assert messages == [{"status": "Pulling"}, {"status": "Done"}]
    assert {"POST /images/create HTTP/1.1", "X-Registry-Auth: token"} <= set(daemon.request_lines)


@pytest.mark.parametrize(
    ("status", "body", "expected_message"),
    [
        ("200 OK", '{"errorDetail": {"message": "manifest unknown"}}\r\n', "^manifest unknown$"),
        ("500 Internal Server Error", '{"message": "no space left"}\n', "^no space left$"),
        ("200 OK", '{"status": "Pul', "response is incomplete"),
    ],
)
def test_stream_post_request_raises_daemon_error(daemon, status, body, expected_message):
    daemon.response = build_response(status, body)
    with pytest.raises(HostError, match=expected_message):
        list(docker_api.stream_post_request("/images/create"))
