"""The site's proxy and CA certificates, for urllib and for child processes."""

from __future__ import annotations

import ssl
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .serialization import Secret, store_as

CA_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
_NO_PROXY = Secret("")


class _ClosingErrorHandler(urllib.request.HTTPDefaultErrorHandler):
    """Closes the response within an HTTPError, since callers use only its status and headers."""

    def http_error_default(self, *arguments: Any, **keywords: Any) -> NoReturn:
        try:
            raise super().http_error_default(*arguments, **keywords)
        except urllib.error.HTTPError as error:
            error.close()
            raise


@dataclass(frozen=True)
class NetworkSettings:
    """The settings for a host's outbound HTTP connections."""

    proxy: Secret = _NO_PROXY
    """The URL of the HTTP proxy. It may contain a password."""
    no_proxy: tuple[str, ...] = ()
    """The hosts to connect to without the proxy."""
    ca_certificates: str = field(default="", metadata=store_as("certificates"))
    """CA certificates in PEM format, trusted in addition to the system's."""
    through_controller: bool = False
    """Download through the SSH connection. The action plugin then sets a proxy that is valid for one task."""
    share_proxy_password: bool = False
    """Give users the proxy URL even if it contains credentials."""
    is_declared: bool = False
    """Remove a proxy or certificates that an earlier run installed and that are now unset."""

    @property
    def has_private_proxy(self) -> bool:
        """Return whether `proxy` has credentials that users must not get."""
        return "@" in self.proxy and not self.share_proxy_password

    def get_proxy_variables(self) -> dict[str, str]:
        """Return the proxy environment variables in lower and upper case, or {} if there is no proxy."""
        if not self.proxy:
            return {}
        direct_hosts = ",".join(("localhost", "127.0.0.1", *self.no_proxy))
        variables = {"http_proxy": self.proxy, "https_proxy": self.proxy, "no_proxy": direct_hosts}
        return variables | {name.upper(): value for name, value in variables.items()}

    def get_persistent_proxy_variables(self) -> dict[str, str]:
        """Return the proxy variables for configuration files, which must not name the controller's tunnel."""
        return {} if self.through_controller else self.get_proxy_variables()

    def create_ssl_context(self) -> ssl.SSLContext:
        """Return a TLS context that trusts the system's CAs and `ca_certificates`."""
        context = ssl.create_default_context()
        if self.ca_certificates:
            context.load_verify_locations(cadata=self.ca_certificates)
        return context

    def build_url_opener(self) -> urllib.request.OpenerDirector:
        """Return a URL opener that trusts `ca_certificates` and uses the proxy variables of this process."""
        return urllib.request.build_opener(
            _ClosingErrorHandler(), urllib.request.HTTPSHandler(context=self.create_ssl_context())
        )

    def build_ca_bundle(self) -> str:
        """Return the system's CAs and `ca_certificates` as one PEM bundle, since most programs accept one file."""
        trusted_certificates = self.create_ssl_context().get_ca_certs(binary_form=True)
        return "".join(map(ssl.DER_cert_to_PEM_cert, trusted_certificates)) + self.ca_certificates
