"""Validates public SSH keys. A damaged key would grant or revoke nothing, so it is rejected."""

import base64
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator

from ....module_utils._resources.ssh.authorized_keys import get_key_body

_MIN_FIELD_COUNTS = {"ssh-rsa": 3, "ssh-dss": 5, "ecdsa-": 3, "sk-ssh-": 3, "sk-ecdsa-": 4}  # others have 2 or more


def _validate_ssh_key(text: str) -> str:
    text = text.removeprefix("\ufeff").replace("\N{NO-BREAK SPACE}", " ").strip()  # sshd would skip the line
    if "PRIVATE KEY" in text:
        raise ValueError("This is a private key. Give the public one, from the file that ends in .pub.")
    words, body = text.split(), get_key_body(text)
    if len(text.splitlines()) > 1 or not body or sum(map(bool, map(_parse_key_type, words))) > 1:
        raise ValueError("This is not one public SSH key. Give one line for each, like ssh-ed25519 AAAA... name.")
    if not (key_type := _parse_key_type(body)):
        raise ValueError("This SSH key is incomplete or damaged, perhaps by a line break. Paste it again, on one line.")
    if words[0] == body:
        return f"{key_type} {text}"
    if (stated_type := words[words.index(body) - 1]) != key_type:
        raise ValueError(f"This SSH key has the type {key_type}, but {stated_type[:40]!r} precedes it. Paste it again.")
    return text


def _parse_key_type(body: str) -> str:
    """Return the type in `body`, or "" unless it is a complete sequence of length-prefixed fields (RFC 4253)."""
    with suppress(ValueError):
        blob, fields = base64.b64decode(body, validate=True), []
        while len(blob) >= 4 and (end := 4 + int.from_bytes(blob[:4])) <= len(blob):
            fields.append(blob[4:end])
            blob = blob[end:]
        key_type = fields[0].decode("ascii") if fields else ""
        min_count = next((count for prefix, count in _MIN_FIELD_COUNTS.items() if key_type.startswith(prefix)), 2)
        if not blob and len(fields) >= min_count:
            return key_type
    return ""


SshKey = Annotated[str, AfterValidator(_validate_ssh_key)]
