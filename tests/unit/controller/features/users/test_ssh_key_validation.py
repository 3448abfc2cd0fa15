"""Validation of declared SSH keys."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration

PRIVATE_KEYS = (
    ed25519.Ed25519PrivateKey.generate(),
    ec.generate_private_key(ec.SECP256R1()),
    rsa.generate_private_key(65537, 2048),
)
KEY_LINES = [key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode() for key in PRIVATE_KEYS]
PUBLIC_KEYS = {line.split()[0]: line for line in KEY_LINES}


def parse_revoked_key(text):
    return build_declaration(users={"name": "user1", "revoked_ssh_keys": text}).users[0].revoked_ssh_keys[0]


@pytest.mark.parametrize("key_type", PUBLIC_KEYS)
def test_complete_key_is_accepted_with_options_or_without_its_type(key_type):
    key = PUBLIC_KEYS[key_type]
    for line in (key, f"{key} my laptop", f'from="192.0.2.0/24",command="echo a b" {key}'):
        assert parse_revoked_key(line) == line
    assert parse_revoked_key(key.split()[1]) == key


@pytest.mark.parametrize("key_type", PUBLIC_KEYS)
@pytest.mark.parametrize("separator", [" ", "\n", "\r\n"])
def test_key_that_is_split_at_any_index_is_rejected(key_type, separator):
    key = PUBLIC_KEYS[key_type]
    for index in range(len(key_type) + 2, len(key.rstrip("="))):
        with pytest.raises(DeclarationError):
            parse_revoked_key(f"{key[:index]}{separator}{key[index:]}")


def test_two_keys_on_one_line_and_a_wrong_type_are_rejected():
    with pytest.raises(DeclarationError, match="not one public SSH key"):
        parse_revoked_key(" ".join(PUBLIC_KEYS.values()))
    with pytest.raises(DeclarationError, match="has the type ssh-rsa"):
        parse_revoked_key(PUBLIC_KEYS["ssh-rsa"].replace("ssh-rsa", "ssh-ed25519"))
