"""Enrolls the DKMS signing key. With Secure Boot, DKMS modules load only after an admin confirms it at the console."""

from __future__ import annotations

import re
import secrets
import subprocess
from pathlib import Path

from ..._core.host_context import HostContext
from ..._facts import host_facts
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.process import SYSTEM_PATH
from ..packages.package_manager import PackageManager
from ..packages.resource import install_packages

_MOK_PASSWORD_PATH = host_facts.RECORDS_DIRECTORY / "mok-password"
_PASSWORD_ALPHABET = "cdefghijknprstuv"  # these keys have the same position on QWERTY, QWERTZ and AZERTY keyboards
_PASSWORD_LENGTH = 10
_DKMS_CONFIG_PATH = Path("/etc/dkms/framework.conf")
_UBUNTU_KEY_PATHS = ("/var/lib/shim-signed/mok/MOK.priv", "/var/lib/shim-signed/mok/MOK.der")
_DKMS_KEY_PATHS = ("/var/lib/dkms/mok.key", "/var/lib/dkms/mok.pub")

ENROLLMENT_INSTRUCTIONS = (
    "Secure Boot is enabled, so an admin must confirm the key before a driver is built. Reboot the host at its "
    f'console, choose "Enroll MOK", type the password that root can read in {_MOK_PASSWORD_PATH}, and run again.'
)


def is_dkms_key_enrolled() -> bool:
    """Return whether the DKMS certificate is an enrolled Machine Owner Key. False if mokutil is not installed."""
    _, certificate_path = _get_key_pair_paths()
    return "is already enrolled" in _run_mokutil("--test-key", certificate_path)


def request_key_enrollment(manager: PackageManager) -> None:
    """Install mokutil with `manager`, and request the enrollment. Always raise HostError, since an admin must act."""
    install_packages(manager, ("mokutil", "openssl"))
    key_path, certificate_path = _get_key_pair_paths()
    if not (key_path.exists() and certificate_path.exists()):
        _generate_key_pair(manager.host, key_path, certificate_path)
    if is_dkms_key_enrolled():
        raise HostError(
            f"{certificate_path} is already enrolled, which could not be detected without mokutil. Run again."
        )
    if not _is_enrollment_pending(certificate_path):
        password = "".join(secrets.choice(_PASSWORD_ALPHABET) for _ in range(_PASSWORD_LENGTH))
        filesystem.write_file(_MOK_PASSWORD_PATH, f"{password}\n", 0o600)
        output = _run_mokutil("--import", certificate_path, stdin_text=f"{password}\n" * 2)
        if not _is_enrollment_pending(certificate_path):
            redacted_output = output.replace(password, "********").strip()
            raise HostError(f"mokutil did not import {certificate_path}: {redacted_output}")
    raise HostError(ENROLLMENT_INSTRUCTIONS)


def _is_enrollment_pending(certificate_path: Path) -> bool:
    return "enrollment request" in _run_mokutil("--test-key", certificate_path)


def _get_key_pair_paths() -> tuple[Path, Path]:
    """Return the paths at which DKMS expects its private key and its certificate."""
    config_paths = (_DKMS_CONFIG_PATH, *sorted(_DKMS_CONFIG_PATH.parent.glob("framework.conf.d/*.conf")))
    config = "\n".join(map(filesystem.read_regular_file, config_paths))
    settings = dict(re.findall(r"""(?m)^(mok_\w+)=["']?([^"'\s]+)""", config))
    is_ubuntu = host_facts.detect_operating_system().startswith("ubuntu")
    key_path, certificate_path = _UBUNTU_KEY_PATHS if is_ubuntu else _DKMS_KEY_PATHS
    return Path(settings.get("mok_signing_key", key_path)), Path(settings.get("mok_certificate", certificate_path))


def _generate_key_pair(host: HostContext, key_path: Path, certificate_path: Path) -> None:
    for path in (key_path, certificate_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    argv = ["openssl", "req", "-new", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "36500", "-outform", "DER"]
    argv += ["-subj", "/CN=DKMS module signing key", "-addext", "extendedKeyUsage=codeSigning"]
    host.run_command([*argv, "-keyout", key_path, "-out", certificate_path])


def _run_mokutil(*arguments: str | Path, stdin_text: str = "") -> str:
    """Run mokutil with `arguments`, and return its output. Its exit status differs between releases, and is ignored.

    Pass a password only in `stdin_text`, never in `arguments`.
    """
    environment = {"PATH": SYSTEM_PATH, "LC_ALL": "C"}
    try:
        result = subprocess.run(
            ["mokutil", *arguments], input=stdin_text, env=environment, capture_output=True, text=True, check=False
        )
    except FileNotFoundError:
        return ""
    return result.stdout + result.stderr
