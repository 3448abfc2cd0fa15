"""Loads the rows of systems.toml that match one operating system and CPU architecture."""

import tomllib
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from functools import cache
from importlib.resources import files
from typing import Any, Literal, Protocol

from ...module_utils._facts.driver_packages import get_driver_branch
from ...module_utils._resources.packages.transactions import PackageRepository, RepositoryConfig
from ...module_utils._utils.versions import matches_version_prefix
from .._config.model import ConfigModel
from .._config.network import NetworkConfig

ARCHITECTURES = ("x86_64", "aarch64")

_UNBOUNDED_BRANCH = 999


class DriverVariant(Protocol):
    """A driver release with its type of kernel modules and its source."""

    @property
    def release(self) -> str: ...
    @property
    def kernel_modules(self) -> str: ...
    @property
    def source(self) -> str: ...


class RepositoryRow(ConfigModel):
    """A package repository. `path` and `key` are relative to the mirror called `name`."""

    name: str
    path: str
    key: str
    fingerprints: tuple[str, ...]
    dnf_id: str = ""


class PackageSetRow(ConfigModel):
    """A list of packages, with the components and repositories that must be enabled to install them."""

    packages: tuple[str, ...] = ()
    components: tuple[str, ...] = ()
    repositories: tuple[str, ...] = ()
    release_packages: tuple[str, ...] = ()


class DriverPackagesRow(PackageSetRow):
    """The driver packages of one source, for the branches from `first` to `last`."""

    source: str
    first: int
    last: int = _UNBOUNDED_BRANCH
    signed: bool = False
    modules: Mapping[str, str]  # by kernel module type
    companions: tuple[str, ...] = ()
    per_kernel: tuple[str, ...] = ()

    def supports_variant(self, variant: DriverVariant) -> bool:
        """Return whether this row has the branch, source and kernel module type of `variant`."""
        is_in_range = self.first <= int(get_driver_branch(variant.release)) <= self.last
        return is_in_range and variant.source == self.source and variant.kernel_modules in self.modules

    def list_package_names(self, variant: DriverVariant) -> tuple[str, ...]:
        """Return the packages that are versioned like `variant`, with the kernel module package first."""
        return tuple(
            format_driver_package_name(name, variant) for name in (self.modules[variant.kernel_modules], *self.packages)
        )


class FabricManagerRow(ConfigModel):
    """The Fabric Manager package of `sources`, for the driver branches up to `last`."""

    sources: tuple[str, ...]
    last: int = _UNBOUNDED_BRANCH
    package: str


class OperatingSystem(ConfigModel):
    """The package names, repositories and versions of one OS release on one CPU architecture."""

    name: str = ""
    arch: str = ""
    glibc: str = "2.28"  # the default is the oldest version that current CUDA releases and wheels support
    python: str = "3.12"  # the system Python, which a venv with system site packages uses
    tool: Literal["apt", "dnf"] = "apt"
    headers: str = ""
    per_kernel: tuple[str, ...] = ()
    for_holds: tuple[str, ...] = ()  # the packages that version holds require
    first_from_nvidia: int = 0  # the oldest driver branch in NVIDIA's repository
    docker: PackageSetRow = PackageSetRow()
    has_compose: bool = False  # whether the `docker` packages include Compose 2 or later
    rootless_docker: tuple[str, ...] = ()  # the first package provides rootlesskit
    xauth: tuple[str, ...] = ()
    container_toolkit: PackageSetRow = PackageSetRow()
    slurm: PackageSetRow = PackageSetRow()
    repository: tuple[RepositoryRow, ...] = ()
    driver: tuple[DriverPackagesRow, ...] = ()
    fabric: tuple[FabricManagerRow, ...] = ()

    def list_driver_rows(self, variant: DriverVariant) -> list[DriverPackagesRow]:
        """Return the rows that can install the driver `variant`."""
        is_too_old = variant.source == "nvidia" and int(get_driver_branch(variant.release)) < self.first_from_nvidia
        return [] if is_too_old else [row for row in self.driver if row.supports_variant(variant)]

    def find_fabric_manager_package(self, variant: DriverVariant) -> str | None:
        """Return the Fabric Manager package for the driver `variant`, or None if there is none."""
        rows = (
            row
            for row in self.fabric
            if variant.source in row.sources and int(get_driver_branch(variant.release)) <= row.last
        )
        return next((format_driver_package_name(row.package, variant) for row in rows), None)

    def build_repository_config(self, package_set: PackageSetRow, network: NetworkConfig) -> RepositoryConfig:
        """Return the repositories that `package_set` needs, with the mirrors and keys of `network`."""
        rows = (row for row in self.repository if row.name in package_set.repositories)
        repositories = tuple(self._build_repository(row, network) for row in rows)
        return RepositoryConfig(
            self.tool,
            tuple(map(self._expand_placeholders, package_set.components)),
            repositories,
            package_set.release_packages,
        )

    def _build_repository(self, row: RepositoryRow, network: NetworkConfig) -> PackageRepository:
        mirror, path = getattr(network.mirrors, row.name), self._expand_placeholders(row.path)
        key_path = self._expand_placeholders(row.key.replace("{path}", path))
        fingerprints = getattr(network.fingerprints, row.name) or row.fingerprints
        return PackageRepository(
            row.name, f"{mirror}/{path}", f"{mirror}/{key_path}", fingerprints, self._expand_placeholders(row.dnf_id)
        )

    def _expand_placeholders(self, pattern: str) -> str:
        is_arm = self.arch == "aarch64"
        return pattern.format(
            major=get_driver_branch(self.name.partition("-")[2]),
            arch=self.arch,
            nvidia_arch="sbsa" if is_arm else self.arch,
            debian_arch="arm64" if is_arm else "amd64",
        )


def format_driver_package_name(pattern: str, variant: DriverVariant) -> str:
    """Expand {branch} and {open} in `pattern` for `variant`. The host expands {kernel}."""
    suffix = "-open" if variant.kernel_modules == "open" else ""
    return pattern.replace("{branch}", get_driver_branch(variant.release)).replace("{open}", suffix)


def list_supported_systems() -> list[str]:
    """Return the names of the supported OS releases, such as debian-13."""
    return list(_load_systems_table()["known"])


@cache
def get_operating_system(os: str | None, arch: str = ARCHITECTURES[0]) -> OperatingSystem:
    """Return the merged rows for `os` on `arch`, or the defaults if `os` is unsupported.

    A minor release, such as rocky-9.4, uses the rows of its major release.
    """
    name = next(
        (
            supported_name
            for supported_name in list_supported_systems()
            if matches_version_prefix(os or "", supported_name)
        ),
        None,
    )
    if not name:
        return OperatingSystem()
    fields = {key: value for row in _iter_matching_rows("system", name, arch) for key, value in row.items()}
    rows_by_table = {
        table: list(_iter_matching_rows(table, name, arch)) for table in ("repository", "driver", "fabric")
    }
    return OperatingSystem.model_validate({"name": name, "arch": arch, **fields, **rows_by_table})


def _iter_matching_rows(table: str, name: str, arch: str) -> Iterator[dict[str, Any]]:
    for row in _load_systems_table()[table]:
        if any(fnmatch(name, pattern) for pattern in row["os"]) and arch in row.get("arch", ARCHITECTURES):
            yield {key: value for key, value in row.items() if key not in ("os", "arch")}


@cache
def _load_systems_table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("systems.toml").read_text(encoding="utf-8"))
