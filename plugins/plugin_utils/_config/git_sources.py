"""Defines the value types for a git repository and a git ref."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from ...module_utils._utils.redaction import has_secret
from .scalars import build_pattern_validator


def reject_url_credentials(text: str) -> str:
    """Return the URL `text` without surrounding whitespace. Raise ValueError if it has credentials."""
    if has_secret(text.strip()):
        raise ValueError("The URL contains credentials, which the lock would store. Download the source instead.")
    return text.strip()


def _reject_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f"YAML read this as the number {value}, and may have dropped a zero. Put it in quotes.")
    return value


QuotedText = Annotated[str, BeforeValidator(_reject_number)]
GitRef = Annotated[QuotedText, build_pattern_validator(r"\w[\w./+-]*", "Give a tag, a branch or a commit.")]
GitRepository = Annotated[
    str,
    AfterValidator(lambda text: reject_url_credentials(text).removeprefix("git+")),
    build_pattern_validator(
        r"(https?|ssh|git|file)://[^\s#]+|\w[\w.-]*@[\w.-]+:[^\s#]+", "Give a URL that `git clone` accepts."
    ),
]
