"""Defines the interface of apt and dnf, and manages repository entries with verified keys for both."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._facts import installed_packages
from ..._utils import filesystem
from ..._utils.errors import HostError
from . import openpgp
from .transactions import AvailablePackage, PackageOperation, PackageRepository, PackageTransaction, RepositoryConfig


class PackageManager(ABC):
    """A package manager on `host` that uses the sources in `repository_config`.

    With a `sandbox_directory`, it writes its entries and package lists there, and can only simulate transactions.
    """

    def __init__(
        self, host: HostContext, repository_config: RepositoryConfig, sandbox_directory: Path | None = None
    ) -> None:
        self.host, self.repository_config, self.sandbox_directory = host, repository_config, sandbox_directory
        self._is_refreshed = False

    def plan_repository_changes(self, add_missing: bool) -> Iterator[Change]:
        """Yield the changes that update gpufleet's repository entries. Only `add_missing` adds new ones."""
        for repository in self.repository_config.repositories:
            entry_path, _ = self._get_entry_and_key_paths(repository)
            if self._has_unmanaged_entry(repository):
                if entry_path.exists():
                    yield Change(f"leave {repository.url} to the host's own entry", self.refresh_repositories)
            elif not entry_path.exists():
                if add_missing:
                    yield Change(f"add the repository {repository.url}", self.refresh_repositories)
            elif not self._is_entry_current(repository):
                yield Change(f"renew the entry and the key of {repository.url}", self.refresh_repositories)

    def plan_repository_removal(self, name: str) -> Iterator[Change]:
        """Remove gpufleet's entry for the repository `name`, with its key."""
        entry_path, key_path = self._get_entry_and_key_paths(PackageRepository(name, "", ""))
        if entry_path.exists() or key_path.exists():
            remove = partial(_write_or_remove_files, {entry_path: "", key_path: ""})
            yield Change(f"remove the repository {entry_path}", remove)

    def list_managed_repositories(self) -> list[PackageRepository]:
        """Return the configured repositories for which the host has no entry of its own."""
        repositories = self.repository_config.repositories
        return [repository for repository in repositories if not self._has_unmanaged_entry(repository)]

    def refresh_repositories(self) -> None:
        """Write the entries and keys, and fetch the package lists, once. If that fails, restore the previous files."""
        if self._is_refreshed:
            return
        desired_texts = {}
        for repository in self.repository_config.repositories:
            entry_path, key_path = self._get_entry_and_key_paths(repository)
            is_managed = not self._has_unmanaged_entry(repository)
            desired_texts[key_path] = openpgp.fetch_signing_keys(self.host, repository) if is_managed else ""
            desired_texts[entry_path] = self._render_entry(repository) if is_managed else ""
        previous_texts = {path: filesystem.read_regular_file(path) for path in desired_texts}
        _write_or_remove_files(desired_texts)
        try:
            self._fetch_package_lists()
        except HostError as error:
            _write_or_remove_files(previous_texts)
            raise HostError(
                f"{self.repository_config.package_manager} cannot read its repositories, so none was added.\n{error}"
            ) from error
        self._is_refreshed = True

    def get_installed_versions(self) -> dict[str, str]:
        """Return the version of each fully or partly installed package, by name."""
        return installed_packages.get_package_versions(self.repository_config.package_manager)

    @abstractmethod
    def list_available_packages(self) -> list[AvailablePackage]:
        """Return the driver packages and the kernel metapackages, with the newest version of each name first."""

    @abstractmethod
    def simulate_transaction(self, transaction: PackageTransaction) -> list[PackageOperation]:
        """Return the operations that `transaction` would perform. Raise HostError if it cannot be resolved."""

    @abstractmethod
    def apply_transaction(self, transaction: PackageTransaction) -> None:
        """Apply `transaction`. After a HostError, the caller must call `rollback_failed_transaction`."""

    @abstractmethod
    def repair_interrupted_transaction(self) -> None:
        """Complete a transaction that a killed run left unfinished."""

    @abstractmethod
    def rollback_failed_transaction(self, protected_names: Collection[str]) -> None:
        """Make the package manager usable after a failed transaction, without removing any of `protected_names`."""

    @abstractmethod
    def list_held_packages(self) -> set[str]:
        """Return the names of the packages that are excluded from upgrades."""

    @abstractmethod
    def set_driver_holds(self, versions: Mapping[str, str]) -> None:
        """Hold each package in `versions` at its version, and no other driver package."""

    @abstractmethod
    def _get_entry_and_key_paths(self, repository: PackageRepository) -> tuple[Path, Path]:
        """Return the paths of gpufleet's entry and key file for `repository`."""

    @abstractmethod
    def _render_entry(self, repository: PackageRepository) -> str:
        """Return the text of gpufleet's entry for `repository`."""

    @abstractmethod
    def _has_unmanaged_entry(self, repository: PackageRepository) -> bool:
        """Return whether the host has an entry for `repository` that gpufleet did not write."""

    @abstractmethod
    def _fetch_package_lists(self) -> None:
        """Download the package lists. Raise HostError if a configured repository is unavailable."""

    def _is_entry_current(self, repository: PackageRepository) -> bool:
        entry_path, key_path = self._get_entry_and_key_paths(repository)
        if filesystem.read_regular_file(entry_path) != self._render_entry(repository):
            return False
        return openpgp.has_only_trusted_keys(filesystem.read_regular_file(key_path), repository)

    def _resolve_sandbox_path(self, path: Path) -> Path:
        return self.sandbox_directory / path.relative_to("/") if self.sandbox_directory else path

    def _link_entries_into_sandbox(self, directory: Path, pattern: str) -> None:
        """Symlink the files in `directory` that match `pattern`, except the entries that the sandbox writes itself."""
        self._resolve_sandbox_path(directory).mkdir(parents=True, exist_ok=True)
        repositories = self.repository_config.repositories
        managed_paths = {self._get_entry_and_key_paths(repository)[0] for repository in repositories}
        for path in directory.glob(pattern):
            if (link_path := self._resolve_sandbox_path(path)) not in managed_paths:
                filesystem.write_symlink(link_path, path)


def _write_or_remove_files(texts: Mapping[Path, str]) -> None:
    for path, text in texts.items():
        if not text:
            path.unlink(missing_ok=True)
        elif text != filesystem.read_regular_file(path):
            filesystem.write_file(path, text)
