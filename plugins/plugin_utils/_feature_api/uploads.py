"""Files on the controller that a plan refers to."""

import hashlib
from functools import cache
from pathlib import Path

from ...module_utils._core.uploads import Upload


@cache
def build_upload(path: str) -> Upload:
    """Return the reference to the controller file at `path`, with its SHA-256 and size."""
    with Path(path).open("rb") as file:
        return Upload(path, hashlib.file_digest(file, "sha256").hexdigest(), Path(path).stat().st_size)
