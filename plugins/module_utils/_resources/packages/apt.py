"""Runs apt as commands. Unlike ansible.builtin.apt, it does not need python3-apt, so it works on a minimal host."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from ..._facts import driver_packages, host_facts, installed_packages
from ..._utils import filesystem
from ..._utils.errors import HostError
from . import apt_sources
from .package_manager import PackageManager
from .transactions import (
    AvailablePackage,
    PackageOperation,
    PackageRepository,
    PackageTransaction,
    is_nvidia_repository_url,
)

_LOCK_TIMEOUT_SECONDS = 300
_LOCK_RETRY_SECONDS = 2
_OPERATION_PATTERN = re.compile(r"(?m)^(?:Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+)|(?:Remv|Purg) ([^\s:]+))")
_MADISON_ROW_PATTERN = re.compile(r"(?m)^ *(\S+) \| +(\S+) \| (\S+) .*Packages$")
_UPDATE_ERROR_PATTERN = "Failed to fetch|GPG error|signature verification failed"  # apt 3 prints the last one
_APT_ENVIRONMENT = {
    "DEBIAN_FRONTEND": "noninteractive",
    "NEEDRESTART_SUSPEND": "1",  # needrestart would restart users' services
    "TMPDIR": "/tmp",
}
_PREFERENCES_PATH = Path("/etc/apt/preferences")
# Ubuntu has so many of these packages that their names exceed the maximum length of a command line.
_KERNEL_SPECIFIC_PACKAGE_PATTERN = re.compile(r"linux-.*-\d+\.\d+\.\d+")


class Apt(PackageManager):
    """The package manager of Debian and Ubuntu."""

    def list_available_packages(self) -> list[AvailablePackage]:
        """Return the driver packages and the kernel header metapackages, with the newest version of each first."""
        all_names = self._run_apt("apt-cache", "pkgnames").split()
        names = [
            name
            for name in filterfalse(_KERNEL_SPECIFIC_PACKAGE_PATTERN.match, all_names)
            if driver_packages.is_driver_package(name) or name.startswith("linux-headers-")
        ]
        output = self._run_apt("apt-cache", "madison", *names) if names else ""
        return [
            AvailablePackage(name, version, is_nvidia_repository_url(url))
            for name, version, url in _MADISON_ROW_PATTERN.findall(output)
        ]

    def simulate_transaction(self, transaction: PackageTransaction) -> list[PackageOperation]:
        """Return the operations that `apt-get --simulate` lists for `transaction`."""
        output = self._run_apt("apt-get", "--simulate", *self._build_transaction_arguments(transaction))
        return parse_apt_simulation(output)

    def apply_transaction(self, transaction: PackageTransaction) -> None:
        """Apply `transaction` with one call of apt-get."""
        self._run_apt("apt-get", *self._build_transaction_arguments(transaction))

    def repair_interrupted_transaction(self) -> None:
        """Configure the packages that a killed run left unconfigured."""
        with suppress(HostError):  # the next apt transaction reports what is still broken
            self._run_with_lock_retry(["dpkg", "--configure", "--pending", "--force-confold", "--force-hold"])

    def rollback_failed_transaction(self, protected_names: Collection[str]) -> None:
        """Purge the unconfigured packages, except `protected_names`. They would fail every later apt command.

        Driver packages are purged first, since a broken driver also fails the configuration of other packages.
        """
        for only_driver in (True, False):
            broken_names = [
                name
                for name in _get_incomplete_package_states()
                if name not in protected_names and (not only_driver or driver_packages.is_driver_package(name))
            ]
            if broken_names:
                self._run_with_lock_retry(["dpkg", "--purge", "--force-depends", "--force-hold", *broken_names])
                self.repair_interrupted_transaction()

    def list_held_packages(self) -> set[str]:
        """Return the packages whose dpkg selection is "hold"."""
        output = self.host.get_command_output("dpkg-query", "--show", "--showformat", r"${db:Status-Want} ${Package}\n")
        return set(re.findall(r"(?m)^hold (\S+)", output or ""))

    def set_driver_holds(self, versions: Mapping[str, str]) -> None:
        """Hold the packages in `versions`, and release the holds of driver packages that are no longer installed."""
        held_names = set(filter(driver_packages.is_driver_package, self.list_held_packages()))
        removed_names = held_names - set(installed_packages.get_package_states("apt"))
        for subcommand, names in (("unhold", removed_names), ("hold", versions)):
            if names:
                self._run_with_lock_retry(["apt-mark", subcommand, *sorted(names)])

    def _get_entry_and_key_paths(self, repository: PackageRepository) -> tuple[Path, Path]:
        entry_path = apt_sources.SOURCE_PARTS_DIRECTORY / f"gpufleet-{repository.name}.sources"
        key_path = Path(f"/etc/apt/keyrings/gpufleet-{repository.name}.asc")
        return self._resolve_sandbox_path(entry_path), self._resolve_sandbox_path(key_path)

    def _render_entry(self, repository: PackageRepository) -> str:
        _, key_path = self._get_entry_and_key_paths(repository)
        return f"# Written by gpufleet.\nTypes: deb\nURIs: {repository.url}/\nSuites: /\nSigned-By: {key_path}\n"

    def _has_unmanaged_entry(self, repository: PackageRepository) -> bool:
        arch = repository.url.rpartition("/")[2]
        urls = (f"{source.url.rstrip('/')}/{source.suite}" for source in apt_sources.iter_unmanaged_sources())
        return any(repository.matches_url(url.replace("$(ARCH)", arch)) for url in urls)

    def _fetch_package_lists(self) -> None:
        if self.sandbox_directory:
            for name in ("lists", "archives"):
                (self.sandbox_directory / name / "partial").mkdir(parents=True, exist_ok=True)
            self._link_entries_into_sandbox(apt_sources.SOURCE_PARTS_DIRECTORY, "*")
        output = self._run_apt("apt-get", "update")
        if components := self.repository_config.components:
            components_path = self._resolve_sandbox_path(apt_sources.COMPONENTS_FILE)
            if apt_sources.enable_components(components_path, components, self._iter_distribution_archives(output)):
                output = self._run_apt("apt-get", "update")
        # apt only prints a warning for a repository that it cannot reach or verify.
        for repository in self.repository_config.repositories:
            url_pattern = re.escape(repository.url.partition("://")[2])
            if error_line := re.search(rf"(?m)^[WE]: .*(?:{_UPDATE_ERROR_PATTERN}).*{url_pattern}.*", output):
                raise HostError(error_line[0])

    def _iter_distribution_archives(self, update_output: str) -> Iterator[tuple[str, str]]:
        """Return the (URL, suite) pairs of the distribution's archives. `update_output` explains why there are none."""
        origin_filter = f"Origin: {host_facts.detect_operating_system().partition('-')[0].title()}"
        output = self._run_apt("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", origin_filter)
        archives = re.findall(r"(?m)^(\S+) (\S+)$", output)
        if not archives and (error_line := re.search(r"(?m)^W: Failed to fetch.*", update_output)):
            raise HostError(f"{error_line[0]}\nCheck gpufleet_network.proxy.")
        return ((url.rstrip("/"), suite) for url, suite in archives)

    def _build_transaction_arguments(self, transaction: PackageTransaction) -> list[str]:
        arguments = ["install", "--no-install-recommends", "--fix-broken", "--reinstall"]
        if transaction.changes_driver:
            preferences_path = self._write_preferences(transaction.pins)
            arguments += [f"--option=Dir::Etc::Preferences={preferences_path}", "--purge", "--ignore-hold"]
            arguments += ["--allow-downgrades", "--allow-change-held-packages"]
        else:
            arguments.append("--no-remove")
        half_installed = [name for name, state in _get_incomplete_package_states().items() if state == "half-installed"]
        install_names = [name for name in (*transaction.install, *half_installed) if name not in transaction.remove]
        return [*arguments, *install_names, *(f"{name}-" for name in transaction.remove)]

    def _write_preferences(self, pins: Mapping[str, str]) -> Path:
        """Write a temporary preferences file that starts with `pins`, and return its path.

        apt reads it before preferences.d, which has NVIDIA's own pins, and uses the first pin for each package.
        """
        stanzas = [f"Package: {name}\nPin: version {version}\nPin-Priority: 1001\n" for name, version in pins.items()]
        path = self.host.scratch_directory / "preferences"
        filesystem.write_file(path, "\n".join([*stanzas, filesystem.read_regular_file(_PREFERENCES_PATH)]))
        return path

    def _run_apt(self, command: str, *arguments: str) -> str:
        options = ["APT::Get::Assume-Yes=true", "Acquire::Retries=3", "Dpkg::Use-Pty=false"]
        options += ["Dpkg::Options::=--force-confold", "Dpkg::Options::=--force-hold"]
        if self.host.ca_bundle_path:
            options.append(f"Acquire::https::CaInfo={self.host.ca_bundle_path}")
        argv = [command, *(f"--option={option}" for option in options)]
        if self.sandbox_directory:
            argv += ["--config-file", str(self._write_sandbox_config(self.sandbox_directory))]
        return self._run_with_lock_retry([*argv, *arguments])

    def _write_sandbox_config(self, sandbox_directory: Path) -> Path:
        """Write an apt.conf that confines apt to `sandbox_directory`, and return its path."""
        # The hooks of `apt-get update` would write to the host.
        hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")
        settings = {
            "Dir::Etc::SourceParts": self._resolve_sandbox_path(apt_sources.SOURCE_PARTS_DIRECTORY),
            "Dir::State::Lists": sandbox_directory / "lists",
            "Dir::Cache": sandbox_directory,
            "Dir::Cache::archives": sandbox_directory / "archives",
            "Dir::Cache::pkgcache": sandbox_directory / "pkgcache.bin",
            "Dir::Cache::srcpkgcache": sandbox_directory / "srcpkgcache.bin",
            "Dir::Log": sandbox_directory,
            "Acquire::Languages": "none",
        }
        lines = [f"#clear APT::Update::{hook};\n" for hook in hooks]
        lines += [f'{name} "{value}";\n' for name, value in settings.items()]
        config_path = sandbox_directory / "apt.conf"
        filesystem.write_file(config_path, "".join(lines))
        return config_path

    def _run_with_lock_retry(self, argv: Sequence[str]) -> str:
        """Run `argv`, and retry while another process, such as unattended-upgrades, holds a lock of apt or dpkg.

        apt's own lock timeout covers neither `apt-get update` nor direct calls of dpkg.
        """
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while True:
            try:
                return self.host.run_command(argv, environment_variables=_APT_ENVIRONMENT)
            except HostError as error:
                is_locked = re.search(r"Could not get lock|locked by another process", str(error))
                if not is_locked or time.monotonic() > deadline:
                    raise
            self.host.report_progress("waiting for another process to release apt's lock")
            time.sleep(_LOCK_RETRY_SECONDS)


def parse_apt_simulation(output: str) -> list[PackageOperation]:
    """Return the installations and removals in the `output` of `apt-get --simulate`."""
    return [
        PackageOperation(installed_name or removed_name, version)
        for installed_name, version, removed_name in _OPERATION_PATTERN.findall(output)
    ]


def _get_incomplete_package_states() -> dict[str, str]:
    package_states = installed_packages.get_package_states("apt")
    return {name: state for name, (_, state) in package_states.items() if state != "installed"}
