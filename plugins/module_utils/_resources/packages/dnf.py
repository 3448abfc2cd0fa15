"""Runs dnf 4 as a command, so that any Python interpreter works. A hold is an entry of the versionlock plugin."""

from __future__ import annotations

import configparser
import os
import re
import tarfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from ..._core.host_context import get_last_lines
from ..._facts import driver_packages, host_facts, installed_packages
from ..._utils import filesystem
from ..._utils.errors import HostError
from .package_manager import PackageManager
from .transactions import (
    AvailablePackage,
    PackageOperation,
    PackageRepository,
    PackageTransaction,
    is_nvidia_repository_url,
)

_REPOSITORY_DIRECTORY = Path("/etc/yum.repos.d")
_PLUGIN_CONFIG_DIRECTORY = Path("/etc/dnf/plugins")
_KERNEL_MODULE_CAPABILITY = "installonlypkg(kernel-module)"  # dnf keeps several versions of a package that provides it
# Matches name-epoch:version-release.arch and epoch:name-version-release.arch.
_VERSIONLOCK_PATTERN = re.compile(r"(?:\d+:)?(\S+?)-(?:\d+:)?[^-\s]+-[^-\s]+")
_SECTION_PATTERN = re.compile(r"(?m)^(Installing|Upgrading|Downgrading|Reinstalling|Removing)[a-z ]*:\n((?: .*\n)+)")
_ROW_PATTERN = re.compile(r"(?m)^ (\S+)\s+\w+\s+(\S+-\S+)\s+\S+\s+[\d.]+ ")  # a row wraps after a long name
_OBSOLETED_PATTERN = re.compile(r"(?m)^ +replacing +(\S+)\.\w+ ")


class Dnf(PackageManager):
    """The package manager of RPM-based distributions."""

    def list_available_packages(self) -> list[AvailablePackage]:
        """Return the driver packages in all enabled repositories, newest first, regardless of holds."""
        patterns = ("*nvidia*", "libnv*", "cuda-drivers*")
        query = ("repoquery", "--disableplugin=versionlock", f"--arch=noarch,{os.uname().machine}", *patterns)
        output = self._run_dnf(*query, "--queryformat== %{name} %{evr} %{repoid}")
        nvidia_ids = self._list_nvidia_repository_ids()
        packages = (
            AvailablePackage(name, version, repository_id in nvidia_ids)
            for name, version, repository_id in re.findall(r"(?m)^= (\S+) (\S+) (\S+)$", output)
            if driver_packages.is_driver_package(name)
        )
        return sorted(packages, key=lambda package: host_facts.get_numeric_version_key(package.version), reverse=True)

    def simulate_transaction(self, transaction: PackageTransaction) -> list[PackageOperation]:
        """Return the operations of `transaction`. dnf exits with status 1 both for --assumeno and for an error."""
        output = self._run_dnf(*self._build_transaction_arguments(transaction), "--assumeno", allowed_statuses=(0, 1))
        if not re.search(r"(?m)^(Error: )?(Operation aborted|Nothing to do)", output):
            raise HostError(get_last_lines(output))
        return parse_dnf_simulation(output)

    def apply_transaction(self, transaction: PackageTransaction) -> None:
        """Apply `transaction`. `dnf install` removes only conflicts, so rpm erases exactly the remaining removals."""
        self._run_dnf(*self._build_transaction_arguments(transaction), "--assumeyes")
        installed_versions = installed_packages.get_package_versions("dnf")
        if remaining_names := [name for name in installed_versions if name in transaction.remove]:
            self.host.run_command(["rpm", "--erase", "--allmatches", *remaining_names])

    def repair_interrupted_transaction(self) -> None:
        """Erase the superseded driver packages that a killed upgrade left in the rpm database."""
        rows = self._query_rpm("--all", "--queryformat", r"%{INSTALLTID} %{NAME} %{NVRA}\n").splitlines()
        providers = self._query_rpm("--queryformat", r"%{NAME}\n", "--whatprovides", _KERNEL_MODULE_CAPABILITY)
        multi_version_names = providers.split()
        latest_by_name: dict[str, tuple[str, str]] = {}
        superseded_nvras = []
        for transaction_id, name, nvra in sorted(map(str.split, rows)):
            if not driver_packages.is_driver_package(name) or nvra.endswith(".i686") or name in multi_version_names:
                continue
            previous_id, previous_nvra = latest_by_name.get(name, (transaction_id, nvra))
            if previous_id != transaction_id:
                superseded_nvras.append(previous_nvra)
            latest_by_name[name] = transaction_id, nvra
        if superseded_nvras:
            with suppress(HostError):  # the next dnf transaction reports what is still broken
                self.host.run_command(["rpm", "--erase", "--nodeps", "--noscripts", *superseded_nvras])

    def rollback_failed_transaction(self, protected_names: Collection[str]) -> None:
        """Do nothing: rpm has no half-configured state, so a package whose scriptlet failed blocks no transaction."""

    def list_held_packages(self) -> set[str]:
        """Return the package names in the versionlock list."""
        return set(map(_parse_locked_package_name, _read_versionlock_lines())) - {""}

    def set_driver_holds(self, versions: Mapping[str, str]) -> None:
        """Replace the driver's entries in the versionlock list with `versions`."""
        locks = [f"{name}-{'' if ':' in version else '0:'}{version}.*\n" for name, version in sorted(versions.items())]
        filesystem.write_file(_get_versionlock_path(), "".join([*_list_non_driver_versionlocks(), *locks]))

    def _get_entry_and_key_paths(self, repository: PackageRepository) -> tuple[Path, Path]:
        entry_path = _REPOSITORY_DIRECTORY / f"gpufleet-{repository.name}.repo"
        key_path = Path(f"/etc/pki/rpm-gpg/gpufleet-{repository.name}.asc")
        return self._resolve_sandbox_path(entry_path), self._resolve_sandbox_path(key_path)

    def _render_entry(self, repository: PackageRepository) -> str:
        _, key_path = self._get_entry_and_key_paths(repository)
        return (
            f"# Written by gpufleet.\n[gpufleet-{repository.name}]\nname={repository.name}\n"
            f"baseurl={repository.url}\ngpgcheck=1\ngpgkey={key_path.as_uri()}\n"
        )

    def _has_unmanaged_entry(self, repository: PackageRepository) -> bool:
        return bool(self._list_unmanaged_repository_ids(repository))

    def _fetch_package_lists(self) -> None:
        if self.sandbox_directory:
            self._link_entries_into_sandbox(_REPOSITORY_DIRECTORY, "*.repo")
        release_packages = self.repository_config.release_packages
        installed_versions = installed_packages.get_package_versions("dnf") if release_packages else {}
        if missing_names := [name for name in release_packages if name not in installed_versions]:
            if self.sandbox_directory:
                self._extract_repository_files(self.sandbox_directory, missing_names)
            else:
                self._run_dnf("install", "--assumeyes", *missing_names)
        options = [f"--setopt={name}.skip_if_unavailable=0" for name in self._list_required_repository_ids()]
        self._run_dnf("makecache", "--refresh", "--assumeyes", *options)

    def _extract_repository_files(self, sandbox_directory: Path, package_names: list[str]) -> None:
        """Download the release packages `package_names`, and extract their .repo files into `sandbox_directory`."""
        download_directory = sandbox_directory / "releases"
        self._run_dnf("install", "--assumeyes", "--downloadonly", f"--destdir={download_directory}", *package_names)
        for package_path in download_directory.glob("*.rpm"):
            self.host.run_command(["sh", "-c", 'rpm2archive - < "$0" > "$0.tgz"', package_path])
            with tarfile.open(f"{package_path}.tgz") as archive:
                for member in archive:
                    if member.name.endswith(".repo") and (file := archive.extractfile(member)):
                        entry_path = self._resolve_sandbox_path(_REPOSITORY_DIRECTORY / Path(member.name).name)
                        filesystem.write_file(entry_path, file.read().decode())

    def _build_transaction_arguments(self, transaction: PackageTransaction) -> list[str]:
        options = ["--setopt=install_weak_deps=0", "--setopt=clean_requirements_on_remove=0"]
        if transaction.changes_driver:
            options += [f"--setopt=pluginconfpath={self._write_plugin_config_without_holds()}", "--allowerasing"]
        if not transaction.install:
            return ["remove", *transaction.remove, *options]
        if pins := transaction.pins:
            installed_versions = installed_packages.get_package_versions("dnf")
            options += [
                f"--exclude={package.name}-{package.version}"
                for package in self.list_available_packages()
                if package.name in pins
                and package.version not in (pins[package.name], installed_versions.get(package.name))
            ]
        package_specs = [f"{name}-{pins[name]}" if name in pins else name for name in transaction.install]
        return ["install", *package_specs, *options]

    def _write_plugin_config_without_holds(self) -> Path:
        """Write a temporary plugin configuration without the driver's holds, so a killed run leaves the host's intact.

        The returned path is relative to the scratch directory, where dnf runs: dnf would split an absolute path that
        contains a space.
        """
        config_directory = self.host.scratch_directory / "plugins"
        locklist_path = config_directory / "locks"
        filesystem.write_file(locklist_path, "".join(_list_non_driver_versionlocks()))
        for path in _PLUGIN_CONFIG_DIRECTORY.glob("*.conf"):
            text = re.sub(r"(?m)^locklist.*", f"locklist = {locklist_path}", filesystem.read_regular_file(path))
            filesystem.write_file(config_directory / path.name, text)
        return config_directory.relative_to(self.host.scratch_directory)

    def _read_repository_urls(self) -> dict[str, str]:
        """Return the base URL of each repository by id, including disabled ones. It is "" if the entry has none."""
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        directories = (_REPOSITORY_DIRECTORY, self._resolve_sandbox_path(_REPOSITORY_DIRECTORY))
        entry_paths = {path for directory in directories for path in directory.glob("*.repo") if path.is_file()}
        try:
            for path in sorted(entry_paths):
                parser.read_string(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
        except configparser.Error as error:
            raise HostError(f"{error} Correct that repository file.") from error
        major_version = host_facts.detect_operating_system().partition("-")[2].partition(".")[0]
        url_templates = {name: parser[name].get("baseurl", "") for name in parser.sections()}
        return {
            name: re.sub(r"\$\{?releasever\w*\}?", major_version, template).replace("$basearch", os.uname().machine)
            for name, template in url_templates.items()
        }

    def _list_unmanaged_repository_ids(self, repository: PackageRepository) -> list[str]:
        return [
            name
            for name, url in self._read_repository_urls().items()
            if not name.startswith("gpufleet-") and (name == repository.dnf_id or repository.matches_url(url))
        ]

    def _list_required_repository_ids(self) -> list[str]:
        return [
            (self._list_unmanaged_repository_ids(repository) or [f"gpufleet-{repository.name}"])[0]
            for repository in self.repository_config.repositories
        ]

    def _list_nvidia_repository_ids(self) -> list[str]:
        urls = self._read_repository_urls()
        return [name for name, url in urls.items() if name.startswith("cuda") or is_nvidia_repository_url(url)]

    def _query_rpm(self, *arguments: str) -> str:
        return self.host.get_command_output("rpm", "--query", *arguments) or ""

    def _run_dnf(self, *arguments: str, allowed_statuses: Collection[int] = (0,)) -> str:
        component_ids = [
            name
            for name in self._read_repository_urls()
            if any(fnmatch(name, pattern) for pattern in self.repository_config.components)
        ]
        options = [f"--enablerepo={name}" for name in (*component_ids, *self._list_required_repository_ids())]
        # Makes the packages of every module stream visible, so that no stream has to be switched.
        options += [f"--setopt={name}.module_hotfixes=1" for name in self._list_nvidia_repository_ids()]
        if self.host.ca_bundle_path:
            options.append(f"--setopt=sslcacert={self.host.ca_bundle_path}")
        if sandbox := self.sandbox_directory:
            options += [f"--setopt={name}={sandbox / name}" for name in ("cachedir", "logdir", "persistdir")]
            # A sandbox installs nothing, and a signature check would import keys into the host.
            options += [f"--setopt=reposdir={self._resolve_sandbox_path(_REPOSITORY_DIRECTORY)}", "--nogpgcheck"]
            options.append("--disableplugin=generate_completion_cache")
        options += ["--color=never", "--setopt=debuglevel=2"]  # dnf.conf could color or suppress the transaction table
        return self.host.run_command(["dnf", *arguments, *options], allowed_statuses=allowed_statuses)


def parse_dnf_simulation(output: str) -> list[PackageOperation]:
    """Return the operations in the transaction table of dnf's `output`. An obsoleted package is a removal."""
    operations = [
        PackageOperation(name, "" if section == "Removing" else version)
        for section, rows in _SECTION_PATTERN.findall(output)
        for name, version in _ROW_PATTERN.findall(rows)
    ]
    return [*operations, *map(PackageOperation, _OBSOLETED_PATTERN.findall(output))]


def _get_versionlock_path() -> Path:
    plugin_config = filesystem.read_regular_file(_PLUGIN_CONFIG_DIRECTORY / "versionlock.conf")
    match = re.search(r"(?m)^locklist *= *(\S+)", plugin_config)
    return Path(match[1]) if match else _PLUGIN_CONFIG_DIRECTORY / "versionlock.list"


def _read_versionlock_lines() -> list[str]:
    return filesystem.read_regular_file(_get_versionlock_path()).splitlines()


def _parse_locked_package_name(line: str) -> str:
    match = None if line.startswith(("#", "!")) else _VERSIONLOCK_PATTERN.fullmatch(line.strip())
    return match[1] if match else ""


def _list_non_driver_versionlocks() -> list[str]:
    lines = _read_versionlock_lines()
    return [f"{line}\n" for line in lines if not driver_packages.is_driver_package(_parse_locked_package_name(line))]
