"""Loads or generates a deployment's SSH key. The private key never leaves the controller."""

import base64
import hashlib
import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from .steps import Ec2Error


@dataclass(frozen=True)
class SshKeyPair:
    """An SSH key pair whose private key is at `path`, or is yet to be saved there."""

    path: Path
    public_key: str
    unsaved_private_key: bytes = field(default=b"", repr=False)  # set only for a newly generated key

    @property
    def fingerprint(self) -> str:
        """Return the SHA-256 fingerprint in the format of `ssh-keygen -l`."""
        digest = hashlib.sha256(base64.b64decode(self.public_key.split()[1])).digest()
        return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"

    def save_private_key(self) -> None:
        """Write the private key atomically. Raise Ec2Error instead of overwriting an existing file."""
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent, buffering=0) as temporary_file:
                temporary_file.write(self.unsaved_private_key)
                os.fchmod(temporary_file.fileno(), 0o400)
                os.fsync(temporary_file.fileno())
                os.link(temporary_file.name, self.path)
        except OSError as error:
            raise Ec2Error(f"{self.path} cannot be written: {error.strerror}. Set gpufleet_ec2.key_file.") from error


def load_or_generate_key(path: Path) -> SshKeyPair:
    """Return the key pair at `path`, or a new, unsaved Ed25519 key pair if the file does not exist."""
    if path.exists():
        return SshKeyPair(path, " ".join(_read_public_key(path).split()[:2]))
    private_key = Ed25519PrivateKey.generate()
    public_key = private_key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    return SshKeyPair(path, public_key, private_key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))


def _read_public_key(path: Path) -> str:
    if path.stat().st_mode & 0o077:
        raise Ec2Error(f"Others can read {path}, so ssh would refuse it. Run: chmod 400 {path}")
    result = subprocess.run(["ssh-keygen", "-y", "-P", "", "-f", path], capture_output=True, text=True, check=False)
    if not result.returncode:
        return result.stdout
    if "passphrase" in result.stderr and (public_key_path := Path(f"{path}.pub")).is_file():
        return public_key_path.read_text()
    raise Ec2Error(f"{result.stderr.strip()}. Restore the key. A key with a passphrase needs its .pub file beside it.")
