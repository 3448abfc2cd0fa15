"""Defines `gpufleet_network`: how the controller and the hosts download packages."""

from typing import Literal

from . import scalars
from .model import ConfigModel
from .scalars import OneOrMany


class MirrorsConfig(ConfigModel):
    """The base URL of each package source."""

    conda: scalars.MirrorUrl | None = None
    """A mirror of the conda-forge channel: the URL that contains `linux-64/`."""
    pypi: scalars.MirrorUrl | None = None
    """A mirror of PyPI's simple index."""
    pytorch: scalars.MirrorUrl = "https://download.pytorch.org/whl"
    """PyTorch's wheel indexes: the URL that contains `cu126/`."""
    nvidia: scalars.MirrorUrl = "https://developer.download.nvidia.com/compute/cuda/repos"
    """NVIDIA's repositories: the URL that contains `ubuntu2404/` and `rhel9/`."""
    container_toolkit: scalars.MirrorUrl = "https://nvidia.github.io/libnvidia-container"
    """The container toolkit's repository for apt: the URL that contains `gpgkey` and `stable/`."""
    docker: scalars.MirrorUrl = "https://download.docker.com/linux"
    """Docker's repositories for dnf: the URL that contains `rhel/`."""
    epel: scalars.MirrorUrl = "https://dl.fedoraproject.org/pub/epel"
    """EPEL, which has DKMS: the URL that contains `9/`."""


class FingerprintsConfig(ConfigModel):
    """The trusted OpenPGP key fingerprints of each package repository."""

    nvidia: OneOrMany[scalars.Fingerprint] = ()
    """The fingerprints for NVIDIA's repositories."""
    container_toolkit: OneOrMany[scalars.Fingerprint] = ()
    """The fingerprints for the container toolkit's repository."""
    docker: OneOrMany[scalars.Fingerprint] = ()
    """The fingerprints for Docker's repositories."""
    epel: OneOrMany[scalars.Fingerprint] = ()
    """The fingerprints for EPEL."""


class NetworkConfig(ConfigModel):
    """The proxy, CA certificates, mirrors and signing keys for downloads."""

    proxy: scalars.ProxyUrl | None = None
    """The HTTP proxy that hosts use. The controller uses its own environment variables."""
    share_proxy_password: bool = False
    """Gives users a `proxy` whose URL has credentials. Otherwise only root gets such a proxy."""
    fetch: Literal["host", "controller"] = "host"
    """With `controller`, hosts download through their SSH connection and need no other network access."""
    no_proxy: OneOrMany[scalars.NoProxy] = ()
    """The hosts and domains that bypass the proxy."""
    ca_bundle: scalars.CaBundle | None = None
    """A PEM file on the controller with additional CA certificates to trust."""
    mirrors: MirrorsConfig = MirrorsConfig()
    """The package sources of the controller and the hosts."""
    fingerprints: FingerprintsConfig = FingerprintsConfig()
    """The OpenPGP keys to trust, instead of the built-in ones: after a key rotation, or for a re-signed mirror."""

    @property
    def has_private_proxy(self) -> bool:
        """Return whether a proxy is set whose URL must not be readable by users."""
        return bool(self.proxy) and not self.public_proxy_url

    @property
    def public_proxy_url(self) -> str:
        """Return the proxy URL for files that users can read.

        It is empty if the URL has credentials, unless `share_proxy_password` is set.
        """
        proxy = self.proxy.get_secret_value() if self.proxy else ""
        return "" if "@" in proxy and not self.share_proxy_password else proxy
