"""This service exchanges an API key for a bearer token, as NGC does.

Usage: token_service.py LAB_DIRECTORY IP_ADDRESS

The user `$oauthtoken` has full access, with any line of the lab's `registry-keys` file as the password. Anonymous
clients can only pull from `library/`. Invalid credentials get HTTP 401.
"""

import base64
import json
import secrets
import ssl
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

PORT = 5001
USER = "$oauthtoken"
SERVICE = "registry"
TOKEN_LIFETIME_SECONDS = 600


def build_basic_authorization(api_key: str) -> str:
    """Return the value of the Authorization header for `api_key`."""
    return "Basic " + base64.b64encode(f"{USER}:{api_key}".encode()).decode()


def _list_granted_access(scopes: list[str], is_authenticated: bool) -> list[dict[str, object]]:
    access: list[dict[str, object]] = []
    for scope in " ".join(scopes).split():
        resource_type, _, name_and_actions = scope.partition(":")
        name, _, actions = name_and_actions.rpartition(":")
        if is_authenticated or name.startswith("library/"):
            access.append(
                {"type": resource_type, "name": name, "actions": actions.split(",") if is_authenticated else ["pull"]}
            )
    return access


def _encode_base64url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class TokenServer(ThreadingHTTPServer):
    """The server signs tokens with the registry's private key."""

    def __init__(self, directory: Path, ip_address: str) -> None:
        super().__init__((ip_address, PORT), TokenRequestHandler)
        self.directory = directory
        self.signing_key = serialization.load_pem_private_key((directory / "registry.key").read_bytes(), None)
        self.certificate = ssl.PEM_cert_to_DER_cert((directory / "registry.pem").read_text())
        ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ssl_context.load_cert_chain(directory / "registry.pem", directory / "registry.key")
        self.socket = ssl_context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def is_authorized(self, authorization: str) -> bool:
        """Return whether the header value `authorization` holds a key from the file `registry-keys`."""
        return authorization in map(build_basic_authorization, (self.directory / "registry-keys").read_text().split())

    def create_token(self, access: list[dict[str, object]]) -> str:
        """Return a signed JWT that grants `access`."""
        now = int(time.time())
        header = {"typ": "JWT", "alg": "RS256", "x5c": [base64.b64encode(self.certificate).decode()]}
        time_claims = {"iat": now, "nbf": now, "exp": now + TOKEN_LIFETIME_SECONDS}
        claims = {"iss": SERVICE, "aud": SERVICE, "jti": secrets.token_hex(8), "access": access, **time_claims}
        signing_input = b".".join(_encode_base64url(json.dumps(part).encode()) for part in (header, claims))
        signature = self.signing_key.sign(signing_input, padding.PKCS1v15(), hashes.SHA256())
        return (signing_input + b"." + _encode_base64url(signature)).decode()


class TokenRequestHandler(BaseHTTPRequestHandler):
    """The handler implements the token endpoint of the Docker registry protocol."""

    server: TokenServer

    def do_GET(self) -> None:
        authorization = self.headers.get("Authorization")
        if authorization and not self.server.is_authorized(authorization):
            self._send_json(HTTPStatus.UNAUTHORIZED, {"errors": [{"code": "UNAUTHORIZED", "message": "wrong key"}]})
            return
        scopes = parse_qs(urlsplit(self.path).query).get("scope", [])
        self._send_json(
            HTTPStatus.OK,
            {
                "token": self.server.create_token(_list_granted_access(scopes, bool(authorization))),
                "expires_in": TOKEN_LIFETIME_SECONDS,
            },
        )

    def do_POST(self) -> None:
        """Respond with HTTP 404: BuildKit tries OAuth2 first, and falls back to GET on this status."""
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._send_json(HTTPStatus.NOT_FOUND, {"errors": [{"code": "UNSUPPORTED", "message": "use GET"}]})

    def _send_json(self, status: HTTPStatus, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    TokenServer(Path(sys.argv[1]), sys.argv[2]).serve_forever()
