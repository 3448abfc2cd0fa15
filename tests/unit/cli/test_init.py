"""Tests of `gpufleet init`. The Molecule scenario `doctor` covers the adoption of real hosts."""

import json
import subprocess
from dataclasses import replace

import pytest
import yaml

import gpufleet
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.host_inventory import HostInventory
from ansible_collections.gpufleet.stack.plugins.module_utils._facts.host_facts import DriverInfo, HostFacts
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.declaration_reader import read_declaration
from gpufleet._init.declarations import render_group_declaration
from gpufleet._init.grouping import group_hosts


def build_inventory(*gpus, driver="550.163.01", os="debian-13", **overrides):
    facts = HostFacts(os, "x86_64", "2.41", "6.12", gpus, {}, "/root", True, driver and DriverInfo(driver, "open"))
    return HostInventory(facts, **{"can_become": True, "locked_users": ()} | overrides)


def test_group_hosts_names_groups_by_distinguishing_properties():
    t4 = "10de:1eb8"
    hosts = {
        "a": build_inventory(t4),
        "b": build_inventory(t4),
        "c": build_inventory(t4, driver="535.1"),
        "no_gpu": build_inventory(),
        "e": build_inventory("10de:ffff"),
    }
    assert group_hosts(hosts) == {
        "gpu_ffff_x1": ("e",),
        "no_gpu_2": ("no_gpu",),
        "tesla_t4_x1_driver_535_1": ("c",),
        "tesla_t4_x1_driver_550_163_01": ("a", "b"),
    }


def test_group_declaration_activates_common_state_and_comments_out_changes():
    inventory = build_inventory(
        "10de:20b0",
        driver="580.10",
        users={"user1": 2001, "user2": 2002},
        mig_layout=("1g.5gb",) * 2,
        slurm_cluster="lab",
    )
    content = render_group_declaration([inventory, replace(inventory, users={"user1": 2001, "user2": 2003})])
    assert yaml.safe_load(content) == {
        "gpufleet_scope": "system",
        "gpufleet_driver": {"version": "580.10", "kernel_modules": "open", "managed": False},
        "gpufleet_users": [{"name": "user1", "uid": 2001}],
    }
    uncommented = read_declaration(yaml.safe_load(content.replace("\n#g", "\ng").replace("\n#  ", "\n  ")), ".")
    assert (uncommented.gpu.mig, uncommented.slurm.managed) == ({"1g.5gb": 2}, False)


def test_group_declaration_keeps_accounts_locked():
    inventory = build_inventory(users={"user1": 2001, "user2": 2002, "user3": 2003}, locked_users=("user2", "user3"))
    content = render_group_declaration([inventory, replace(inventory, locked_users=("user2",))])
    assert yaml.safe_load(content)["gpufleet_users"] == [
        {"name": "user1", "uid": 2001},
        {"name": "user2", "uid": 2002, "state": "locked"},
    ]


def test_group_declaration_comments_out_accounts_with_unknown_state():
    content = render_group_declaration([build_inventory(users={"user1": 2001}, locked_users=None)])
    assert "gpufleet_users" not in yaml.safe_load(content)
    assert "#gpufleet_users" in content


def test_group_declaration_omits_values_with_template_or_yaml_syntax():
    injected_text = "{{ 7 * 7 }}\ngpufleet_prefix: /x"
    content = render_group_declaration(
        [
            build_inventory(
                "10de:1eb8",
                driver=injected_text,
                os=injected_text,
                users={injected_text: 2001, "user1": 2002},
                toolkits={"12.4": injected_text},
            )
        ]
    )
    assert yaml.safe_load(content) == {"gpufleet_scope": "system", "gpufleet_users": [{"name": "user1", "uid": 2002}]}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"example": "../roles"}, "The examples are"),
        ({"example": "local", "hosts": ["localhost"]}, "Specify only one"),
        ({"hosts": ["-oProxyCommand=x"]}, "Invalid host"),
        ({"hosts": ["{{ 1 }}"]}, "Invalid host"),
        ({"inventory": "missing.yml"}, "There is no inventory"),
    ],
)
def test_init_rejects_invalid_input_without_writing(tmp_path, options, expected_message):
    site = gpufleet.init(tmp_path / "site", **options)
    assert (site.status, expected_message in site.errors[0], (tmp_path / "site").exists()) == ("invalid", True, False)


def test_init_rejects_nonempty_directory(tmp_path):
    (tmp_path / "hosts.yml").write_text("existing")
    assert gpufleet.init(tmp_path).status == "invalid"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("example", gpufleet.examples())
def test_copied_example_supports_offline_report(tmp_path, example):
    assert gpufleet.init(tmp_path / "my sité", example=example).ok
    command = ["gpufleet", "report", "--offline", "--json", "-o", tmp_path / "report.html"]
    result = subprocess.run(command, cwd=tmp_path / "my sité", capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    hosts = json.loads(result.stdout)["hosts"]
    assert hosts
    assert all(f'<tr data-host="{name}"' in (tmp_path / "report.html").read_text() for name in hosts)
    assert "healthy" not in {host["condition"] for host in hosts.values()}
