"""These tests pass inventories with realistic encoding and syntax problems through real Ansible.

No host is contacted.
"""

import json
import os
import sys
import unicodedata
from pathlib import Path

import pytest

import gpufleet

HOSTS_YAML = "gpu_nodes:\n  hosts:\n    node1:\n"
CANONICAL_YAML = """\
gpufleet_hardware: {gpus: [H100], os: debian-13, driver: "580"}
gpufleet_cuda: [{version: "12.4", cudnn: "9.10", default: true}]
gpufleet_envs: [{name: visió, python: "3.10", pip: [torch]}]
"""
LOOSELY_TYPED_YAML = """\
gpufleet_hardware: {gpus: H100, os: debian-13, driver: 580}
gpufleet_cuda: {version: 12.4, cudnn: '9.10', default: yes}
gpufleet_envs:
  name: visió
  python: "3.10 "
  pip: torch
"""
INI_INVENTORY = """\
[gpu_nodes]
node1

[gpu_nodes:vars]
gpufleet_hardware={"gpus": "H100", "os": "debian-13", "driver": 580}
gpufleet_cuda=[{"version": "12.4", "cudnn": "9.10", "default": "true"}]
gpufleet_envs={"name": "visió", "python": "3.10", "pip": ["torch"]}
"""
ALIAS_BOMB_YAML = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]\n" for level in range(1, 9)
)


def add_bom_and_crlf(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def plan_inventory(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return gpufleet.plan(directory / next(iter(files)), offline=True)


def build_yaml_inventory(variables, hosts=HOSTS_YAML):
    return {"hosts.yml": hosts, "group_vars/gpu_nodes.yml": variables}


@pytest.fixture(scope="module")
def expected_hosts(tmp_path_factory):
    result = plan_inventory(tmp_path_factory.mktemp("clean"), build_yaml_inventory(CANONICAL_YAML))
    assert result.hosts["node1"].resolved["parts"]["env visió"]["python"] == "3.10"
    return result.hosts


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(build_yaml_inventory(LOOSELY_TYPED_YAML), id="single values and yes"),
        pytest.param(
            build_yaml_inventory(add_bom_and_crlf(CANONICAL_YAML), add_bom_and_crlf(HOSTS_YAML)), id="BOM and CRLF"
        ),
        pytest.param(build_yaml_inventory(unicodedata.normalize("NFD", CANONICAL_YAML)), id="decomposed accents"),
        pytest.param({"hosts.ini": INI_INVENTORY}, id="INI"),
        pytest.param({"hosts.ini": INI_INVENTORY.replace("\n", "\r\n")}, id="INI with CRLF"),
        pytest.param({"hosts.ini": add_bom_and_crlf(INI_INVENTORY)}, id="INI with a BOM"),
    ],
)
def test_equivalent_inventory_gives_same_plan(tmp_path, expected_hosts, files):
    result = plan_inventory(tmp_path / "El meu clúster", files)
    assert result.hosts == expected_hosts, result.errors


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        (build_yaml_inventory("gpufleet_envs: [{name: a, python: 3.10}]"), 'Quote it: "3.10"'),
        (build_yaml_inventory("gpufleet_cuda: [{version: 12.4, cudnn: 9.10}]"), 'Quote it: "9.10"'),
        ({"hosts.ini": 'node1 gpufleet_envs=\'{"name": "a", "python": 3.10}\''}, 'Quote it: "3.10"'),
        (build_yaml_inventory(ALIAS_BOMB_YAML + "gpufleet_envs: *a8"), "more than 500,000 values"),
        (build_yaml_inventory("gpufleet_envs: '{{ range(30000) | list }}'"), "the limit is 20,000"),
        (build_yaml_inventory(CANONICAL_YAML.encode("utf-16")), "gpu_nodes.yml is not UTF-8"),
        (build_yaml_inventory(CANONICAL_YAML, f"```yaml\n{HOSTS_YAML}```\n"), "cannot start any token"),
        (build_yaml_inventory("GPUfleet_envs: [{name: a}]"), "Write gpufleet_envs"),
        (build_yaml_inventory('gpufleet_guide: {title: "a\\0b"}'), "NUL character"),
    ],
    ids=["python", "cudnn", "INI", "aliases", "long list", "UTF-16", "code fence", "capitals", "NUL"],
)
def test_ambiguous_or_invalid_input_is_rejected_with_cause(tmp_path, files, expected_message):
    result = plan_inventory(tmp_path, files)
    assert result.status == "invalid"
    assert expected_message in "\n".join(result.errors)


@pytest.mark.parametrize("file_name", ["group_vars/gpu_nodes.yml", "host_vars/node1/main.yml", "hosts.yml"])
def test_yaml_syntax_error_names_file_and_line(tmp_path, file_name):
    broken_yaml = "all:\n  - api_key: marker-secret\n second: line\n"
    result = plan_inventory(tmp_path, build_yaml_inventory(CANONICAL_YAML) | {file_name: broken_yaml})
    assert result.status == "invalid"
    assert f"{tmp_path / file_name}:3" in result.errors[0]
    assert "marker-secret" not in str(result)


def test_playbook_reports_file_and_line_with_generated_configuration(tmp_path, run_command):
    gpufleet.init(tmp_path / "site")
    (tmp_path / "site/group_vars/workstation.yml").write_text("a:\n  - b\n c: d\n")
    playbook_command = Path(sys.executable).with_name("ansible-playbook")
    output = run_command(playbook_command, "gpufleet.stack.offline", cwd=tmp_path / "site", expected_status=4)
    assert "group_vars/workstation.yml:3" in output


@pytest.mark.parametrize("locale", [{"LC_ALL": "C"}, {"LC_ALL": "POSIX"}, {"LANG": "xx_XX.UTF-8"}, {}], ids=str)
def test_command_line_works_in_any_locale(tmp_path, run_command, locale):
    (tmp_path / "sité.ini").write_text(INI_INVENTORY)
    argv = [Path(sys.executable).with_name("gpufleet"), "plan", "--offline", "-i", tmp_path / "sité.ini"]
    assert "env visió: " in run_command(*argv, cwd=tmp_path, env={"PATH": os.defpath, "HOME": str(tmp_path), **locale})


def test_playbook_refusal_prints_no_url_secret(tmp_path, run_command):
    declaration = {
        "gpufleet_workspaces": [{"name": "a", "pip": ["git+https://user:marker-secret@example.org/a.git"]}],
        "gpufleet_images": [{"name": "b", "source": "user:marker-secret@example.org/b:1"}],
    }
    (tmp_path / "hosts.yml").write_text(json.dumps({"all": {"hosts": {"node1": declaration}}}, indent=1))
    argv = [Path(sys.executable).with_name("ansible-playbook"), "-vvv", "-i", "hosts.yml", "gpufleet.stack.offline"]
    output = run_command(*argv, cwd=tmp_path, expected_status=2)
    assert "2 error(s) in the declaration" in output
    assert "marker-secret" not in output


def test_free_strategy_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("ANSIBLE_STRATEGY", "free")
    result = plan_inventory(tmp_path, build_yaml_inventory(CANONICAL_YAML, f"{HOSTS_YAML}    node2:\n"))
    assert not result.ok
    assert "Use strategy: linear" in result.errors[0]
