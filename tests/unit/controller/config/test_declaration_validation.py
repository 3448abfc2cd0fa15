"""Tests which declarations are accepted, and the validation issues of the others."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration

SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBtkKFgoh0FYk6z7Py2lwuLSvFVmsldq0h2fiEz4Fmrk user1"


def list_issues(**variables):
    with pytest.raises(DeclarationError) as raised:
        build_declaration(**variables)
    return [(issue.dotted_path.removeprefix("gpufleet_"), issue.message) for issue in raised.value.issues]


@pytest.mark.parametrize(
    ("variables", "expected_path", "expected_message"),
    [
        ({"env": []}, "env", "Did you mean gpufleet_envs?"),
        ({"env__x": None}, "env__x", "Did you mean gpufleet_envs?"),
        ({"envs": [{"name": "a", "pyton": "3.12"}]}, "envs[0].pyton", "Did you mean python?"),
        ({"envs": [{"nmae": "a"}]}, "envs[0].nmae", "Did you mean name?"),
        ({"envs": [{}]}, "envs[0].name", "required"),
        ({"envs": ["a"]}, "envs[0]", "must be a map"),
        ({"envs": [{"name": "a", "python": 3.1}]}, "envs[0].python", 'Quote it: "3.10"'),
        ({"cuda": [{"version": "12.4", "cudnn": 9.1}]}, "cuda[0].cudnn", 'Quote it: "9.10"'),
        ({"driver": {"version": 550.9}}, "driver.version", 'Quote it: "550.90"'),
        ({"cuda": [{"version": "twelve"}]}, "cuda[0].version", 'like "12.4"'),
        ({"cuda": [{"version": 12.1, "cudnn": True}]}, "cuda[0].cudnn", "Write auto"),
        ({"envs": [{"name": "a", "conda": "numpy scipy"}]}, "envs[0].conda[0]", "List each"),
        ({"driver": "{version: auto}"}, "driver", "INI"),
        ({"ngc": {"api_key:abc": None}}, "ngc.api_key", "with the space"),
        ({"ngc": {"api_key": "abc\N{ZERO WIDTH SPACE}"}}, "ngc.api_key", "hidden characters"),
        ({"scope": "root"}, "scope", "'system' or 'user'"),
        ({"docker": None}, "docker", "Write {}"),
        ({"docker": True}, "docker", "must be a map"),
        ({"envs": [{"name": "../etc"}]}, "envs[0].name", "not allowed"),
        ({"envs": [{"name": "a\nb"}]}, "envs[0].name", "not allowed"),
        ({"envs": [{"name": "$(id)"}]}, "envs[0].name", "not allowed"),
        ({"envs": [{"name": "cuda/99"}]}, "envs[0].name", "belongs to the toolkits"),
        ({"envs": [{"name": "a"}, {"name": "a/1"}]}, "envs[0].name", "cannot be both"),
        ({"envs": {"name": "a"}, "images": {"name": "a", "source": "x"}}, "images[0].name", "used twice"),
        ({"envs": [{"name": "a", "pip": ["torch=2.8"]}]}, "envs[0].pip[0]", "not a pip requirement"),
        ({"envs": [{"name": "a", "pip": ["x @ hg+https://example.org/x"]}]}, "envs[0].pip[0]", "cannot be locked"),
        ({"envs": [{"name": "a", "conda": ["defaults::numpy"]}]}, "envs[0].conda[0]", "names a channel"),
        ({"images": [{"name": "a", "source": "a b"}]}, "images[0].source", "nvcr.io/nvidia"),
        ({"users": [{"name": "a", "uid": 5}, {"name": "b", "uid": 5}]}, "users[1].uid", "used twice"),
        ({"users": [{"name": "a", "ssh_keys": f"{SSH_KEY}\n{SSH_KEY}"}]}, "users[0].ssh_keys[0]", "one line for each"),
        ({"scope": "user", "docker": {}}, "docker", "needs root"),
        ({"prefix": "/opt/my software"}, "prefix", "no spaces"),
        ({"scratch": "/scratch/a $(b)"}, "scratch", "letters, digits, spaces"),
        ({"modules": {"name": "a", "environment": {"PATH": '$PATH:/a"b'}}}, "modules[0].environment.PATH", "as code"),
        ({"prefix": "/opt/../etc"}, "prefix", "not allowed"),
        ({"prefix": "~/x"}, "prefix", "absolute path"),
        ({"network": {"ca_bundle": "missing.pem"}}, "network.ca_bundle", "cannot be read"),
        ({"hardware": {"gpus": ["H10000"]}}, "hardware.gpus[0]", "H100"),
        ({"accept": ["ptx-onyl"]}, "accept[0]", "Did you mean ptx-only?"),
        ({"tables": {"gpu": []}}, "tables", "gpus"),
        (
            {"cuda": [{"version": version, "default": True} for version in ("12.4", "12.6")]},
            "cuda[1].default",
            "already",
        ),
        ({"driver__a": {"version": "535"}, "driver__b": {"version": "550"}}, "driver__b.version", "driver__a"),
        ({"envs": [{"name": "a"}], "envs__x": [{"name": "b", "python": "x"}]}, "envs__x[0].python", "3.12"),
        ({"envs": [{"name": "a", "python": "x"}], "envs__x": {"name": "a", "pip": "b"}}, "envs[0].python", "3.12"),
    ],
)
def test_invalid_value_gives_one_issue_with_path_and_fix(variables, expected_path, expected_message):
    [(path, message)] = list_issues(**variables)
    assert path == expected_path
    assert expected_message in message


def test_read_declaration_reports_all_issues():
    issues = list_issues(scope="root", envs=[{"name": "a b", "python": 3.1}], cdua=[])
    assert {path for path, _ in issues} == {"scope", "envs[0].name", "envs[0].python", "cdua"}


@pytest.mark.parametrize(
    "variables",
    [
        {"ngc": {"api_key": "SECRET WITH SPACE"}},
        {"ngc": {"api_key": ["SECRET"]}},
        {"ngc": {"apikey": "SECRET"}},
        {"ngc": "SECRET"},
        {"ngc": {"api_key:SECRET": None}},
        {"ngc__a": {"api_key": "SECRET1"}, "ngc__b": {"api_key": "SECRET2"}},
        {"users": [{"name": "a", "ssh_keys": "-----BEGIN OPENSSH PRIVATE KEY-----SECRET"}]},
        {"network": {"proxy": "user:SECRET@proxy"}},
        {"network": {"mirrors": {"pypi": "https://user:SECRET@mirror"}}},
    ],
)
def test_issues_omit_secret_values(variables):
    assert "SECRET" not in str(list_issues(**variables))


def test_read_declaration_normalizes_alternative_notations():
    expected = build_declaration(
        cuda=[{"version": "12.4", "default": True}],
        envs=[{"name": "a", "python": "3.12", "conda": ["numpy"]}],
        users=[{"name": "a", "uid": 2001, "ssh_keys": [SSH_KEY], "ngc_api_key": "k"}],
        images=[{"name": "i", "source": "nvcr.io/nvidia/pytorch:25.02-py3"}],
        driver={"version": "535"},
    )
    pasted_key = SSH_KEY.replace(" ", "\N{NO-BREAK SPACE}")
    actual = build_declaration(
        cuda={"version": 12.4, "default": "yes"},
        envs={"name": "a", "python": 3.12, "conda": "conda-forge::numpy", "pip": None},
        users={"name": "a", "uid": "2001", "ssh_keys": f"\ufeff{pasted_key}\r\n", "ngc_api_key": "k\n"},
        images={"name": "i", "source": "docker://nvcr.io/nvidia/pytorch:25.02-py3"},
        driver={"version": 535},
        workspaces=None,
    )
    assert actual == expected


def test_suffixed_variables_merge_over_plain_variable():
    declaration = build_declaration(
        envs=[{"name": "a", "python": "3.11", "pip": ["x"]}],
        envs__one=[{"name": "b"}, {"name": "a", "python": "3.12", "pip": ["x", "y"]}],
        envs__two={"name": "a", "python": "3.12"},
        docker={"daemon": {"log-driver": "local"}},
        docker__big={"daemon": {"data-root": "/scratch"}},
    )
    assert [(env.name, env.python, env.pip) for env in declaration.envs] == [("a", "3.12", ("x", "y")), ("b", None, ())]
    assert declaration.docker.daemon == {"log-driver": "local", "data-root": "/scratch"}


def test_absent_variable_is_unmanaged_and_empty_mapping_selects_defaults():
    assert (build_declaration().driver, build_declaration().has_docker) == (None, False)
    assert (build_declaration(driver={}).driver.version, build_declaration(docker={}).has_docker) == ("auto", True)
