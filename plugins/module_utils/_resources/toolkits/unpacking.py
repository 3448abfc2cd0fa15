"""Extracts NVIDIA's archives and packages of all releases into one layout: bin, include, lib64, nvvm and extras.

No entry name is used verbatim. Each is mapped to a path in that layout or skipped, which excludes the driver in a
runfile. Symlinks are created last and their targets are mapped too, so nothing escapes the output directory.
"""

from __future__ import annotations

import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._utils import archives
from ..._utils.archives import ArchiveEntry
from ..._utils.errors import HostError

_LAYOUT_PATH_PATTERN = re.compile(
    r"(?P<parents>(?:[^/]+/)*?)(?P<directory>bin|include|lib64|lib|nvvm|extras|compute-sanitizer)/"
    r"(?:\w+-linux-gnu/)?(?P<rest>.+)"
)
_VERSION_FILE_PATTERN = re.compile(r"(?:.*/)?(version\.(?:txt|json))")
_EXCLUDED_DIRECTORY_PATTERN = re.compile(
    r"(?i)(^|/)(nsight.*|.*samples.*|doc|share|src|jre|libnvvp|libnsight|nvidia_fs|gds.*|integration|nvvm-.*|__MACOSX)/"
)
_EXCLUDED_FILE_PATTERN = re.compile(r"pkgconfig/|uninstall|(^|/)\._")
_INNER_RUNFILE_PATTERN = re.compile(r"(^|/)cuda-linux[^/]*\.run$")  # up to CUDA 10.0


class ToolkitExtractor:
    """Extracts several archives into one output directory. Call `create_symlinks` after the last archive."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._links: dict[str, str] = {}
        output_directory.mkdir(parents=True)

    def extract_archive(self, archive: Path, display_name: str) -> None:
        """Extract the regular files and hard links of `archive`. Error messages refer to it as `display_name`."""
        try:
            for entry in _expand_nested_runfiles(archives.iter_archive_entries(archive)):
                self._extract_entry(entry)
        except archives.ARCHIVE_ERRORS as error:
            raise HostError(f"{display_name} cannot be unpacked: {error}. Download it again.") from error

    def create_symlinks(self) -> None:
        """Create the symlinks of all extracted archives."""
        for layout_path in self._links:  # directories first, so that no symlink is created through another
            (self._output_directory / layout_path).parent.mkdir(parents=True, exist_ok=True)
        for layout_path, target in self._links.items():
            if not os.path.lexists(self._output_directory / layout_path):
                (self._output_directory / layout_path).symlink_to(
                    posixpath.relpath(target, posixpath.dirname(layout_path))
                )

    def _extract_entry(self, entry: ArchiveEntry) -> None:
        if ".." in entry.name.split("/"):
            raise ValueError(f"the entry {entry.name!r} is outside the output directory")
        if not (layout_path := _map_to_layout_path(entry.name)):
            return
        if entry.symlink_target:
            target = _map_to_layout_path(posixpath.join(posixpath.dirname(entry.name), entry.symlink_target))
            if target and target != layout_path:
                self._links[layout_path] = target
            return
        path = self._output_directory / layout_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.data:
            path.unlink(missing_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(entry.data, file, 2**20)
            path.chmod(0o755 if entry.is_executable or layout_path.startswith("bin/") else 0o644)
        elif (
            (link_source := _map_to_layout_path(entry.hardlink_target))
            and link_source != layout_path
            and (self._output_directory / link_source).is_file()
        ):
            path.unlink(missing_ok=True)
            os.link(self._output_directory / link_source, path)


def _expand_nested_runfiles(entries: Iterable[ArchiveEntry]) -> Iterator[ArchiveEntry]:
    for entry in entries:
        if entry.data and _INNER_RUNFILE_PATTERN.search(entry.name):
            yield from archives.iter_stream_entries(entry.data)
        else:
            yield entry


def _map_to_layout_path(name: str) -> str:
    """Return the layout path of the archive entry `name`, or an empty string if the entry is skipped."""
    name = posixpath.normpath(name).lstrip("/")
    if match := _LAYOUT_PATH_PATTERN.fullmatch(name):
        if _EXCLUDED_DIRECTORY_PATTERN.search(match["parents"]) or _EXCLUDED_FILE_PATTERN.search(match["rest"]):
            return ""
        return f"{'lib64' if match['directory'] == 'lib' else match['directory']}/{match['rest']}"
    match = _VERSION_FILE_PATTERN.fullmatch(name)
    return match[1] if match and not _EXCLUDED_DIRECTORY_PATTERN.search(name) else ""
