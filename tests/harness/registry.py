"""This module runs a container registry with TLS and bearer tokens, which replaces NGC in tests."""

import hashlib
import json
import secrets
import ssl
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path
from typing import Self
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from tests.harness import certificates, token_service
from tests.harness.commands import wait_for_port
from tests.harness.images import FakeImage
from tests.harness.lab_state import LabState

PORT = 5000
_OCI_MEDIA_TYPE_PREFIX = "application/vnd.oci.image"


def _build_descriptor(media_type: str, content: bytes) -> dict[str, object]:
    return {"mediaType": media_type, "digest": f"sha256:{hashlib.sha256(content).hexdigest()}", "size": len(content)}


@dataclass(frozen=True)
class LabRegistry:
    """A LabRegistry is a client for a lab's registry, which accepts `api_key`."""

    ip_address: str
    api_key: str = field(repr=False)
    ca_certificate_path: Path

    @classmethod
    def start(cls, lab_state: LabState, ip_address: str) -> Self:
        """Start the registry and its token service on `ip_address`, and wait until both accept connections."""
        directory = lab_state.directory
        certificates.generate_certificates(directory, ip_address)
        registry = cls(ip_address, f"nvapi-{secrets.token_urlsafe(32)}", directory / "ca.pem")
        (directory / "registry-keys").write_text(registry.api_key + "\n")
        token_config = {"realm": registry.realm, "service": token_service.SERVICE, "issuer": token_service.SERVICE}
        tls_config = {"certificate": f"{directory}/registry.pem", "key": f"{directory}/registry.key"}
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": f"{directory}/registry"}},
            "http": {"addr": registry.authority, "secret": secrets.token_hex(), "tls": tls_config},
            "auth": {"token": {**token_config, "rootcertbundle": str(registry.ca_certificate_path)}},
        }
        (directory / "registry.yml").write_text(json.dumps(config))
        # -P prevents this package's modules from shadowing the standard library.
        tokens_log = lab_state.start_daemon(
            "tokens", sys.executable, "-P", token_service.__file__, directory, ip_address
        )
        registry_log = lab_state.start_daemon("registry", "docker-registry", "serve", directory / "registry.yml")
        wait_for_port(ip_address, token_service.PORT, tokens_log)
        wait_for_port(ip_address, PORT, registry_log)
        return registry

    @property
    def authority(self) -> str:
        return f"{self.ip_address}:{PORT}"

    @property
    def realm(self) -> str:
        return f"https://{self.ip_address}:{token_service.PORT}/proxy_auth"

    def push_image(self, image: FakeImage) -> None:
        """Push `image` as a plain manifest if it has one architecture, or as an index if it has several."""
        manifests = {architecture: self._push_blobs(image, architecture) for architecture in image.layers}
        if len(manifests) == 1:
            self._upload_manifest(image.repository, image.tag, *manifests.values())
            return
        entries = [
            self._upload_manifest(image.repository, None, manifest)
            | {"platform": {"os": "linux", "architecture": name}}
            for name, manifest in manifests.items()
        ]
        index = {"schemaVersion": 2, "mediaType": f"{_OCI_MEDIA_TYPE_PREFIX}.index.v1+json", "manifests": entries}
        self._upload_manifest(image.repository, image.tag, index)

    def _push_blobs(self, image: FakeImage, architecture: str) -> dict[str, object]:
        layer = image.layers[architecture]
        config = {
            "os": "linux",
            "architecture": architecture,
            "config": image.config,
            "rootfs": {"type": "layers", "diff_ids": [layer.diff_id]},
        }
        return {
            "schemaVersion": 2,
            "mediaType": f"{_OCI_MEDIA_TYPE_PREFIX}.manifest.v1+json",
            "config": self._upload_blob(
                image.repository, f"{_OCI_MEDIA_TYPE_PREFIX}.config.v1+json", json.dumps(config).encode()
            ),
            "layers": [
                self._upload_blob(
                    image.repository, f"{_OCI_MEDIA_TYPE_PREFIX}.layer.v1.tar+gzip", layer.archive.read_bytes()
                )
            ],
        }

    def _upload_blob(self, repository: str, media_type: str, content: bytes) -> dict[str, object]:
        descriptor = _build_descriptor(media_type, content)
        headers = self._fetch_authorization_header(repository) | {"Content-Type": "application/octet-stream"}
        response_headers, _ = self._send_request(
            "POST", f"https://{self.authority}/v2/{repository}/blobs/uploads/", headers
        )
        self._send_request("PUT", f"{response_headers['Location']}&digest={descriptor['digest']}", headers, content)
        return descriptor

    def _upload_manifest(self, repository: str, tag: str | None, manifest: dict[str, object]) -> dict[str, object]:
        content, media_type = json.dumps(manifest).encode(), str(manifest["mediaType"])
        descriptor = _build_descriptor(media_type, content)
        url = f"https://{self.authority}/v2/{repository}/manifests/{tag or descriptor['digest']}"
        self._send_request(
            "PUT", url, self._fetch_authorization_header(repository) | {"Content-Type": media_type}, content
        )
        return descriptor

    def _fetch_authorization_header(self, repository: str) -> dict[str, str]:
        url = f"{self.realm}?scope=repository:{repository}:pull,push"
        _, body = self._send_request(
            "GET", url, {"Authorization": token_service.build_basic_authorization(self.api_key)}
        )
        return {"Authorization": f"Bearer {json.loads(body)['token']}"}

    def _send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> tuple[Message, bytes]:
        opener = build_opener(
            ProxyHandler({}), HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_certificate_path))
        )
        with opener.open(Request(url, body, dict(headers), method=method), timeout=120) as response:
            return response.headers, response.read()
