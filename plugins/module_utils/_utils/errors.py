"""The errors that host code raises."""

from __future__ import annotations

from .redaction import redact_text


class HostError(Exception):
    """A failure on a managed host. The message gives the cause and any known fix, with URL secrets redacted."""

    def __str__(self) -> str:
        return redact_text(super().__str__())


class RecoverableError(HostError):
    """A failure of one change. The remaining changes are still applied, and then the module fails."""


class HomeDirectoryError(HostError):
    """A failure that a user caused in their own home. It becomes a notice, so that no user can fail a run."""
