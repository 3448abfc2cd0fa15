"""Files that the controller uploads. A file is sent only when a change requires it, and its hash is verified."""

from __future__ import annotations

import hashlib
import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .._utils.errors import HostError

_CHUNK_SIZE = 2**20


@dataclass(frozen=True)
class Upload:
    """A file on the controller that a change may require."""

    source: str
    """The path of the file on the controller."""
    sha256: str
    """The SHA-256 of the file."""
    size: int
    """The size of the file in bytes."""


class UploadStore:
    """The uploaded files by SHA-256. They are opened at once, since the module may later switch to another user."""

    def __init__(self, directory: str) -> None:
        self._files: dict[str, BinaryIO] = {}
        for name in os.listdir(directory) if directory else ():
            self._files[name] = Path(directory, name).open("rb")  # noqa: SIM115 - open until the module ends
            weakref.finalize(self, self._files[name].close)

    def __contains__(self, upload: Upload) -> bool:
        return upload.sha256 in self._files

    def copy_verified_file(self, upload: Upload, path: Path) -> None:
        """Copy the file of `upload` to `path`. Raise HostError and remove the copy if its SHA-256 differs."""
        source, digest = self._files[upload.sha256], hashlib.sha256()
        source.seek(0)
        with path.open("wb") as destination:
            while chunk := source.read(_CHUNK_SIZE):
                digest.update(chunk)
                destination.write(chunk)
        if digest.hexdigest() != upload.sha256:
            path.unlink()
            raise HostError(
                f"SHA-256 mismatch for the upload of {upload.source}: "
                f"expected {upload.sha256}, got {digest.hexdigest()}. Run again."
            )
