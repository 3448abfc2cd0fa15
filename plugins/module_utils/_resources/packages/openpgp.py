"""Fetches and verifies the OpenPGP keys of repositories. A host's key file contains only the verified keys."""

from __future__ import annotations

import base64
import hashlib
import http.client
import re
from collections.abc import Iterator

from ..._core.host_context import HostContext
from ..._utils.errors import HostError
from .transactions import PackageRepository

_ARMOR_BLOCK_PATTERN = re.compile(
    rb"(?s)-----BEGIN PGP PUBLIC KEY BLOCK-----\n(?:[^\n]*:[^\n]*\n)*(.*?)(?:\n=[^\n]{4})?\s*-----END"
)
_PUBLIC_KEY_TAG = 6
# By key version: the hash function, the octet that precedes the key, and the size of its length field.
_FINGERPRINT_PARAMETERS = {4: (hashlib.sha1, b"\x99", 2), 6: (hashlib.sha256, b"\x9b", 4)}
_CRC24_INITIAL_VALUE, _CRC24_GENERATOR = 0xB704CE, 0x1864CFB
_TIMEOUT_SECONDS = 20
_MAX_KEY_FILE_BYTES = 1 << 20


def fetch_signing_keys(host: HostContext, repository: PackageRepository) -> str:
    """Download the keys of `repository`, and return them ASCII-armored. Raise HostError if any is not trusted."""
    url, mirror_variable = repository.signing_key_url, f"gpufleet_network.mirrors.{repository.name}"
    try:
        with host.settings.network.build_url_opener().open(url, timeout=_TIMEOUT_SECONDS) as response:
            keys = parse_public_keys(response.read(_MAX_KEY_FILE_BYTES))
    except (OSError, http.client.HTTPException) as error:
        raise HostError(
            f"{url} cannot be fetched ({error}). Make it reachable from the host, or set {mirror_variable}."
        ) from error
    if not keys:
        raise HostError(f"{url} contains no valid OpenPGP key. Check {mirror_variable}.")
    if untrusted_fingerprints := sorted(set(keys) - set(repository.fingerprints)):
        expected = " or ".join(repository.fingerprints) or "no key, since this repository has no known fingerprint"
        raise HostError(
            f"{url} contains the key {', '.join(untrusted_fingerprints)}, but gpufleet trusts {expected}. If the "
            f"repository's owner confirms that key, list it in gpufleet_network.fingerprints.{repository.name}."
        )
    return "".join(map(_encode_ascii_armor, keys.values()))


def has_only_trusted_keys(text: str, repository: PackageRepository) -> bool:
    """Return whether the key file `text` has at least one key, and only keys that `repository` trusts."""
    keys = parse_public_keys(text.encode())
    return bool(keys) and set(keys) <= set(repository.fingerprints)


def parse_public_keys(content: bytes) -> dict[str, bytes]:
    """Return the packets of each key in the armored or binary `content`, by fingerprint, or {} if it is malformed.

    The packets of a key include its user ids, subkeys and signatures.
    """
    keys: dict[str, bytes] = {}
    try:
        blocks = _ARMOR_BLOCK_PATTERN.findall(content.replace(b"\r", b""))
        fingerprint = ""
        for tag, body, packet in _iter_packets(b"".join(map(base64.b64decode, blocks)) if blocks else content):
            if tag == _PUBLIC_KEY_TAG:
                fingerprint = _compute_fingerprint(body)
                keys[fingerprint] = b""
            keys[fingerprint] += packet
    except (ValueError, LookupError, OverflowError):
        return {}
    return keys


def _iter_packets(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the tag, the body and all bytes of each packet in `data` (RFC 9580, section 4.2)."""
    while data:
        if not data[0] & 0x80:
            raise ValueError(f"invalid packet header {data[0]:#04x}: expected bit 7 to be set")
        if not data[0] & 0x40:  # the legacy header format
            tag, header_size = data[0] >> 2 & 0x0F, 1 + (1, 2, 4)[data[0] & 3]
            body_size = int.from_bytes(data[1:header_size], "big")
        else:
            tag, (header_size, body_size) = data[0] & 0x3F, _parse_packet_length(data)
        packet_size = header_size + body_size
        if packet_size > len(data):
            raise ValueError(f"truncated packet: expected {packet_size} bytes, got {len(data)}")
        yield tag, data[header_size:packet_size], data[:packet_size]
        data = data[packet_size:]


def _parse_packet_length(data: bytes) -> tuple[int, int]:
    """Return the header size and the body size of the first packet in `data`."""
    if data[1] < 192:
        return 2, data[1]
    if data[1] < 224:
        return 3, ((data[1] - 192) << 8) + data[2] + 192
    if data[1] < 255:
        raise ValueError("partial body lengths are not allowed in a key")
    return 6, int.from_bytes(data[2:6], "big")


def _compute_fingerprint(body: bytes) -> str:
    hash_function, prefix, length_size = _FINGERPRINT_PARAMETERS[body[0]]
    return hash_function(prefix + len(body).to_bytes(length_size, "big") + body).hexdigest().upper()


def _encode_ascii_armor(key: bytes) -> str:
    checksum = _CRC24_INITIAL_VALUE  # older releases of rpm require the checksum
    for byte in key:
        checksum ^= byte << 16
        for _ in range(8):
            checksum = checksum << 1 ^ (_CRC24_GENERATOR if checksum & 0x800000 else 0)
    body = f"{base64.encodebytes(key).decode()}={base64.b64encode(checksum.to_bytes(3, 'big')).decode()}"
    return f"-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{body}\n-----END PGP PUBLIC KEY BLOCK-----\n"
