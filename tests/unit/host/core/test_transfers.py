"""Downloads and uploads are verified against their size and SHA-256."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.downloads import download_verified_file
from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import (
    PROGRESS_FILE,
    HostContext,
    HostSettings,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._core.uploads import Upload, UploadStore
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

CONTENT = bytes(2 * 10**6)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/missing":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT[:10] if self.path == "/truncated" else CONTENT)

    def log_message(self, *_):
        """Suppress the request log."""


@pytest.fixture
def base_url(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), FileHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def host(tmp_path):
    host = HostContext(HostSettings(str(tmp_path)))
    with host.lock_prefix():
        yield host


@pytest.mark.parametrize(("size", "expected_progress"), [(5 * 10**6, "2 of 5 MB downloaded"), (2 * 10**6, "unpacking")])
def test_download_verified_file_reports_progress(host, base_url, tmp_path, size, expected_progress):
    assert download_verified_file(host, f"{base_url}/cuda.tar", SHA256, size).read_bytes() == CONTENT
    assert (tmp_path / PROGRESS_FILE).read_text() == f"cuda.tar: {expected_progress}"


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("other", f"SHA-256 mismatch for .*/other: expected 00 from the lock file, got {SHA256}"),
        ("truncated", "is incomplete: expected 2000000 bytes, got 10"),
        ("missing", "cannot be fetched: HTTP Error 404"),
    ],
)
def test_download_verified_file_explains_failure(host, base_url, name, expected_message):
    with pytest.raises(HostError, match=expected_message):
        download_verified_file(host, f"{base_url}/{name}", "00")


def test_upload_store_copies_repeatedly_after_losing_access_to_path(tmp_path):
    (tmp_path / SHA256).write_bytes(CONTENT)
    store = UploadStore(str(tmp_path))
    (tmp_path / SHA256).unlink()
    for name in ("first", "second"):
        store.copy_verified_file(Upload("image.sif", SHA256, len(CONTENT)), tmp_path / name)
        assert (tmp_path / name).read_bytes() == CONTENT


def test_upload_store_removes_copy_with_wrong_hash(tmp_path):
    (tmp_path / SHA256).write_bytes(b"other")
    with pytest.raises(HostError, match=f"SHA-256 mismatch for the upload of image.sif: expected {SHA256}, got "):
        UploadStore(str(tmp_path)).copy_verified_file(Upload("image.sif", SHA256, 5), tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
