"""Each tool's file gets the credential, keeps its other content, and is readable by that tool's parser."""

import base64
import configparser
import json
import netrc

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.credentials import credential_files
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.credentials.credential_files import (
    CredentialEntry,
    compute_credential_edits,
    has_registry_credential,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

DOCKER_PATH, APPTAINER_PATH = ".docker/config.json", ".apptainer/docker-config.json"
SINGULARITY_PATH = ".singularity/docker-config.json"
ENROOT_PATH, NGC_PATH = ".config/enroot/.credentials", ".ngc/config"
LOGIN, LOGOUT = CredentialEntry("nvcr.io", "new%key"), CredentialEntry("nvcr.io", "")


@pytest.fixture(autouse=True)
def _hide_singularity(monkeypatch):
    monkeypatch.setattr(credential_files, "_has_singularity", lambda: False)


def write_file(home, name, text, **options):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_text(text, **options)


def store_entry(home, entry):
    """Apply the edits for `entry`, assert that none remains, and return the error messages."""
    (edits := compute_credential_edits(home, entry)).apply_edits()
    remaining_edits = compute_credential_edits(home, entry)
    assert (remaining_edits.texts_by_path, remaining_edits.insecure_paths) == ({}, [])
    return edits.error_messages


def read_docker_auths(home, name=DOCKER_PATH):
    auths = json.loads((home / name).read_text())["auths"]
    return {registry: base64.b64decode(auth["auth"]).decode() for registry, auth in auths.items()}


def read_ngc_config(home):
    (config := configparser.ConfigParser()).read(home / NGC_PATH)
    return {name: dict(config[name]) for name in config.sections()}


def test_login_creates_three_private_files(tmp_path):
    assert not has_registry_credential(tmp_path, "nvcr.io")
    assert store_entry(tmp_path, CredentialEntry("nvcr.io", "new%key", org="lab")) == []
    files = {str(path.relative_to(tmp_path)): path.stat().st_mode for path in tmp_path.rglob("*") if path.is_file()}
    assert files == dict.fromkeys((DOCKER_PATH, ENROOT_PATH, NGC_PATH), 0o100600)
    assert read_docker_auths(tmp_path) == {"nvcr.io": "$oauthtoken:new%key"}
    expected_login = ("$oauthtoken", "", "new%key")
    assert netrc.netrc(tmp_path / ENROOT_PATH).hosts == {"nvcr.io": expected_login, "authn.nvidia.com": expected_login}
    assert read_ngc_config(tmp_path) == {"CURRENT": {"apikey": "new%key", "format_type": "ascii", "org": "lab"}}
    assert has_registry_credential(tmp_path, "nvcr.io")


@pytest.mark.parametrize("write_options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}], ids=["clean", "windows"])
def test_rotation_and_logout_change_only_that_credential(tmp_path, write_options):
    existing_config = {
        "auths": {"ghcr.io": {"auth": "bWU6bWluZQ=="}, "https://nvcr.io": {"auth": "b2xk"}},
        "detachKeys": "a",
    }
    write_file(tmp_path, DOCKER_PATH, json.dumps(existing_config, indent=1), **write_options)
    write_file(tmp_path, APPTAINER_PATH, json.dumps(existing_config), **write_options)
    write_file(
        tmp_path,
        ENROOT_PATH,
        "machine nvcr.io\n login $oauthtoken\n password old\nmachine a login b password c",
        **write_options,
    )
    write_file(
        tmp_path,
        NGC_PATH,
        "[CURRENT]\napikey = old\nkey_id = 1\norg = own\n[other]\napikey = another\n",
        **write_options,
    )

    assert store_entry(tmp_path, CredentialEntry("nvcr.io", "new", org="lab")) == []
    assert (
        read_docker_auths(tmp_path)
        == read_docker_auths(tmp_path, APPTAINER_PATH)
        == {"ghcr.io": "me:mine", "nvcr.io": "$oauthtoken:new"}
    )
    assert "old" not in (tmp_path / ENROOT_PATH).read_text()
    assert read_ngc_config(tmp_path)["CURRENT"] == {"apikey": "new", "format_type": "ascii", "org": "own"}

    assert store_entry(tmp_path, LOGOUT) == []
    assert read_docker_auths(tmp_path) == read_docker_auths(tmp_path, APPTAINER_PATH) == {"ghcr.io": "me:mine"}
    assert json.loads((tmp_path / DOCKER_PATH).read_text())["detachKeys"] == "a"
    assert (tmp_path / ENROOT_PATH).read_text() == "machine a login b password c"
    assert read_ngc_config(tmp_path) == {"CURRENT": {"format_type": "ascii"}, "other": {"apikey": "another"}}


def test_login_writes_singularity_file_if_its_directory_exists(tmp_path):
    (tmp_path / ".singularity").mkdir()
    store_entry(tmp_path, LOGIN)
    assert read_docker_auths(tmp_path, SINGULARITY_PATH) == read_docker_auths(tmp_path)
    store_entry(tmp_path, LOGOUT)
    assert read_docker_auths(tmp_path, SINGULARITY_PATH) == {}


@pytest.mark.parametrize("executable", ["singularity", "apptainer"])
def test_has_singularity_ignores_apptainer_symlink(tmp_path, monkeypatch, executable):
    monkeypatch.undo()
    write_file(tmp_path, f"opt/{executable}", "")
    (tmp_path / "singularity").symlink_to(f"opt/{executable}")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert credential_files._has_singularity.__wrapped__() == (executable == "singularity")


def test_logout_writes_nothing_to_empty_home(tmp_path):
    store_entry(tmp_path, LOGOUT)
    assert list(tmp_path.iterdir()) == []


def test_docker_hub_login_uses_its_auth_hosts_and_skips_ngc(tmp_path):
    store_entry(tmp_path, CredentialEntry("docker.io", "token", "me", is_ngc=False))
    assert read_docker_auths(tmp_path) == {"https://index.docker.io/v1/": "me:token"}
    assert "auth.docker.io" in netrc.netrc(tmp_path / ENROOT_PATH).hosts
    assert not (tmp_path / NGC_PATH).exists()


def test_world_readable_file_gets_private_mode(tmp_path):
    store_entry(tmp_path, LOGIN)
    (tmp_path / NGC_PATH).chmod(0o644)
    assert compute_credential_edits(tmp_path, LOGIN).texts_by_path == {}
    store_entry(tmp_path, LOGIN)
    assert (tmp_path / NGC_PATH).stat().st_mode == 0o100600


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        (DOCKER_PATH, '{"credsStore": "pass"}', "credential helper"),
        (DOCKER_PATH, '{"auths": SECRET', "damaged"),
        (DOCKER_PATH, "[1]", "damaged"),
        (NGC_PATH, "apikey = SECRET", "damaged"),
    ],
)
def test_invalid_file_is_preserved_and_blocks_no_other_file(tmp_path, name, text, expected_message):
    write_file(tmp_path, name, text)
    [error_message] = store_entry(tmp_path, LOGIN)
    assert expected_message in error_message
    assert "SECRET" not in error_message
    assert (tmp_path / name).read_text() == text
    assert "new%key" in (tmp_path / ENROOT_PATH).read_text()


def test_login_rejects_password_that_enroot_would_execute(tmp_path):
    [error_message] = store_entry(tmp_path, CredentialEntry("ghcr.io", "$(id)", "me", is_ngc=False))
    assert "enroot would run it" in error_message
    assert not (tmp_path / ENROOT_PATH).exists()


def test_logout_also_clears_the_ngc_backup(tmp_path):
    write_file(tmp_path, f"{NGC_PATH}.BAK", "[CURRENT]\napikey = old-key\nformat_type = csv\n")
    store_entry(tmp_path, LOGOUT)
    assert (tmp_path / f"{NGC_PATH}.BAK").read_text().split() == ["[CURRENT]", "format_type", "=", "csv"]


def test_digests_restrict_logout_to_files_with_that_secret(tmp_path):
    store_entry(tmp_path, LOGIN)
    write_file(tmp_path, NGC_PATH, "[CURRENT]\napikey = personal-key\n")
    digests = credential_files.compute_digests(LOGIN.secret, LOGIN.username)
    edits = compute_credential_edits(tmp_path, LOGOUT, digests)
    assert set(edits.texts_by_path) == {tmp_path / DOCKER_PATH, tmp_path / ENROOT_PATH}


def test_apply_edits_writes_other_files_after_failure(tmp_path):
    (tmp_path / ".docker").write_text("not a directory")
    with pytest.raises(HostError, match=r"config\.json cannot be written"):
        compute_credential_edits(tmp_path, LOGIN).apply_edits()
    assert read_ngc_config(tmp_path)["CURRENT"]["apikey"] == LOGIN.secret
