"""The unit of work of a resource type. Check mode reports a list of changes, and a real run applies the same list."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .uploads import Upload


@dataclass(frozen=True)
class Change:
    """One difference between a host and its desired state, with the function that removes it."""

    summary: str
    apply: Callable[[], object]
    before: str = ""  # `before` and `after` are shown by --diff, and must not contain a secret
    after: str = ""
    required_uploads: tuple[Upload, ...] = ()  # in `HostContext.upload_store` by the time `apply` is called
    is_revocation: bool = False  # it removes access, so no failure skips it, and its effect is verified
