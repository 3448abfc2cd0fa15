"""Tests the parsing and verification of repository signing keys."""

import shutil

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages import openpgp
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import PackageRepository
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.harness.vendors.formats import RepositorySigner
from tests.unit.host.resources.packages.fake_apt import KEY_FINGERPRINT, KEY_PACKET, NVIDIA_REPOSITORY

# The primary key of the version 6 sample certificate of RFC 9580.
V6_KEY_PACKET = bytes.fromhex(
    "c62a0663877fe31b00000020f94da7bb48d60a61e567706a6587d0331999bb9d891a08242ead84543df895a3"
)
V6_FINGERPRINT = "CB186C4F0609A697E4D52DFA6C722B0C1F1E27C18A56708F6525EC27BAD9ACC9"


@pytest.fixture(scope="module")
def armored_keys(tmp_path_factory):
    """Return two public keys that gpg generated, by fingerprint."""
    if not (shutil.which("gpg") and shutil.which("gpg-agent")):
        pytest.skip("gpg is not installed")
    keys = {}
    for _ in range(2):
        signer = RepositorySigner.create(tmp_path_factory.mktemp("gpg") / "home")
        keys[signer.fingerprint] = signer.gpg("--armor", "--export")
        signer.stop()
    return keys


def fetch_keys(directory, text, *fingerprints):
    """Publish `text` as a key file in `directory` unless it is None, and fetch it while trusting `fingerprints`."""
    if text is not None:
        (directory / "key").write_text(text)
    repository = PackageRepository("nvidia", "", (directory / "key").as_uri(), fingerprints)
    return openpgp.fetch_signing_keys(HostContext(HostSettings(str(directory))), repository)


def test_fetch_signing_keys_matches_fingerprints_and_armor_of_gpg(tmp_path, armored_keys):
    exported_text = "".join(armored_keys.values())
    published_text = exported_text.replace("BLOCK-----\n\n", "BLOCK-----\nVersion: GnuPG v2\n\n").replace("\n", "\r\n")
    assert "".join(fetch_keys(tmp_path, published_text, *armored_keys).split()) == "".join(exported_text.split())


def test_fetch_signing_keys_rejects_untrusted_second_key(tmp_path, armored_keys):
    trusted_fingerprint, untrusted_fingerprint = armored_keys
    with pytest.raises(HostError, match=f"contains the key {untrusted_fingerprint}, but .* {trusted_fingerprint}"):
        fetch_keys(tmp_path, "".join(armored_keys.values()), trusted_fingerprint)


@pytest.mark.parametrize("corrupt", [lambda text: "", lambda text: "<html>", lambda text: text[:294] + text[-60:]])
def test_fetch_signing_keys_rejects_malformed_file(tmp_path, armored_keys, corrupt):
    with pytest.raises(HostError, match="contains no valid OpenPGP key"):
        fetch_keys(tmp_path, corrupt(next(iter(armored_keys.values()))), *armored_keys)


def test_fetch_signing_keys_names_mirror_variable_when_download_fails(tmp_path):
    with pytest.raises(HostError, match=r"cannot be fetched .* gpufleet_network\.mirrors\.nvidia"):
        fetch_keys(tmp_path, None, KEY_FINGERPRINT)


def test_parse_public_keys_computes_version_4_and_6_fingerprints():
    expected = {KEY_FINGERPRINT: KEY_PACKET, V6_FINGERPRINT: V6_KEY_PACKET}
    assert openpgp.parse_public_keys(KEY_PACKET + V6_KEY_PACKET) == expected


@pytest.mark.parametrize(("length_octets", "body_size"), [("64", 100), ("c5fb", 1723), ("ff000186a0", 100_000)])
def test_parse_public_keys_reads_each_length_encoding(length_octets, body_size):
    content = KEY_PACKET + bytes.fromhex(f"cd{length_octets}") + b"x" * body_size  # followed by a user id packet
    assert openpgp.parse_public_keys(content) == {KEY_FINGERPRINT: content}


@pytest.mark.parametrize(
    "content",
    [KEY_PACKET[:-1], KEY_PACKET + b"\xcd\xe0x", b"\xcd\x01x" + KEY_PACKET],
    ids=["truncated", "partial-length", "user-id-before-key"],
)
def test_parse_public_keys_returns_nothing_for_invalid_packets(content):
    assert openpgp.parse_public_keys(content) == {}


def test_has_only_trusted_keys_rejects_file_without_key():
    assert not openpgp.has_only_trusted_keys("stale\n", NVIDIA_REPOSITORY)
