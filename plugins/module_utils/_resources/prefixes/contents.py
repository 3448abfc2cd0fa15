"""Reads the contents of a prefix from conda's and pip's metadata, and compares them with gpufleet's manifest."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._utils import filesystem
from ..generations.records import MANIFEST_PATH
from .micromamba import CondaPackage

BACKUP_DIRECTORY = ".gpufleet/set-aside"
CA_BUNDLE_PATH = ".gpufleet/authorities.pem"

FileSignatures = dict[str, list[int]]  # keyed by the path relative to the prefix
Manifest = Mapping[str, FileSignatures]  # keyed by package name

_METADATA_PATH_PATTERN = re.compile(r"conda-meta/[^/]+\.json$|lib/python[^/]+/site-packages/[^/]+\.(dist|egg)-info\b")


@dataclass(frozen=True)
class InstalledPackage:
    """An installed package, identified by the path of its conda or pip metadata."""

    metadata_path: str  # relative to the prefix

    def __str__(self) -> str:
        return f"{self.name} {self._stem_parts[1]}"

    @property
    def name(self) -> str:
        """The normalized package name."""
        return normalize_package_name(self._stem_parts[0])

    def list_files(self, prefix: Path) -> list[str]:
        """Return the paths of the package's files, relative to `prefix`."""
        path = prefix / self.metadata_path
        if path.suffix == ".json":
            return [self.metadata_path, *json.loads(path.read_bytes())["files"]]
        rows = csv.reader(filesystem.read_regular_file(path / "RECORD").splitlines())
        return [os.path.normpath(os.path.join(os.path.dirname(self.metadata_path), row[0])) for row in rows if row]

    @property
    def _stem_parts(self) -> list[str]:
        path = Path(self.metadata_path)
        return path.stem.rsplit("-", 2) if path.suffix == ".json" else [*path.stem.split("-"), ""]


def normalize_package_name(name: str) -> str:
    """Return `name` in the normalized form of PEP 503."""
    return re.sub(r"[-_.]+", "-", name.lower())


def find_site_packages(prefix: Path) -> Path:
    """Return the site-packages directory of `prefix`, or a nonexistent path if it has no Python.

    Symlinks are skipped, because conda links python3.1 to python3.12.
    """
    candidates = (
        directory for directory in prefix.glob("lib/python*/site-packages") if not directory.parent.is_symlink()
    )
    return next(candidates, prefix / "lib/python/site-packages")


def get_user_site_hook(prefix: Path) -> Path:
    """Return the path of the .pth file in `prefix` that moves the user site directory to the end of `sys.path`."""
    return find_site_packages(prefix) / "00-gpufleet-user-site.pth"


def get_support_files(prefix: Path) -> list[str]:
    """Return the files that gpufleet and the installers write outside the manifest, relative to `prefix`."""
    history_files = ("conda-meta/history", "base/conda-meta/history")
    return [MANIFEST_PATH, CA_BUNDLE_PATH, ".lock", *history_files, str(get_user_site_hook(prefix).relative_to(prefix))]


def list_conda_package_files(prefix: Path, package: CondaPackage) -> list[str]:
    """Return the paths of the files of `package`, relative to `prefix`."""
    return InstalledPackage(f"conda-meta/{package.stem}.json").list_files(prefix)


def list_installed_packages(prefix: Path) -> list[InstalledPackage]:
    """Return the conda and pip packages that have metadata in `prefix`."""
    metadata_paths = (*prefix.glob("conda-meta/*.json"), *find_site_packages(prefix).glob("*.*-info"))
    return [InstalledPackage(str(path.relative_to(prefix))) for path in sorted(metadata_paths)]


def read_manifest(prefix: Path) -> Manifest:
    """Return the manifest of `prefix`, which is empty if the build did not finish."""
    packages: Manifest = filesystem.read_record(prefix / MANIFEST_PATH).get("packages", {})
    return packages


def collect_file_signatures(prefix: Path, files: Iterable[str]) -> FileSignatures:
    """Return the signatures of the `files` that exist in `prefix`, except for bytecode."""
    signatures = (
        (file, filesystem.get_file_signature(f"{prefix}/{file}")) for file in files if not file.endswith(".pyc")
    )
    return {file: signature for file, signature in signatures if signature}


def find_damaged_packages(prefix: Path, manifest: Manifest) -> list[str]:
    """Return the names of the packages whose files in `prefix` differ from `manifest`."""
    root = f"{prefix}/"
    return [
        name
        for name, files in manifest.items()
        if any(filesystem.get_file_signature(root + file) != signature for file, signature in files.items())
    ]


def find_unmanaged_packages(prefix: Path, manifest: Manifest) -> list[InstalledPackage]:
    """Return the packages in `prefix` that `manifest` does not list."""
    managed = _list_manifest_packages(manifest)
    return [package for package in list_installed_packages(prefix) if package not in managed]


def backup_conflicting_packages(prefix: Path, manifest: Manifest) -> Iterator[Path]:
    """Back up each unmanaged package in `prefix` that replaced one in `manifest`, and yield its backup directory."""
    locked_names = {package.name for package in _list_manifest_packages(manifest)}
    for package in find_unmanaged_packages(prefix, manifest):
        if package.name not in locked_names:
            continue
        backup = prefix / BACKUP_DIRECTORY / str(package).replace(" ", "-")
        # The metadata moves last, so that the next run completes an interrupted backup.
        for file in package.list_files(prefix):
            if os.path.lexists(prefix / file) and not file.startswith((package.metadata_path, "..", "/")):
                os.renames(prefix / file, backup / file)
        if (backup / package.metadata_path).is_dir():
            filesystem.remove_tree(backup / package.metadata_path)
        os.renames(prefix / package.metadata_path, backup / package.metadata_path)
        yield backup


def _list_manifest_packages(manifest: Manifest) -> set[InstalledPackage]:
    matches = (_METADATA_PATH_PATTERN.match(file) for files in manifest.values() for file in files)
    return {InstalledPackage(match[0]) for match in matches if match}
