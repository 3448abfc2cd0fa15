"""A read-only client for the OCI distribution API, with basic and bearer authentication."""

from __future__ import annotations

import base64
import http.client
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from email.message import Message

from .errors import HostError, RecoverableError
from .network import NetworkSettings
from .serialization import SecretId, store_as

NGC_USERNAME = "$oauthtoken"  # NGC's user name for every API key

OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

_MANIFEST_MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_AUTH_FAILURE_STATUSES = (401, 403)
_API_HOSTS = {"docker.io": "registry-1.docker.io"}


@dataclass(frozen=True)
class RegistryCredential:
    """A credential for one container registry. It refers to its secret by id."""

    registry: str
    """The host name of the registry, with an optional port."""
    secret_id: SecretId = field(metadata=store_as("key"))
    """The id of the password or API key in O(site.keys)."""
    username: str = NGC_USERNAME
    """The user name at the registry. The default is the one that NGC uses for API keys."""


def encode_basic_auth(secret: str, username: str = NGC_USERNAME) -> str:
    """Return the HTTP basic authentication token for `username` and `secret`."""
    return base64.b64encode(f"{username}:{secret}".encode()).decode()


class RegistryClient:
    """A client for one registry. It is anonymous if `secret` is empty."""

    def __init__(self, registry: str, network: NetworkSettings, secret: str = "", username: str = NGC_USERNAME) -> None:
        self._registry = registry
        self._opener = network.build_url_opener()
        self._basic_authorization = f"Basic {encode_basic_auth(secret, username)}" if secret else ""

    def verify_credentials(self) -> None:
        """Authenticate to the registry. Raise RecoverableError if it rejects the credentials."""
        self._fetch_endpoint()

    def fetch_manifest(self, repository: str, reference: str) -> bytes:
        """Return the manifest or index of `repository` for `reference`, which is a tag or a digest."""
        return self._fetch_endpoint(repository, f"/manifests/{reference}")

    def fetch_blob(self, repository: str, digest: str) -> bytes:
        """Return the blob `digest` of `repository`."""
        return self._fetch_endpoint(repository, f"/blobs/{digest}")

    def _fetch_endpoint(self, repository: str = "", endpoint: str = "") -> bytes:
        path = repository + endpoint
        url = f"https://{_API_HOSTS.get(self._registry, self._registry)}/v2/{path}"
        try:
            try:
                return self._send_request(url, "")
            except urllib.error.HTTPError as anonymous_error:
                if anonymous_error.code != 401:
                    raise
                return self._send_request(url, self._get_authorization_header(anonymous_error.headers, repository))
        except urllib.error.HTTPError as error:
            error_type = RecoverableError if error.code in _AUTH_FAILURE_STATUSES else HostError
            raise error_type(self._describe_http_error(error.code, path)) from error
        except (OSError, http.client.HTTPException) as error:
            raise HostError(f"{self._registry} cannot be reached: {error}. Check gpufleet_network.") from error

    def _get_authorization_header(self, headers: Message, repository: str) -> str:
        """Return the Authorization header that satisfies the challenge in `headers`.

        Like Docker, it requests the pull scope of `repository` itself: the scope in nvcr.io's challenge may be empty or
        include push.
        """
        challenge = headers.get("WWW-Authenticate", "")
        if not challenge.lower().startswith("bearer"):
            return self._basic_authorization
        challenge_parameters = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = challenge_parameters.get("realm", "")
        if not realm.startswith("https://"):
            raise HostError(f"{self._registry} has a token endpoint without TLS. The key was not sent.")
        token_parameters = {
            "service": challenge_parameters.get("service"),
            "scope": repository and f"repository:{repository}:pull",
        }
        query = urllib.parse.urlencode({name: value for name, value in token_parameters.items() if value})
        url = f"{realm}{'&' if '?' in realm else '?'}{query}" if query else realm
        try:
            token_response = json.loads(self._send_request(url, self._basic_authorization))
            return f"Bearer {token_response.get('token') or token_response['access_token']}"
        except (ValueError, KeyError, AttributeError) as error:
            raise HostError(f"{self._registry} returned no token. A proxy may have intercepted the request.") from error

    def _send_request(self, url: str, authorization: str) -> bytes:
        request = urllib.request.Request(url, headers={"Accept": ", ".join(_MANIFEST_MEDIA_TYPES)})
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        with self._opener.open(request, timeout=30) as response:
            body: bytes = response.read()
        return body

    def _describe_http_error(self, status: int, path: str) -> str:
        if status in _AUTH_FAILURE_STATUSES and self._basic_authorization:
            return f"{self._registry} refuses the key (HTTP {status}). Check that it is valid and has pull access."
        if status in _AUTH_FAILURE_STATUSES:
            fix = "Check the name, or set gpufleet_ngc.api_key or gpufleet_registries."
            return f"{self._registry} requires credentials (HTTP {status}). {fix}"
        if status == 404 and not path:
            return f"{self._registry} is not a container registry (HTTP 404). Check its name."
        if status == 404:
            return f"{self._registry} has no {path.replace('/manifests/', ':')}. Check the name and the tag."
        return f"{self._registry} returned HTTP {status}. Try again later."
