"""A client for the system Docker daemon's API. Credentials go in a header, never in a file or an argument list."""

from __future__ import annotations

import http.client
import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from .errors import HostError

_SOCKET_PATH = "/run/docker.sock"
_QUERY_TIMEOUT_SECONDS = 30


def query_daemon(path: str) -> Any:
    """Return the JSON response to GET `path`, or None if the object does not exist or the daemon is unreachable."""
    try:
        return next(_iter_response_messages("GET", path, {}, _QUERY_TIMEOUT_SECONDS))
    except (HostError, OSError):
        return None


def stream_post_request(path: str, headers: Mapping[str, str] | None = None) -> Iterator[Any]:
    """POST to `path` with `headers`, and yield the daemon's progress messages. Raise HostError for an error message."""
    for message in _iter_response_messages("POST", path, headers or {}, None):
        if error_detail := message.get("errorDetail"):
            raise HostError(error_detail["message"])
        yield message


def _iter_response_messages(method: str, path: str, headers: Mapping[str, str], timeout: float | None) -> Iterator[Any]:
    with closing(http.client.HTTPConnection("docker")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        connection.sock.connect(_SOCKET_PATH)
        try:
            connection.request(method, path, headers=dict(headers))
            response = connection.getresponse()
            if response.status >= http.HTTPStatus.BAD_REQUEST:
                raise HostError(json.load(response)["message"])
            yield from map(json.loads, response)
        except (http.client.HTTPException, ValueError) as error:
            raise HostError(f"the Docker daemon's response is incomplete ({error!r}). Run again.") from error
