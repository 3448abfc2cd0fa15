"""Installs locked pip packages with uv, which downloads, verifies and links them without solving."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._core.host_context import HostContext
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.process import SYSTEM_PATH
from ..._utils.serialization import store_as
from . import contents
from .micromamba import get_isolated_home_variables

_SITE_PACKAGES_PATTERN = re.compile(r"lib(64)?/python[^/]+/site-packages")
# uv writes the second form if the interpreter path is long or contains a space.
_SHEBANG_PATTERN = re.compile(rb"#!(.*python.*|/bin/sh\n'''exec' .*\n' ''')\n")
TORCH_BACKEND_VARIABLE = "UV_TORCH_BACKEND"  # makes uv select the PyTorch index for the host that it runs on


@dataclass(frozen=True)
class PipPackage:
    """A locked pip package."""

    name: str
    """The normalized package name."""
    version: str
    """The package version."""
    hashes: tuple[str, ...]
    """The SHA-256 of each accepted file. Empty for a git URL."""
    index_url: str = field(default="", metadata=store_as("index"))
    """The URL of the package index. Defaults to uv's default index."""
    url: str = ""
    """A direct URL to use instead of an index. A git URL ends in a commit."""

    def __str__(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Uv:
    """Runs uv with gpufleet's cache and without the user's configuration."""

    host: HostContext
    executable: str
    git_executable: str = ""
    platform: str = ""  # the target platform, if it differs from this host's

    def install_packages(self, prefix: Path, packages: Sequence[PipPackage], options: Sequence[str]) -> None:
        """Install `packages` into `prefix`. `options` are passed to uv, such as the solver's extra indexes."""
        groups: dict[tuple[str, bool], list[PipPackage]] = defaultdict(list)
        for package in packages:
            groups[package.index_url, bool(package.hashes)].append(package)
        requirements_file = self.host.scratch_directory / "requirements.txt"
        for (index_url, has_hashes), group in groups.items():
            filesystem.write_file(requirements_file, "".join(map(_format_requirement_line, group)))
            arguments = [f"--requirements={requirements_file}", *options]
            arguments += [f"--default-index={index_url}"] if index_url else []
            self._run_pip_install(prefix, *arguments, *(["--require-hashes"] if has_hashes else []))

    def install_wheels(self, prefix: Path, directories: Sequence[str]) -> None:
        """Install the wheels in `directories` into `prefix`, without their dependencies."""
        if empty_directories := [directory for directory in directories if not find_wheels([directory])]:
            raise HostError(f"{empty_directories[0]} contains no wheel. Run the role builds first.")
        self._run_pip_install(prefix, *map(str, find_wheels(directories).values()), "--reinstall", "--offline")

    def evict_cached_packages(self, names: Collection[str]) -> None:
        """Remove the packages in `names` from the cache, whose hard links share the damage of a prefix."""
        if names:
            self.run("cache", "clean", *names)

    def run(self, *arguments: str | Path) -> None:
        """Run uv with `arguments`, and raise `HostError` if it fails."""
        os.environ.pop(TORCH_BACKEND_VARIABLE, None)
        environment_variables = get_isolated_home_variables(self.host) | {"GIT_TERMINAL_PROMPT": "0"}
        if self.git_executable:
            environment_variables["PATH"] = f"{SYSTEM_PATH}:{Path(self.git_executable).parent}"
        if self.host.ca_bundle_path:
            environment_variables["GIT_SSL_CAINFO"] = str(self.host.ca_bundle_path)
        options = (
            "--no-config",
            "--no-python-downloads",
            "--system-certs",
            f"--cache-dir={self.host.cache_directory}/uv",
        )
        self.host.run_command(
            [self.executable, *options, *arguments],
            environment_variables=environment_variables,
            format_progress=self._format_download_progress,
        )

    def _run_pip_install(self, prefix: Path, *arguments: str) -> None:
        if not self.platform:
            self.run("pip", "install", "--no-deps", f"--python={prefix}/bin/python", *arguments)
            return
        # The prefix's interpreter cannot run here, so uv uses this host's and installs into a staging directory.
        staging = self.host.scratch_directory / "stage"
        site_packages = contents.find_site_packages(prefix)
        target_options = (
            f"--python-platform={self.platform}",
            f"--python-version={site_packages.parent.name.removeprefix('python')}",
        )
        self.run(
            "pip",
            "install",
            "--no-deps",
            f"--python={sys.executable}",
            f"--prefix={staging}",
            *target_options,
            *arguments,
        )
        for file in [entry for entry in staging.rglob("*") if entry.is_file() and entry.name != ".lock"]:
            path = prefix / _SITE_PACKAGES_PATTERN.sub(
                str(site_packages.relative_to(prefix)), str(file.relative_to(staging)), count=1
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            shutil.move(file, path)
            if path.parent == prefix / "bin":
                _rewrite_shebang(path, prefix / "bin/python")
        filesystem.remove_tree(staging)

    def _format_download_progress(self, line: str) -> str:
        """Append the size of uv's temporary directories to `line`, since uv prints nothing during a download."""
        megabytes = sum(map(filesystem.get_directory_size, self.host.cache_directory.glob("uv/.tmp*"))) // 10**6
        return f"{line.strip()}, {megabytes} MB downloaded" if megabytes else line


def find_wheels(directories: Sequence[str]) -> dict[str, Path]:
    """Return the wheels in `directories`, keyed by normalized package name."""
    wheels = (wheel for directory in directories for wheel in sorted(Path(directory).glob("*.whl")))
    return {contents.normalize_package_name(wheel.name.partition("-")[0]): wheel for wheel in wheels}


def _format_requirement_line(package: PipPackage) -> str:
    return " ".join([str(package), *(f"--hash=sha256:{sha256}" for sha256 in package.hashes)]) + "\n"


def _rewrite_shebang(script: Path, interpreter: Path) -> None:
    if shebang := _SHEBANG_PATTERN.match(content := script.read_bytes()):
        script.unlink()
        script.write_bytes(b"#!%s\n%s" % (bytes(interpreter), content[shebang.end() :]))
        script.chmod(0o755)
