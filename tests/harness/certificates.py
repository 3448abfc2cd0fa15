"""This module generates each lab's certificate authority and the registry's certificate."""

import ssl
from pathlib import Path

from tests.harness.commands import run_command

_OPENSSL_REQ_COMMAND = (
    "openssl",
    "req",
    "-x509",
    "-config",
    "/dev/null",
    "-days",
    "30",
    "-nodes",
    "-newkey",
    "rsa:2048",
)


def generate_certificates(directory: Path, ip_address: str) -> None:
    """Write ca.pem, registry.pem and registry.key for `ip_address` into `directory`.

    Also write ca-bundle.pem, which holds the system's CA certificates followed by ca.pem.
    """
    _generate_certificate(
        directory, "ca", f"gpufleet lab {directory.name}", ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign"]
    )
    extensions = [f"subjectAltName=IP:{ip_address}", "extendedKeyUsage=serverAuth", "authorityKeyIdentifier=keyid"]
    _generate_certificate(
        directory, "registry", "registry", extensions, "-CA", directory / "ca.pem", "-CAkey", directory / "ca.key"
    )
    system_bundle = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
    (directory / "ca-bundle.pem").write_bytes(
        system_bundle.read_bytes().rstrip() + b"\n" + (directory / "ca.pem").read_bytes()
    )


def _generate_certificate(
    directory: Path, stem: str, subject: str, extensions: list[str], *signer_options: str | Path
) -> None:
    extension_options = [
        argument for extension in ("subjectKeyIdentifier=hash", *extensions) for argument in ("-addext", extension)
    ]
    output_options = ("-keyout", directory / f"{stem}.key", "-out", directory / f"{stem}.pem")
    run_command(*_OPENSSL_REQ_COMMAND, "-subj", f"/CN={subject}", *extension_options, *signer_options, *output_options)
