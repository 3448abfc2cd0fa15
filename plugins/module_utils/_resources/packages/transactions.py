"""Defines the repositories, transactions and results that apt and dnf have in common."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..._utils.serialization import store_as

NVIDIA_REPOSITORY_NAME = "nvidia"
_NVIDIA_URL_PATTERN = re.compile(r"/(ubuntu|debian|rhel|amzn)\d+/(x86_64|sbsa|aarch64)/?$")


@dataclass(frozen=True)
class PackageRepository:
    """A third-party repository, with the keys that may sign it."""

    name: str
    """The name in the repository's file names. C(gpufleet_network) lists its mirror and fingerprints under it."""
    url: str = field(metadata=store_as("address"))
    """The URL of a flat repository for apt, or the base URL for dnf."""
    signing_key_url: str = field(metadata=store_as("key_url"))
    """The URL of the repository's OpenPGP public keys."""
    fingerprints: tuple[str, ...] = ()
    """The fingerprints of the trusted keys. A key file that contains any other key is rejected."""
    dnf_id: str = ""
    """The vendor's repository id. It identifies an existing dnf entry, which often has no literal base URL."""

    def matches_url(self, url: str) -> bool:
        """Return whether `url` is the URL of this repository, ignoring the scheme and a trailing "/" or "/./"."""
        return url.partition("://")[2].rstrip("/.") == self.url.partition("://")[2]


@dataclass(frozen=True)
class RepositoryConfig:
    """The package sources to use in addition to those that the host has enabled."""

    package_manager: Literal["apt", "dnf"] = field(default="apt", metadata=store_as("tool"))
    """The package manager."""
    components: tuple[str, ...] = ()
    """The parts of the distribution to enable, as components for apt or as repository id patterns for dnf."""
    repositories: tuple[PackageRepository, ...] = ()
    """The third-party repositories. If the host already has an entry for one, that entry is used unchanged."""
    release_packages: tuple[str, ...] = ()
    """The distribution's packages that add a repository. Only dnf uses them."""

    @property
    def has_nvidia_repository(self) -> bool:
        """Whether NVIDIA's driver repository is among `repositories`."""
        return any(repository.name == NVIDIA_REPOSITORY_NAME for repository in self.repositories)


@dataclass(frozen=True)
class AvailablePackage:
    """One version of a package in one repository."""

    name: str
    version: str
    is_from_nvidia: bool


@dataclass(frozen=True)
class PackageTransaction:
    """The packages to install and to remove in one call of the package manager."""

    install: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    pins: Mapping[str, str] = field(default_factory=dict)  # by package name, the only version that may be installed
    changes_driver: bool = False  # allows downgrades and removals, and overrides the driver's holds


@dataclass(frozen=True)
class PackageOperation:
    """The installation or removal of one package in a simulated transaction."""

    name: str
    version: str = ""  # empty for a removal


def is_nvidia_repository_url(url: str) -> bool:
    """Return whether `url` has the directory layout of NVIDIA's repositories, which mirrors preserve."""
    return bool(_NVIDIA_URL_PATTERN.search(url.rstrip(".")))
