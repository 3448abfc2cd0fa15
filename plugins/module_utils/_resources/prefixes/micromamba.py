"""Installs locked conda packages with micromamba, which downloads, verifies and links them without solving."""

from __future__ import annotations

import io
import os
import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._core.downloads import download_verified_file
from ..._core.host_context import HostContext, format_download_progress
from ..._utils import filesystem

CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}  # keyed by CPU architecture
_MAX_SHEBANG_LENGTH = 127


@dataclass(frozen=True)
class CondaPackage:
    """A locked conda package."""

    url: str
    """The download URL."""
    sha256: str
    """The expected SHA-256 of the file."""
    size: int = 0
    """The file size in bytes, for progress reports."""

    @property
    def file_name(self) -> str:
        """The last component of the URL."""
        return self.url.rpartition("/")[2]

    @property
    def stem(self) -> str:
        """The file name without its extension: `<name>-<version>-<build>`."""
        return self.file_name.removesuffix(".conda").removesuffix(".tar.bz2")

    @property
    def name(self) -> str:
        """The package name."""
        return self.stem.rsplit("-", 2)[0]


def install_conda_packages(
    host: HostContext, micromamba: CondaPackage, prefix: Path, packages: Sequence[CondaPackage], *options: str
) -> None:
    """Create `prefix` from `packages`, or reinstall them if it exists. `options` are passed to `micromamba`."""
    root_prefix = host.cache_directory / "conda"
    explicit_file = host.scratch_directory / "explicit.txt"
    filesystem.write_file(
        explicit_file, "@EXPLICIT\n" + "".join(f"{package.url}#{package.sha256}\n" for package in packages)
    )
    if prefix.exists():
        mark_as_conda_prefix(prefix)
    command = "install" if prefix.exists() else "create"
    argv: list[str | Path] = [_fetch_micromamba(host, micromamba), command, "--yes", "--no-rc", *options]
    argv += ["--ssl-verify", host.ca_bundle_path] if host.ca_bundle_path else []
    host.run_command(
        [*argv, "--root-prefix", root_prefix, "--prefix", prefix, "--file", explicit_file],
        environment_variables={**get_isolated_home_variables(host), "CONDA_PKGS_DIRS": str(root_prefix / "pkgs")},
        format_progress=lambda _: format_download_progress(
            _count_downloaded_bytes(host, packages), sum(package.size for package in packages)
        ),
    )


def restore_shebangs(prefix: Path) -> None:
    """Restore the absolute interpreter paths in the scripts of `prefix`.

    micromamba replaces a long shebang with `/usr/bin/env`, but a tool's prefix is not on PATH. Linux 5.1 and later
    accept 255 bytes.
    """
    replacements = {
        b"#!/usr/bin/env %s\n" % os.fsencode(interpreter.name): shebang
        for interpreter in prefix.glob("bin/*")
        if len(shebang := b"#!%s" % bytes(interpreter)) > _MAX_SHEBANG_LENGTH
    }
    for path in prefix.rglob("*") if replacements else ():
        if path.is_file() and not path.is_symlink() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                if replacement := replacements.get(file.readline(_MAX_SHEBANG_LENGTH)):
                    filesystem.write_file(path, b"%s\n%s" % (replacement, file.read()), 0o755)


def mark_as_conda_prefix(prefix: Path) -> None:
    """Create the history file by which conda and micromamba recognize `prefix`."""
    (prefix / "conda-meta").mkdir(exist_ok=True)
    (prefix / "conda-meta/history").touch()


def evict_cached_conda_packages(host: HostContext, packages: Sequence[CondaPackage]) -> None:
    """Remove the extracted `packages` from the cache, whose hard links share the damage of a prefix."""
    for package in packages:
        for directory in _list_cache_directories(host, package):
            filesystem.remove_tree(directory / package.stem)


def get_isolated_home_variables(host: HostContext) -> dict[str, str]:
    """Return environment variables that redirect the home directory to the scratch directory of `host`.

    Installers and packages write state to the home directory, which gpufleet must leave unchanged.
    """
    home = str(host.scratch_directory)
    return dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), home)


def _list_cache_directories(host: HostContext, package: CondaPackage) -> list[Path]:
    """Return the directories that may cache `package`: one named by its URL, and a flat one before micromamba 2.6."""
    cache_root = host.cache_directory / "conda/pkgs"
    return [cache_root / package.url.rpartition("/")[0].replace("://", "/").replace(":", "_"), cache_root]


def _count_downloaded_bytes(host: HostContext, packages: Sequence[CondaPackage]) -> int:
    archives = (
        directory / package.file_name for package in packages for directory in _list_cache_directories(host, package)
    )
    return sum(signature[0] for signature in map(filesystem.get_file_signature, archives) if signature)


def _fetch_micromamba(host: HostContext, package: CondaPackage) -> Path:
    executable = host.cache_directory / f"micromamba-{package.sha256[:12]}" / "micromamba"
    if executable.exists():
        return executable
    archive = download_verified_file(host, package.url, package.sha256, package.size)
    temporary_path = executable.with_name("micromamba.new")
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive) as tar, temporary_path.open("wb") as file:
        shutil.copyfileobj(tar.extractfile("bin/micromamba") or io.BytesIO(), file)
    temporary_path.chmod(0o755)
    return temporary_path.replace(executable)
