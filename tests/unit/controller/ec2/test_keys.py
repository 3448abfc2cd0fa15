"""Tests of a deployment's SSH key file, against the real ssh-keygen."""

import subprocess
from dataclasses import replace

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.keys import load_or_generate_key
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ec2.steps import Ec2Error


@pytest.fixture
def saved_key(tmp_path):
    key = load_or_generate_key(tmp_path / "key")
    key.save_private_key()
    return key


def test_load_or_generate_key_reads_saved_key(saved_key):
    assert load_or_generate_key(saved_key.path) == replace(saved_key, unsaved_private_key=b"")


def test_fingerprint_matches_ssh_keygen(saved_key, tmp_path):
    (tmp_path / "public").write_text(saved_key.public_key)
    assert saved_key.fingerprint in subprocess.check_output(["ssh-keygen", "-lf", tmp_path / "public"], text=True)


def test_save_private_key_does_not_overwrite_file(saved_key):
    with pytest.raises(Ec2Error, match="cannot be written"):
        saved_key.save_private_key()


def test_load_or_generate_key_rejects_world_readable_file(saved_key):
    saved_key.path.chmod(0o644)
    with pytest.raises(Ec2Error, match="chmod 400"):
        load_or_generate_key(saved_key.path)


def test_load_or_generate_key_reads_public_file_of_encrypted_key(tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "passphrase", "-f", tmp_path / "key"], check=True)
    assert (tmp_path / "key.pub").read_text().startswith(load_or_generate_key(tmp_path / "key").public_key)
