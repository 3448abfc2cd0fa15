"""Removes the secrets that URLs carry from any text, on hosts and on the controller."""

from __future__ import annotations

import re
from typing import Any

MASK = "********"

_SENSITIVE_PARAMETER = r"[\w.-]{0,40}(?:token|secret|passw(?:or)?d|pwd|key|keyid|sig|signature|credential|auth|jwt)s?"
# In each pattern, group 1 stays and the rest of the match is the secret.
_CREDENTIAL_PATTERNS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # scheme://user:password@, where the password may hold an unescaped / or @. Not host:port/path@revision.
        r"(://)[^\s/:@\[]*:(?!\d{1,5}/)\S{0,4000}?[^\s/]{0,4000}(?=@(?!sha256:))",
        # scheme://token@. The user name of an SSH URL is no secret.
        r"((?<!ssh)://)[^\s/]+(?=@(?!sha256:))",
        # user:password@registry without a scheme. Not image:tag@sha256:digest.
        r"((?<![^\s'\"=(\[,]))(?!mailto:)[\w.$%+-]{1,200}:(?!//|\d{1,5}/)[^\s'\"]{1,4000}(?=@(?!sha256:)[\w\[])",
        # token@registry/path without a scheme
        r"((?<![^\s'\"=(\[,]))[\w.$%+-]{1,4000}(?=@[\w-]+(?:\.[\w-]+)+(?::\d+)?/)",
        rf"([?&;]{_SENSITIVE_PARAMETER}=)[^\s&#'\"]+",
        r"(https?://[^\s/]+/t/)[^\s/]+",  # conda's channel tokens
    )
)


def redact_text(text: str) -> str:
    """Return `text` with MASK in place of each URL's credentials, secret query parameters and conda token."""
    if "@" in text or "?" in text or "/t/" in text:
        for pattern in _CREDENTIAL_PATTERNS:
            text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def redact_value(value: Any) -> Any:
    """Return a copy of `value` with `redact_text` applied to each string in its dictionaries and lists."""
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, dict):
        return {key: redact_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_value(item) for item in value]
    return value


def has_secret(url: str) -> bool:
    """Return whether `url` contains anything that `redact_text` masks."""
    return redact_text(url) != url
