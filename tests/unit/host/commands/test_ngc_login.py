"""The command `ngc-login`, with a fake registry."""

import getpass
import io
import json
import os
import sys
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import ngc_login
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import RecoverableError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.oci_client import encode_basic_auth

REGISTRY = "registry.example.org"
PROXY = "http://proxy.example.org"


class FakeRegistryClient:
    def __init__(self, registry, network, secret):
        self.is_accepted = (registry, secret) == (REGISTRY, "valid")

    def verify_credentials(self):
        if not self.is_accepted:
            raise RecoverableError("The registry refuses the key.")


@pytest.fixture
def run_cli(fake_host, monkeypatch):
    """Return a function that runs the command. With `typed`, stdin is a terminal on which the user enters those."""
    settings_path = Path(ngc_login.__file__).with_name(ngc_login.SETTINGS_FILE_NAME)
    filesystem.write_record(
        settings_path, registry=REGISTRY, org="org1", certificates="", proxies={"https_proxy": PROXY}
    )
    monkeypatch.setattr(ngc_login, "RegistryClient", FakeRegistryClient)

    def run_cli(*arguments, stdin=b"", typed=None):
        def read_password(prompt):
            if not typed:
                raise EOFError
            return typed.pop(0)

        monkeypatch.setattr(sys, "argv", ["ngc-login", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        monkeypatch.setattr(sys.stdin, "isatty", lambda: typed is not None)
        monkeypatch.setattr(getpass, "getpass", read_password)
        with pytest.raises(SystemExit) as raised:
            ngc_login.main()
        return raised.value.code

    return run_cli


def read_docker_credentials():
    return json.loads(filesystem.read_regular_file(Path("/home/user1/.docker/config.json")) or "{}").get("auths", {})


def test_ngc_login_stores_and_removes_key(run_cli, capsys):
    assert run_cli(stdin=b"\xef\xbb\xbfvalid\r\n") == 0
    assert read_docker_credentials() == {REGISTRY: {"auth": encode_basic_auth("valid")}}
    assert {"apikey = valid", "org = org1"} <= set(Path("/home/user1/.ngc/config").read_text().splitlines())
    assert run_cli("--logout") == 0
    assert read_docker_credentials() == {}
    assert capsys.readouterr().out == f"Login succeeded for {REGISTRY}.\nLogged out of {REGISTRY}.\n"


@pytest.mark.parametrize(
    ("stdin", "expected_message"),
    [
        (b"expired", "refuses the key"),
        (b"", "empty or contains whitespace"),
        (b"key: valid", "empty or contains whitespace"),
        ("valid".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ngc_login_stores_nothing_for_invalid_key(run_cli, capsys, stdin, expected_message):
    assert (run_cli(stdin=stdin), read_docker_credentials()) == (1, {})
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("typed", "expected_status"), [(["a", "b", "valid"], 0), (["a", "b", "c", "valid"], 1), (["a"], 130)]
)
def test_ngc_login_allows_three_attempts_on_terminal(run_cli, typed, expected_status):
    assert run_cli(typed=list(typed)) == expected_status
    assert bool(read_docker_credentials()) == (expected_status == 0)


def test_ngc_login_rejects_key_argument_without_echoing_it(run_cli, capsys):
    assert run_cli("nvapi-MARKER") == 2
    assert "MARKER" not in "".join(capsys.readouterr())


def test_ngc_login_first_prompts_only_once(run_cli):
    typed = ["", "valid"]
    assert [run_cli("--first", typed=typed) for _ in range(2)] == [0, 0]
    assert (typed, read_docker_credentials()) == (["valid"], {})


def test_ngc_login_first_does_not_prompt_with_stored_key(run_cli):
    run_cli(stdin=b"valid")
    assert run_cli("--first", typed=[]) == 0


def test_ngc_login_updates_other_files_if_one_is_corrupt(run_cli, fake_host, capsys):
    fake_host.write_files({"/home/user1/.docker/config.json": "{"})
    assert run_cli(stdin=b"valid") == 1
    assert "/home/user1/.docker/config.json" in capsys.readouterr().err
    assert "apikey = valid" in Path("/home/user1/.ngc/config").read_text()


@pytest.mark.parametrize(("variables", "expected"), [({}, PROXY), ({"HTTPS_PROXY": "http://own.example.org"}, None)])
def test_ngc_login_uses_site_proxy_unless_user_has_one(run_cli, variables, expected):
    os.environ.update(variables)
    run_cli(stdin=b"valid")
    assert os.environ.get("https_proxy") == expected
