"""Converts the site's proxy, mirrors and CA bundle to settings for the pip and conda that users run."""

import urllib.request
from urllib.parse import urlsplit

from ....module_utils._resources.prefixes.resource import PrefixSpec
from ..._config.network import NetworkConfig


def get_proxy(network: NetworkConfig, mirror_url: str | None) -> str:
    """Return the proxy of `network` for `mirror_url` (None for the public index), or "" for a direct connection."""
    no_proxy = ",".join(("localhost", "127.0.0.1", *network.no_proxy))
    is_direct = mirror_url and urllib.request.proxy_bypass_environment(  # type: ignore[attr-defined]
        urlsplit(mirror_url).netloc, {"no": no_proxy}
    )
    return "" if is_direct else network.public_proxy_url


def get_pip_variables(network: NetworkConfig, spec: PrefixSpec) -> dict[str, str]:
    """Return the `PIP_*` variables that apply `network` in the environment `spec`.

    `https_proxy` is not set, because it would also send a job's gRPC traffic between nodes to the proxy.
    """
    variables = {
        "PIP_INDEX_URL": network.mirrors.pypi,
        "PIP_PROXY": get_proxy(network, network.mirrors.pypi),
        "PIP_CERT": spec.ca_bundle_path and f"{spec.path}/{spec.ca_bundle_path}",
    }
    return {name: value for name, value in variables.items() if value}
